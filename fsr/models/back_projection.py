"""Back-projection, as a wrapper around any restorer."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor

from fsr.errors import InputError
from fsr.models.base import ExampleBatch, Restorer
from fsr.models.luma import Float32Restorer, collect_luma, disable_autocast
from fsr.ops.downsampling import FittedDownsampling

FIT_FACE_COUNT = 360
DELEGATED_ATTRIBUTES = ("export_formats", "stores_training_faces", "supports_cuda_graphs")


class BackProjection(Float32Restorer):
    """Corrects the output of `restorer` so that it downsamples to the input. Training passes through the correction."""

    # TorchScript rejects an instance attribute that the base class annotates as a ClassVar.
    __jit_ignored_attributes__ = (*DELEGATED_ATTRIBUTES, "learning_rate_factors")

    def __init__(self, restorer: Restorer, *, back_projection_steps: Annotated[int, Field(ge=1, le=1000)]) -> None:
        if restorer.scale is None:
            raise InputError(
                f"model.back_projection_steps={back_projection_steps} needs a fixed input size, which "
                "degradation=blind does not give. Set it to 0."
            )
        super().__init__(scale=restorer.scale, image_size=restorer.image_size)
        self.restorer, self.step_count = restorer, back_projection_steps
        self.downsample = FittedDownsampling(self.image_size, self.input_size)
        factors = {f"restorer.{prefix}": factor for prefix, factor in restorer.learning_rate_factors.items()}
        vars(self).update({name: getattr(restorer, name) for name in DELEGATED_ATTRIBUTES})
        vars(self).update(learning_rate_factors=factors)

    def fit(self, batches: Iterable[ExampleBatch]) -> None:
        self.downsample.fit(*collect_luma(batches, FIT_FACE_COUNT)[:2])
        self.restorer.fit(batches)

    def forward(self, lr: Tensor) -> Tensor:
        return self.downsample.back_project(self.restorer(lr), lr, self.step_count)

    def restore_for_training(self, lr: Tensor, subject_indices: Tensor) -> Tensor:
        sr = self.restorer.restore_for_training(lr, subject_indices)
        with disable_autocast(lr.device):
            return self.downsample.back_project(sr.float(), lr, self.step_count)

    def get_diagnostics(self, lr: Tensor) -> dict[str, Tensor]:
        return self.restorer.get_diagnostics(lr)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any) -> None:
        """Also accept the weights of the bare restorer, so that `initial_weights` can add back-projection."""
        if f"{prefix}downsample.row_matrix" not in state_dict:
            for name in [name for name in state_dict if name.startswith(prefix)]:
                state_dict[f"{prefix}restorer.{name.removeprefix(prefix)}"] = state_dict.pop(name)
            state_dict.update(self.downsample.state_dict(prefix=f"{prefix}downsample."))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
