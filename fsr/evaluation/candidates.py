"""The rows of a results table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor, nn

from fsr.models.restoration_model import RestorationModel
from fsr.ops.resize import Size, resize_bicubic
from fsr.serialization import ModelMetadata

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


def describe_metadata(candidate: Candidate, metadata: ModelMetadata) -> Candidate:
    """Return `candidate` with what `metadata` says about it."""
    description = metadata.model_dump(
        include={"model", "scale", "degradation", "loss_recognizers", "training_data", "terms"}
    )
    return replace(
        candidate,
        takes_any_size=metadata.scale is None,
        loss_families=frozenset(identity.family for identity in metadata.loss_recognizers),
        description=candidate.description | description | {"training_image_count": len(metadata.training_image_hashes)},
    )


def create_model_candidate(model: RestorationModel, **description: Any) -> Candidate:
    return describe_metadata(Candidate(lambda lr, _: model(lr), module=model, description=description), model.metadata)
