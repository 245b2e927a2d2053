"""What the restorers that work on luma share."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from fsr.errors import InputError
from fsr.models.base import ExampleBatch, Restorer
from fsr.ops.color import compute_luma
from fsr.ops.resize import Resize, Size


def disable_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Where autocast is already off, nothing is entered, so an exported graph holds no autocast region."""
    return torch.autocast(device.type, enabled=False) if torch.is_autocast_enabled(device.type) else nullcontext()


def collect_luma(batches: Iterable[ExampleBatch], face_count: int) -> ExampleBatch:
    """Return the first `face_count` faces, or all if there are fewer, with one channel. No later batch is read."""
    parts = []
    for lr, hr, subject_indices in batches:
        parts.append((compute_luma(lr[:face_count]), compute_luma(hr[:face_count]), subject_indices[:face_count]))
        if (face_count := face_count - len(lr)) <= 0:
            break
    if not parts:
        raise InputError("The model cannot be fitted on 0 faces. Give data with a training split.")
    return ExampleBatch(*map(torch.cat, zip(*parts, strict=True)))


class Float32Restorer(Restorer):
    """Runs outside autocast: a Gram matrix built in bfloat16 is not positive definite."""

    def __call__(self, lr: Tensor, *args: Any) -> Tensor:  # TorchScript cannot compile this context in `forward`.
        with disable_autocast(lr.device):
            return super().__call__(lr, *args)


class LumaRestorer(Float32Restorer):
    """Restores the luma, and upsamples the chroma by bicubic interpolation."""

    scale: int

    def __init__(self, *, scale: int | None, image_size: Size) -> None:
        super().__init__(scale=scale, image_size=image_size)
        self.upsample = Resize(self.input_size, image_size)

    def restore_luma(self, luma: Tensor) -> Tensor:
        """Map (B, 1, h, w) to (B, 1, H, W)."""
        raise NotImplementedError

    def forward(self, lr: Tensor) -> Tensor:
        luma = compute_luma(lr)
        return self.upsample(lr - luma).add_(self.restore_luma(luma))
