"""The restorer contract."""

from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from fsr.errors import InputError
from fsr.ops.resize import Size, compute_input_size


class ExampleBatch(NamedTuple):
    """Unaugmented training faces in [0, 1], on the restorer's device."""

    lr: Tensor  # (B, 3, h, w)
    hr: Tensor  # (B, 3, H, W)
    subject_indices: Tensor  # (B,) int64


class Restorer(nn.Module):
    """`forward(lr)` maps (B, 3, h, w) RGB in [0, 1] to (B, 3, H, W). `RestorationModel` checks sizes and clamps.

    A constructor takes `scale`, `image_size` and plain values, all by keyword; annotations validate them. A parameter
    or buffer whose shape only `fit` knows starts as `torch.empty(0)`, and takes its shape when weights are loaded.
    """

    supports_any_size: ClassVar[bool] = False  # Whether `scale=None` is allowed.
    export_formats: ClassVar[tuple[str, ...]] = (".pt", ".pt2", ".onnx")
    supports_cuda_graphs: ClassVar[bool] = True  # False if a training step waits for the host or varies in shape.
    stores_training_faces: ClassVar[bool] = False
    learning_rate_factors: ClassVar[dict[str, float]] = {}  # By the prefix of a parameter's name.

    def __init__(self, *, scale: int | None, image_size: Size) -> None:
        super().__init__()
        if scale is None and not self.supports_any_size:
            raise InputError(
                f"{type(self).__name__} needs a fixed input size, which degradation=blind does not give. "
                "Use degradation=realistic, or model=face_unet."
            )
        self.scale, self.image_size = scale, image_size
        self.input_size = image_size if scale is None else compute_input_size(image_size, scale)

    def fit(self, batches: Iterable[ExampleBatch]) -> None:
        """Initialize in closed form, without gradients. `batches` is shuffled and can be iterated repeatedly."""

    def restore_for_training(self, lr: Tensor, subject_indices: Tensor) -> Tensor:
        """Like `forward`. `subject_indices`, (B, 2), holds the subjects that each possibly blended face shows."""
        return self(lr)

    def get_diagnostics(self, lr: Tensor) -> dict[str, Tensor]:
        """Return scalars about restoring the validation batch `lr`, for TensorBoard."""
        return {}

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any) -> None:
        for name, tensor in self.state_dict(prefix=prefix, keep_vars=True).items():
            if tensor.shape == (0,) and name in state_dict:
                tensor.data = tensor.new_empty(state_dict[name].shape)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
