"""Keeping an image's grey mode, alpha and colour profile while its colours are edited, and encoding it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from fsr.errors import InputError
from fsr.io.atomic_write import write_atomically
from fsr.io.images import IMAGE_SUFFIXES, convert_to_rgb, convert_to_tensor

WRITABLE_IMAGE_SUFFIXES = IMAGE_SUFFIXES - {".heic", ".heif"}
MAX_WEBP_SIDE = 16383
MAX_TORCH_RESIZE_PIXEL_COUNT = 50_000_000  # torch is faster than Pillow, but needs a second copy of the output.
FORMATS_WITHOUT_ALPHA = ("BMP", "JPEG", "PPM")
FORMATS_WITHOUT_GREY = ("WEBP",)
ENCODER_OPTIONS: dict[str, dict[str, Any]] = {
    "AVIF": {"quality": 90, "speed": 8},
    "JPEG": {"quality": 95, "subsampling": "4:4:4"},
    "PNG": {"compress_level": 3},
    "TIFF": {"compression": "tiff_adobe_deflate"},
    "WEBP": {"quality": 95},
}


def resize_image(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Resample an L or RGB `image` to (width, height) `size` with Pillow's bicubic kernel."""
    if size[0] * size[1] > MAX_TORCH_RESIZE_PIXEL_COUNT:
        return image.resize(size, Image.Resampling.BICUBIC)
    pixels = torch.from_numpy(np.array(image)).view(1, image.height, image.width, -1).permute(0, 3, 1, 2)
    resized = F.interpolate(pixels, size[::-1], mode="bicubic", antialias=True)
    return Image.fromarray(resized[0].permute(1, 2, 0).squeeze(2).numpy())


@dataclass(frozen=True)
class LayeredImage:
    """An 8-bit image whose colours are apart from what editing them must preserve."""

    color: Image.Image  # Mode L or RGB.
    alpha: Image.Image | None = None  # Mode L.
    icc_profile: bytes | None = None

    def resize_layers(self, size: tuple[int, int]) -> Self:
        """Return a bicubically resampled copy of (width, height) `size`."""
        alpha = resize_image(self.alpha, size) if self.alpha else None
        return type(self)(resize_image(self.color, size), alpha, self.icc_profile)

    def convert_to_tensor(self) -> Tensor:
        """Return the colours as (3, H, W) uint8 RGB."""
        return convert_to_tensor(convert_to_rgb(self.color))

    def merge_layers(self) -> Image.Image:
        image = self.color
        if self.alpha:
            image = image.copy()
            image.putalpha(self.alpha)
        image.info = {"icc_profile": self.icc_profile} if self.icc_profile else {}
        return image


def extract_alpha(image: Image.Image) -> Image.Image | None:
    if not image.has_transparency_data:
        return None
    if image.mode.startswith("I"):  # Pillow would compare the transparent value after clipping to 8 bits.
        return Image.fromarray(np.asarray(image) != image.info["transparency"]).convert("L")
    return (image if "A" in image.getbands() else image.convert("RGBA")).getchannel("A")


def split_layers(image: Image.Image) -> LayeredImage:
    """Split an image of any mode. CMYK and Lab become sRGB, so their own profile no longer applies."""
    color = convert_to_rgb(image)
    icc_profile = image.info.get("icc_profile")
    if image.mode in ("CMYK", "LAB"):
        icc_profile = color.info.get("icc_profile") if color.info.get("icc_profile") != icc_profile else None
    is_grey = image.mode != "P" and Image.getmodebase(image.mode) == "L"
    alpha = None if image.mode == "LAB" else extract_alpha(image)
    # `convert` copies, which also drops the tags that an opened file would pass to the encoder.
    return LayeredImage(color.convert("L" if is_grey else "RGB"), alpha, icc_profile)


def write_image(path: Path, image: LayeredImage) -> None:
    """Write atomically in the format of the suffix. Where that has no alpha, transparent pixels become white."""
    Image.preinit()
    format_name = Image.EXTENSION.get(path.suffix.lower()) or Image.registered_extensions()[path.suffix.lower()]
    if image.alpha and format_name in FORMATS_WITHOUT_ALPHA:
        white = Image.new(image.color.mode, image.color.size, "white")
        image = LayeredImage(Image.composite(image.color, white, image.alpha), None, image.icc_profile)
    if image.color.mode == "L" and (format_name in FORMATS_WITHOUT_GREY or (image.alpha and format_name == "GIF")):
        image = LayeredImage(image.color.convert("RGB"), image.alpha)
    options = ENCODER_OPTIONS.get(format_name, {}) | ({"icc_profile": image.icc_profile} if image.icc_profile else {})
    with write_atomically(path) as temporary_path:
        try:
            image.merge_layers().save(temporary_path, format_name, **options)
        except (OSError, ValueError, RuntimeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"{path} cannot be written as {format_name}: {reason}.") from error
