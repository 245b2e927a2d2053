"""A restorer with its metadata, behind the public calling convention."""

from pathlib import Path

from torch import Tensor, nn

from fsr.models.base import Restorer
from fsr.models.registry import build_restorer
from fsr.serialization import ModelMetadata, write_model_file


def create_restorer(metadata: ModelMetadata) -> Restorer:
    """Build the untrained restorer that `metadata` describes."""
    return build_restorer(metadata.model, scale=metadata.scale, image_size=metadata.image_size)


class RestorationModel(nn.Module):
    """Maps float32 RGB in [0, 1], (B, 3, h, w) at its true low resolution, to (B, 3, H, W) in [0, 1]."""

    def __init__(self, restorer: Restorer, metadata: ModelMetadata) -> None:
        super().__init__()
        self.restorer, self.metadata = restorer, metadata
        self.takes_any_size = metadata.scale is None
        self.input_height, self.input_width = restorer.input_size

    def forward(self, lr: Tensor) -> Tensor:
        if lr.dim() != 4 or lr.shape[1] != 3 or not lr.is_floating_point():
            raise ValueError(f"Expected float RGB in [0, 1] of shape (B, 3, h, w); got shape {list(lr.shape)}.")
        if not self.takes_any_size and (lr.shape[2] != self.input_height or lr.shape[3] != self.input_width):
            raise ValueError(
                f"This model takes {self.input_height}×{self.input_width} faces; got {lr.shape[2]}×{lr.shape[3]}."
            )
        return self.restorer(lr).clamp(0, 1)

    def save_file(self, path: Path) -> None:
        write_model_file(path, self.restorer.state_dict(), self.metadata)
