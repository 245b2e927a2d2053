"""Finding and decoding image files as people save them."""

import io
import os
import re
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pi_heif
import torch
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError
from torch import Tensor

from fsr.errors import InputError

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpeg", ".jpg"}
    | {".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
)
MAX_PIXEL_COUNT = 250_000_000
HEIF_HEADER_LENGTH = 2**16
HEIF_ITEM_PATTERN = re.compile(rb"\0\0\0(.)infe(?:\x02.{7}|\x03.{9})", re.DOTALL)  # The item's type and names follow.

pi_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = None  # open_image applies MAX_PIXEL_COUNT instead.
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # Notices of bad EXIF tags, which are not used.


def list_files(directory: Path, suffixes: Collection[str] = IMAGE_SUFFIXES) -> list[str]:
    """Return the sorted relative POSIX paths of the files under `directory` that have one of `suffixes`.

    Hidden entries, such as macOS's `._photo.jpg`, are ignored. Links are followed, except into a cycle.
    """
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory. Check the path.")
    names: list[str] = []

    def visit_directory(path: str, prefix: str, ancestors: frozenset[str]) -> None:
        if (real_path := os.path.realpath(path)) in ancestors:
            return
        for entry in os.scandir(path):
            if entry.name.startswith("."):
                continue
            if entry.is_dir():
                visit_directory(entry.path, f"{prefix}{entry.name}/", ancestors | {real_path})
            elif entry.name[entry.name.rfind(".") :].lower() in suffixes:
                names.append(prefix + entry.name)

    visit_directory(str(directory), "", frozenset())
    return sorted(names)


def apply_orientation(image: Image.Image) -> None:
    """Turn `image` upright in place, and drop its EXIF tags. Pillow would encode them again, and fail on a bad one."""
    exif = image.getexif()
    for tag in set(exif) - {ExifTags.Base.Orientation}:
        del exif[tag]
    ImageOps.exif_transpose(image, in_place=True)


def check_heif_items(file: BinaryIO) -> None:
    """Refuse a HEIF file whose item descriptions are not UTF-8, on which pi-heif crashes the process."""
    if file.read(8)[4:] == b"ftyp":
        header = file.read(HEIF_HEADER_LENGTH)
        for match in HEIF_ITEM_PATTERN.finditer(header):
            try:
                header[match.end() : match.start() + ord(match[1])].decode()
            except UnicodeDecodeError as error:
                raise ValueError("its HEIF header is damaged") from error
    file.seek(0)


def open_image(path: Path) -> Image.Image:
    """Decode `path` in its own mode, with its EXIF orientation applied and the tag removed."""
    try:
        with path.open("rb") as file:
            check_heif_items(file)
            image = Image.open(file)
            if image.width * image.height > MAX_PIXEL_COUNT:
                raise ValueError(f"{image.width}×{image.height} pixels exceed the limit of {MAX_PIXEL_COUNT:,}")
            image.load()
            apply_orientation(image)
    except UnidentifiedImageError as error:
        raise InputError(f"{path} cannot be read: it is not an image in a supported format.") from error
    except Exception as error:  # A damaged file makes the decoders raise anything, IndexError included.
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error
    return image


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Convert any mode to 8-bit RGB. Alpha is dropped, and CMYK goes through its colour profile."""
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit values at 255.
        image = Image.fromarray((np.asarray(image) / np.float32(257)).round().clip(0, 255).astype(np.uint8))
    elif image.mode == "F":
        image = Image.fromarray((np.nan_to_num(np.asarray(image)).clip(0, 1) * 255).round().astype(np.uint8))
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        try:
            converted = ImageCms.profileToProfile(
                image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
            )
        except ImageCms.PyCMSError as error:
            raise InputError(f"The CMYK colour profile is damaged ({error}). Save the image as RGB.") from error
        image = converted or image
    elif image.mode == "P":
        image = image.convert("RGBA")  # Pillow warns when a palette with transparency goes straight to RGB.
    return image if image.mode == "RGB" else image.convert("RGB")


def read_rgb_image(path: Path) -> Image.Image:
    return convert_to_rgb(open_image(path))


def convert_to_tensor(image: Image.Image) -> Tensor:
    """Map an RGB image to a (3, H, W) uint8 tensor."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def convert_to_pillow(image: Tensor) -> Image.Image:
    """Map a (3, H, W) uint8 tensor to an RGB image."""
    return Image.fromarray(image.permute(1, 2, 0).cpu().numpy())
