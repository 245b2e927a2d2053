"""Colour conversion and 8-bit quantization of (B, 3, H, W) RGB images. TorchScript compiles every function."""

import torch
from torch import Tensor


def convert_to_float(images: Tensor) -> Tensor:
    """Map uint8 to float32 in [0, 1]."""
    return images.float() / 255


def convert_to_uint8(images: Tensor) -> Tensor:
    return (images.clamp(0, 1) * 255).round().to(torch.uint8)


def quantize_images(images: Tensor) -> Tensor:
    """Round to the nearest of the 256 levels in [0, 1]."""
    return (images.clamp(0, 1) * 255).round() / 255


def compute_luma(images: Tensor) -> Tensor:
    """Return full-range BT.601 luma, (B, 1, H, W). A grey image keeps its values."""
    return 0.299 * images[:, 0:1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:3]


def compute_studio_luma(images: Tensor) -> Tensor:
    """Return the luma that super-resolution papers score: black is 16/255 and white is 235/255."""
    return (16 + 219 * compute_luma(images)) / 255
