"""Pixel and SSIM losses."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from fsr.losses.base import Loss, LossBatch
from fsr.metrics.fidelity import compute_ssim
from fsr.ops.color import compute_luma

CHARBONNIER_EPSILON = 1e-3


def compute_charbonnier_loss(sr: Tensor, hr: Tensor) -> Tensor:
    return ((sr - hr).square() + CHARBONNIER_EPSILON**2).sqrt().mean()


def compute_rmse_loss(sr: Tensor, hr: Tensor) -> Tensor:
    """Return the mean of each image's root mean squared error, the quantity that PSNR scores."""
    return ((sr - hr).square().mean((1, 2, 3)) + CHARBONNIER_EPSILON**2).sqrt().mean()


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
