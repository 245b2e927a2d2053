"""Self-contained HTML pages. A template in templates/ extends base.html, and every value in it is escaped."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from torch import Tensor

from fsr.io.atomic_write import write_file
from fsr.io.images import convert_to_pillow
from fsr.ops.color import convert_to_uint8


def encode_png(image: Tensor) -> bytes:
    """`image` is (3, H, W): uint8, or float in [0, 1]."""
    buffer = io.BytesIO()
    convert_to_pillow(convert_to_uint8(image) if image.is_floating_point() else image).save(
        buffer, "PNG", compress_level=2
    )
    return buffer.getvalue()


def encode_data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def encode_image(image: Tensor) -> str:
    """Return `image` as a data URI."""
    return encode_data_uri(encode_png(image), "image/png")


def write_page(path: Path, template_name: str, *, is_private: bool = False, **context: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fsr.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template_name).render(context)
    write_file(path, page.encode(errors="backslashreplace"), is_private=is_private)
