"""Batched affine warps with static shapes and no copy from the host.

A matrix is (B, 2, 3) and maps output (x, y) to input (x, y). Pixel centres have integer coordinates.
"""

import torch
from kornia.geometry.transform import remap
from torch import Tensor

from fsr.ops.resize import Size


def build_similarity(step: Tensor, angle: Tensor, shift: Tensor, input_size: Size, output_size: Size) -> Tensor:
    """Return the matrices of grids with spacing `step` (B,), rotated by `angle` (B,) in radians about their centre.

    The centre of the output lies `shift` (B, 2) input pixels from the centre of the input.
    """
    cos, sin = step * angle.cos(), step * angle.sin()
    output_x, output_y = (output_size[1] - 1) / 2, (output_size[0] - 1) / 2
    x = shift[:, 0] + (input_size[1] - 1) / 2 - cos * output_x + sin * output_y
    y = shift[:, 1] + (input_size[0] - 1) / 2 - sin * output_x - cos * output_y
    return torch.stack([cos, -sin, x, sin, cos, y], 1).view(-1, 2, 3)


def invert_affine(matrices: Tensor) -> Tensor:
    a, b, x, c, d, y = matrices.flatten(1).unbind(1)
    inverse = torch.stack([d, -b, b * y - d * x, -c, a, c * x - a * y], 1)
    return (inverse / (a * d - b * c)[:, None]).view(-1, 2, 3)


def compose_affine(outer: Tensor, inner: Tensor) -> Tensor:
    """Return the matrices that apply `inner` to a point and then `outer`."""
    product = (outer[:, :, :2, None] * inner[:, None]).sum(2)  # Autocast would run a matrix product in bfloat16.
    return torch.cat([product[:, :, :2], product[:, :, 2:] + outer[:, :, 2:]], 2)


def warp_affine(
    images: Tensor, matrices: Tensor, output_size: Size, mode: str = "bicubic", padding_mode: str = "reflection"
) -> Tensor:
    """Sample (B, C, H, W) `images` on the grids of `matrices`, without antialiasing. One matrix serves a whole batch.

    kornia's own `warp_affine` takes the inverse matrices and inverts them, which waits for the host.
    """
    x = torch.arange(output_size[1], device=images.device)
    y = torch.arange(output_size[0], device=images.device)[:, None]
    maps = []
    for row, length in zip(matrices.unbind(1), (images.shape[3], images.shape[2]), strict=True):
        coefficients = row[:, :, None, None] * (2 / length)
        maps.append(coefficients[:, 0] * x + (coefficients[:, 1] * y + (coefficients[:, 2] + 1 / length - 1)))
    return remap(images, maps[0], maps[1], mode, padding_mode, align_corners=False, normalized_coordinates=True)
