"""SRCNN (Dong et al. 2015)."""

import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from fsr.models.base import Restorer
from fsr.ops.color import compute_luma
from fsr.ops.resize import Resize, Size

MAX_WORKING_SCALE = 4


class Srcnn(Restorer):
    """Three convolutions on the bicubic-upsampled luma.

    Unlike the paper's, they are padded and predict a residual. The paper stops at 4×. At multiples of 4× they work at
    4× and the last one predicts sub-pixels, which keeps their receptive field four input pixels wide.
    """

    def __init__(
        self,
        *,
        scale: int | None,
        image_size: Size,
        widths: tuple[PositiveInt, PositiveInt] = (64, 32),
        kernel_sizes: tuple[PositiveInt, PositiveInt, PositiveInt] = (9, 5, 5),
    ) -> None:
        super().__init__(scale=scale, image_size=image_size)
        self.stride = scale // MAX_WORKING_SCALE if scale and scale % MAX_WORKING_SCALE == 0 else 1
        self.upsample = Resize(self.input_size, image_size)
        self.upsample_luma = Resize(self.input_size, (image_size[0] // self.stride, image_size[1] // self.stride))
        self.extraction = nn.Conv2d(1, widths[0], kernel_sizes[0], padding="same", padding_mode="replicate")
        self.mapping = nn.Conv2d(widths[0], widths[1], kernel_sizes[1], padding="same")
        self.head = nn.Conv2d(widths[1], self.stride**2, kernel_sizes[2], padding="same", bias=False)
        self.extraction.weight.data -= self.extraction.weight.data.mean((2, 3), keepdim=True)
        nn.init.zeros_(self.head.weight)

    def forward(self, lr: Tensor) -> Tensor:
        features = F.relu(self.extraction(8 * self.upsample_luma(compute_luma(lr)) - 4))
        residual = F.pixel_shuffle(self.head(F.relu(self.mapping(features))), self.stride)
        return self.upsample(lr) + 0.02 * residual.float()
