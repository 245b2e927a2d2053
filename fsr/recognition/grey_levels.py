"""Grey-level normalization, an option of the classical recognizers."""

from typing import Literal

import torch
from kornia.filters import gaussian_blur2d
from torch import Tensor

from fsr.ops.color import compute_luma, convert_to_uint8

GreyNormalization = Literal["none", "standardize", "equalize", "tan_triggs"]


def standardize_levels(luma: Tensor) -> Tensor:
    """Map the mean to 0.5, and three standard deviations to either end of the range."""
    deviation, mean = torch.std_mean(luma, (2, 3), keepdim=True)
    return (0.5 + (luma - mean) / (6 * deviation + 1e-4)).clamp(0, 1)


def equalize_histogram(luma: Tensor) -> Tensor:
    """Map each 8-bit level to the share of the image's pixels at or below it. kornia's version loops over images."""
    levels = convert_to_uint8(luma).flatten(1).long()
    counts = levels.new_zeros(len(luma), 256).scatter_add_(1, levels, torch.ones_like(levels))
    return (counts.cumsum(1) / levels.shape[1]).gather(1, levels).view(luma.shape)


def apply_tan_triggs(luma: Tensor) -> Tensor:
    """Gamma 0.2, a difference of Gaussians with σ of 1 and 2, and contrast equalization (Tan and Triggs 2010)."""
    alpha, tau = 0.1, 10
    corrected = luma.clamp(min=1 / 255) ** 0.2
    band = gaussian_blur2d(corrected, 7, (1.0, 1.0)) - gaussian_blur2d(corrected, 13, (2.0, 2.0))
    for limit in (None, tau):
        band = band / (band.abs().clamp(1e-6, limit) ** alpha).mean((2, 3), keepdim=True) ** (1 / alpha)
    return 0.5 + 0.5 * (band / tau).tanh()


def normalize_grey_levels(crops: Tensor, method: GreyNormalization) -> Tensor:
    """Map (B, 3, H, W) RGB to (B, 1, H, W) grey levels, both in [0, 1]."""
    functions = {"standardize": standardize_levels, "equalize": equalize_histogram, "tan_triggs": apply_tan_triggs}
    luma = compute_luma(crops)
    return luma if method == "none" else functions[method](luma)
