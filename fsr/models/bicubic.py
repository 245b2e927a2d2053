"""The baseline."""

from typing import ClassVar

from torch import Tensor

from fsr.models.base import Restorer
from fsr.ops.resize import resize_bicubic


class Bicubic(Restorer):
    supports_any_size: ClassVar[bool] = True

    def forward(self, lr: Tensor) -> Tensor:
        return resize_bicubic(lr, self.image_size)
