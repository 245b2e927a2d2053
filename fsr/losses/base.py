"""The loss contract."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from torch import Tensor, nn

from fsr.registry import Registry


class LossBatch(NamedTuple):
    lr: Tensor  # (B, 3, h, w)
    hr: Tensor  # (B, 3, H, W)
    subject_indices: Tensor  # (B, 2): the subjects that each possibly blended face shows.
    crop_jitter: Tensor | None = None  # (B, 2, 3), for `Recognizer.crop_faces`. None in validation.


class Loss(nn.Module):
    """`forward(sr, batch)` returns named, unweighted scalar terms. `sr` is not clamped."""

    def forward(self, sr: Tensor, batch: LossBatch) -> dict[str, Tensor]:
        raise NotImplementedError


LossClass = TypeVar("LossClass", bound=type[Loss])
EXTRA_LOSSES: Registry[Loss] = Registry("loss.extra_weights", {})


def register_loss(name: str) -> Callable[[LossClass], LossClass]:
    """Return a class decorator that makes a `Loss` available as `loss.extra_weights.NAME=WEIGHT`."""
    return EXTRA_LOSSES.create_decorator(name, Loss)
