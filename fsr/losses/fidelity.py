"""Pixel, SSIM, grid and pattern losses."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from fsr.losses.base import Loss, LossBatch
from fsr.metrics.fidelity import compute_ssim
from fsr.ops.color import compute_luma

CHARBONNIER_EPSILON = 1e-3
GRID_PERIOD = 8
GRID_WINDOW_SIZE = 32
PATTERN_KERNEL_SIZE = 7
PATTERN_EPSILON = 1e-4


def compute_charbonnier_loss(sr: Tensor, hr: Tensor) -> Tensor:
    return ((sr - hr).square() + CHARBONNIER_EPSILON**2).sqrt().mean()


def compute_rmse_loss(sr: Tensor, hr: Tensor) -> Tensor:
    """Return the mean of each image's root mean squared error, the quantity that PSNR scores."""
    return ((sr - hr).square().mean((1, 2, 3)) + CHARBONNIER_EPSILON**2).sqrt().mean()


def compute_grid_loss(sr: Tensor, hr: Tensor) -> Tensor:
    """Return the RMS of the error's periodic part: its mean over the batch and over the tiles of each window.

    Recognizers reward skin texture, which a strided network draws most easily as one pattern repeated on every face.
    A mean over the whole image would let the network cancel that pattern with its negative on the background.
    """
    error = (sr - hr).mean(0)
    padded = F.pad(error, [0, -error.shape[2] % GRID_WINDOW_SIZE, 0, -error.shape[1] % GRID_WINDOW_SIZE])
    tiles = F.avg_pool2d(F.pixel_unshuffle(padded, GRID_PERIOD), GRID_WINDOW_SIZE // GRID_PERIOD)
    return (tiles.unflatten(0, (len(error), -1)).var(1, correction=0).mean() + PATTERN_EPSILON**2).sqrt()


def compute_pattern_loss(sr: Tensor, hr: Tensor) -> Tensor:
    """Return the RMS of the batch's mean error, high-pass filtered: the marks that a network draws on every face."""
    error = (sr - hr).mean(0)
    local_mean = F.avg_pool2d(error, PATTERN_KERNEL_SIZE, 1, PATTERN_KERNEL_SIZE // 2, count_include_pad=False)
    return ((error - local_mean).square().mean() + PATTERN_EPSILON**2).sqrt()


PIXEL_FUNCTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "l1": F.l1_loss,
    "mse": F.mse_loss,
    "rmse": compute_rmse_loss,
    "charbonnier": compute_charbonnier_loss,
}


class PixelLoss(Loss):
    def __init__(self, function_name: str) -> None:
        super().__init__()
        self.function = PIXEL_FUNCTIONS[function_name]

    def forward(self, sr: Tensor, batch: LossBatch) -> dict[str, Tensor]:
        return {"pixel": self.function(sr, batch.hr)}


class SsimLoss(Loss):
    """1 - SSIM of the luma."""

    def forward(self, sr: Tensor, batch: LossBatch) -> dict[str, Tensor]:
        return {"ssim": 1 - compute_ssim(compute_luma(sr), compute_luma(batch.hr)).mean()}
