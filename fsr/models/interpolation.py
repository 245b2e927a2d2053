"""Interpolation with other kernels than the bicubic baseline's."""

from torch import Tensor

from fsr.models.luma import Float32Restorer
from fsr.ops.resize import Resize, Size


class Interpolation(Float32Restorer):
    """Upsamples each channel as Pillow does. `kernel` is in `fsr.ops.resize.KERNELS`; `box` is nearest neighbour."""

    def __init__(self, *, scale: int | None, image_size: Size, kernel: str) -> None:
        super().__init__(scale=scale, image_size=image_size)
        self.upsample = Resize(self.input_size, image_size, kernel)

    def forward(self, lr: Tensor) -> Tensor:
        return self.upsample(lr)
