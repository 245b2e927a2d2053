"""The pictures that a run writes: the composite, the crops and the comparison sheet."""

import math
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from PIL import Image
from torch import Tensor

from fsr.errors import InputError
from fsr.faces.compositing import paste_face
from fsr.inference.pipeline import Face
from fsr.io.image_writing import LayeredImage, write_image
from fsr.io.images import MAX_PIXEL_COUNT, convert_to_pillow

MAX_UPSCALE_FACTOR = 16
MAX_OUTPUT_PIXEL_COUNT = 4 * MAX_PIXEL_COUNT
SHEET_GAP = 8


def check_upscale_factor(upscale_factor: int, size: tuple[int, int] = (1, 1), name: object = "The image") -> None:
    if not isinstance(upscale_factor, int) or not 1 <= upscale_factor <= MAX_UPSCALE_FACTOR:
        raise InputError(f"The upscale factor is {upscale_factor}. Use an integer from 1 to {MAX_UPSCALE_FACTOR}.")
    if math.prod(size) * upscale_factor**2 > MAX_OUTPUT_PIXEL_COUNT:
        raise InputError(
            f"{name} would exceed the limit of {MAX_OUTPUT_PIXEL_COUNT:,} output pixels. "
            f"Use an upscale factor below {upscale_factor}."
        )


def composite_faces(image: LayeredImage, faces: Sequence[Face], upscale_factor: int) -> LayeredImage:
    """Return `image` upsampled, with each restored face blended in. The nearest, largest face comes last."""
    result = image.resize_layers((upscale_factor * image.color.width, upscale_factor * image.color.height))
    for face in sorted(faces, key=lambda face: face.eye_distance):
        if face.restored is not None:
            paste_face(result.color, convert_to_pillow(face.restored), face.matrix, upscale_factor, face.opacity)
    return result


def convert_crop(crop: Tensor, source: LayeredImage) -> LayeredImage:
    """Give a (3, H, W) uint8 crop the mode and colour profile of the image that it came from."""
    return LayeredImage(convert_to_pillow(crop).convert(source.color.mode), None, source.icc_profile)


def write_comparison(path: Path, faces: Sequence[Face], source: LayeredImage) -> None:
    """Write each aligned face before (left) and after (right). With no aligned face, there is no sheet."""
    pairs = [(face.crop, after) for face in faces if (after := face.get_best_crop()) is not None]
    if not pairs:
        path.unlink(missing_ok=True)  # An earlier run's sheet would not match the new output.
        return
    _, height, width = pairs[0][1].shape
    column_count = math.ceil(math.sqrt(len(pairs) / 2))
    cell_width, cell_height = 2 * width + SHEET_GAP, height + SHEET_GAP
    size = (column_count * cell_width - SHEET_GAP, math.ceil(len(pairs) / column_count) * cell_height - SHEET_GAP)
    sheet = Image.new(source.color.mode, size, "white")
    for index, (before, after) in enumerate(pairs):
        assert before is not None
        row, column = divmod(index, column_count)
        left, top = column * cell_width, row * cell_height
        sheet.paste(convert_to_pillow(before).resize((width, height), Image.Resampling.BICUBIC), (left, top))
        sheet.paste(convert_to_pillow(after), (left + width, top))
    write_image(path, LayeredImage(sheet, None, source.icc_profile))


@contextmanager
def stage_directory(directory: Path | None) -> Iterator[Path | None]:
    """Yield a sibling path that replaces `directory` if the block succeeds. It exists only once a file is in it."""
    if directory is None:
        yield None
        return
    staged = directory.with_name(f".partial-{secrets.token_hex(4)}")
    try:
        yield staged
        if directory.exists():
            shutil.rmtree(directory)
        if staged.exists():
            staged.rename(directory)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def write_crop(staged_directory: Path | None, name: str, face: Face, source: LayeredImage) -> None:
    if staged_directory and (crop := face.get_best_crop()) is not None:
        write_image(staged_directory / f"{name}.png", convert_crop(crop, source))
