"""The degradation of the FEI 4× protocol (Jiang et al. 2018)."""

import torch

from fsr.degradation.base import BicubicDegradation
from fsr.ops.resize import Resize, Size

MEAN_FILTER_OFFSETS = (-1, 0, 1, 2)


def build_mean_filter(length: int) -> torch.Tensor:
    """Return the (length, length) matrix of MATLAB's four-tap mean filter, which pads with zeros."""
    offsets = torch.arange(length) - torch.arange(length)[:, None]
    return torch.isin(offsets, torch.tensor(MEAN_FILTER_OFFSETS)) / len(MEAN_FILTER_OFFSETS)


class FeiDegradation(BicubicDegradation):
    """A 4×4 mean filter, then antialiased bicubic downsampling with replicated edges. The filter darkens the border."""

    def __init__(self, *, scale: int, image_size: Size) -> None:
        super().__init__(scale=scale, image_size=image_size)
        self.downsample = Resize(image_size, self.input_size, replicate_edges=True)
        self.downsample.row_matrix @= build_mean_filter(image_size[0])
        self.downsample.column_matrix @= build_mean_filter(image_size[1])
