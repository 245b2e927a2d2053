"""Resampling of (B, C, H, W) images as two matrix products, which every device, precision and export format has."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsr.errors import InputError, check_choice

Size = tuple[int, int]  # (height, width)


def convert_to_size(size: int | Size) -> Size:
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def compute_input_size(image_size: Size, scale: int) -> Size:
    height, width = image_size
    if scale < 1 or min(image_size) < 1 or height % scale or width % scale:
        raise InputError(f"scale={scale} does not divide image_size={height}×{width}. Change one of them.")
    return height // scale, width // scale


def compute_cubic_weights(distance: Tensor) -> Tensor:
    """Keys' kernel with a = -0.5, as in Pillow and MATLAB."""
    x = distance.abs()
    return torch.where(x < 1, (1.5 * x - 2.5) * x**2 + 1, (((-0.5 * x + 2.5) * x - 4) * x + 2) * (x < 2))


KERNELS: dict[str, Callable[[Tensor], Tensor]] = {
    "bicubic": compute_cubic_weights,
    "bilinear": lambda distance: (1 - distance.abs()).clamp(min=0),
    "box": lambda distance: ((distance > -0.5) & (distance <= 0.5)).to(distance.dtype),
    "lanczos": lambda distance: distance.sinc() * (distance / 3).sinc() * (distance.abs() < 3),
}


def compute_resize_matrix(
    input_length: int, output_length: int, kernel: str = "bicubic", replicate_edges: bool = False
) -> Tensor:
    """Return the (output_length, input_length) antialiased resampling matrix of one axis.

    Taps outside the image are dropped, as in Pillow, or with `replicate_edges` read the edge pixel.
    """
    check_choice("kernel", kernel, KERNELS)
    step = input_length / output_length
    padding = int(3 * max(step, 1)) + 1 if replicate_edges else 0
    taps = torch.arange(-padding, input_length + padding)
    centers = (torch.arange(output_length, dtype=torch.float64) + 0.5) * step - 0.5
    weights = KERNELS[kernel]((taps - centers[:, None]) / max(step, 1))
    matrix = weights.new_zeros(output_length, input_length).index_add_(1, taps.clamp(0, input_length - 1), weights)
    return (matrix / matrix.sum(1, keepdim=True)).float()


def apply_resampling_kernel(images: Tensor, scale: Tensor, kernel_index: Tensor) -> Tensor:
    """Low-pass filter each image with its entry of `KERNELS`, `scale` (B,) pixels wide, without decimating."""
    matrices = []
    for length in images.shape[2:]:
        offsets = torch.arange(1 - length, length, device=images.device) / scale[:, None]
        profiles = torch.stack([kernel(offsets) for kernel in KERNELS.values()], 1)
        profiles = profiles.take_along_dim(kernel_index[:, None, None], 1)
        matrix = profiles.unfold(2, length, 1).flip(2)  # Toeplitz: (B, 1, length, length)
        matrices.append(matrix / matrix.sum(3, keepdim=True))
    return matrices[0] @ images @ matrices[1].mT


class Resize(nn.Module):
    """Resamples between two fixed sizes. The default equals `resize_bicubic`, and exports to every format."""

    row_matrix: Tensor
    column_matrix: Tensor

    def __init__(
        self, input_size: Size, output_size: Size, kernel: str = "bicubic", replicate_edges: bool = False
    ) -> None:
        super().__init__()
        for name, input_length, output_length in zip(("row", "column"), input_size, output_size, strict=True):
            matrix = compute_resize_matrix(input_length, output_length, kernel, replicate_edges)
            self.register_buffer(f"{name}_matrix", matrix, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.row_matrix @ (images @ self.column_matrix.T)


def resize_bicubic(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Resample with Pillow's bicubic kernel, in float32. This defines downsampling and the bicubic baseline."""
    return F.interpolate(images.float(), size=list(size), mode="bicubic", antialias=True)
