"""How one face is stored: a row of bytes."""

import math
from dataclasses import dataclass

from torch import Tensor

from fsr.ops.resize import Size


@dataclass(frozen=True)
class FaceLayout:
    """A row holds the canvas, which is the face with a margin for augmentation, then any real low-resolution face."""

    image_size: Size
    low_resolution_size: Size | None = None

    @property
    def margin(self) -> int:
        return math.ceil(max(self.image_size) / 32)

    @property
    def canvas_size(self) -> Size:
        return self.image_size[0] + 2 * self.margin, self.image_size[1] + 2 * self.margin

    @property
    def row_length(self) -> int:
        return 3 * (math.prod(self.canvas_size) + math.prod(self.low_resolution_size or (0,)))

    def get_canvases(self, rows: Tensor) -> Tensor:
        """View (B, row_length) uint8 `rows` as channels-last (B, 3, *canvas_size)."""
        return rows[:, : 3 * math.prod(self.canvas_size)].unflatten(1, (*self.canvas_size, 3)).permute(0, 3, 1, 2)

    def get_faces(self, rows: Tensor) -> Tensor:
        return self.get_canvases(rows)[:, :, self.margin : -self.margin, self.margin : -self.margin]

    def get_low_resolution_faces(self, rows: Tensor) -> Tensor:
        assert self.low_resolution_size is not None
        pixels = rows[:, 3 * math.prod(self.canvas_size) :]
        return pixels.unflatten(1, (*self.low_resolution_size, 3)).permute(0, 3, 1, 2)
