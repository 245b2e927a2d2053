"""The rows of a results table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from fsr.models.restoration_model import RestorationModel
from fsr.ops.resize import Size, resize_bicubic

HIGH_RESOLUTION, BICUBIC = "high_resolution", "bicubic"


@dataclass(frozen=True)
class Candidate:
    """`restore_faces` maps a batch of `lr` and the images' names to `sr` in [0, 1]."""

    restore_faces: Callable[[Tensor, Sequence[str]], Tensor]
    takes_any_size: bool = False
    module: nn.Module | None = None
    loss_families: frozenset[str] = frozenset()
    description: dict[str, Any] = field(default_factory=dict)


def create_bicubic_candidate(image_size: Size) -> Candidate:
    return Candidate(lambda lr, _: resize_bicubic(lr, image_size), takes_any_size=True)


def create_model_candidate(model: RestorationModel, **description: Any) -> Candidate:
    metadata = model.metadata
    return Candidate(
        lambda lr, _: model(lr),
        model.takes_any_size,
        model,
        frozenset(identity.family for identity in metadata.loss_recognizers),
        description
        | metadata.model_dump(include={"model", "scale", "degradation", "loss_recognizers", "training_data", "terms"})
        | {"training_image_count": len(metadata.training_image_hashes)},
    )
