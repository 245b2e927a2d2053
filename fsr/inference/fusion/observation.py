"""The observation model: how a camera turns one high-resolution image into each frame."""

import math

import torch
from kornia.geometry.transform import remap
from torch import Tensor

from fsr.degradation.blur import build_blur_kernels, convolve_images
from fsr.ops.resize import Size, apply_resampling_kernel


def sample_image(image: Tensor, positions: Tensor) -> Tensor:
    """Sample (1, C, H, W) `image` bicubically at (N, h, w, 2) `positions` of (x, y), which gives (N, C, h, w)."""
    height, width = image.shape[2:]
    x, y = positions.flatten(0, 1)[None].unbind(3)
    maps = (2 * x + 1) / width - 1, (2 * y + 1) / height - 1
    samples = remap(image, *maps, "bicubic", "reflection", align_corners=False, normalized_coordinates=True)
    return samples[0].unflatten(1, positions.shape[:2]).transpose(0, 1)


class Optics:
    """The blur and the bicubic downsampling kernel of the training degradation, for pixels `scale` times as coarse.

    `blur_sigma` is in those coarse pixels. As in training, decimation is left to the warp, so all frames share a call.
    """

    def __init__(self, size: Size, scale: float, blur_sigma: float, device: torch.device) -> None:
        self.size, self.scale = size, scale
        self.kernel_arguments = torch.tensor([scale], device=device), torch.tensor([0], device=device)
        self.blur_kernel = None
        if sigma := blur_sigma * scale:
            zeros = torch.zeros(1, 2, device=device)
            self.blur_kernel = build_blur_kernels(zeros + sigma, zeros[:, 0], zeros[:, 0], zeros, math.ceil(3 * sigma))

    def filter_image(self, image: Tensor) -> Tensor:
        blurred = image if self.blur_kernel is None else convolve_images(image, self.blur_kernel)
        return apply_resampling_kernel(blurred, *self.kernel_arguments)


class ObservationModel:
    """The linear map A from a (1, 3, H, W) image to (N, 3, h, w) frames, whose pixels lie at `positions` in it."""

    def __init__(self, optics: Optics, positions: Tensor) -> None:
        self.optics, self.positions = optics, positions
        with torch.enable_grad():  # A is linear, so one graph gives Aᵀ at every point.
            self.traced_image = positions.new_zeros(1, 3, *optics.size).requires_grad_()
            self.traced_frames = self.apply_forward(self.traced_image)

    def apply_forward(self, image: Tensor) -> Tensor:
        return sample_image(self.optics.filter_image(image), self.positions)

    def apply_adjoint(self, frames: Tensor) -> Tensor:
        return torch.autograd.grad(self.traced_frames, self.traced_image, frames, retain_graph=True)[0]
