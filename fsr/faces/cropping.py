"""Aligned crops straight from an image tensor, with one resampling. TorchScript compiles every function.

A matrix is (2, 3) and maps output (x, y) to input (x, y). Pixel centres have integer coordinates.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def estimate_face_matrices(reference_landmarks: Tensor, landmarks: Tensor) -> Tensor:
    """Return the (N, 2, 3) least-squares similarities from (5, 2) `reference_landmarks` to (N, 5, 2) `landmarks`."""
    reference_center, centers = reference_landmarks.mean(0), landmarks.mean(1)
    source, target = reference_landmarks - reference_center, landmarks - centers[:, None]
    source = source / source.square().sum()
    cos = (source * target).sum([1, 2])
    sin = (source[:, 0] * target[:, :, 1] - source[:, 1] * target[:, :, 0]).sum(1)
    linear = torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)
    return torch.cat([linear, (centers - (linear * reference_center).sum(2))[:, :, None]], 2)


def compute_sampling_grid(matrix: list[list[float]], size: tuple[int, int], source: Tensor) -> Tensor:
    """Return the (1, height, width, 2) grid of `matrix` in the normalized coordinates of (B, C, H, W) `source`."""
    x = torch.arange(size[1], dtype=torch.float32, device=source.device)
    y = torch.arange(size[0], dtype=torch.float32, device=source.device)[:, None]
    axes: list[Tensor] = []
    for axis in range(2):
        row, unit = matrix[axis], 2 / source.shape[3 - axis]
        axes.append(x * (row[0] * unit) + (y * (row[1] * unit) + ((row[2] + 0.5) * unit - 1)))
    return torch.stack(axes, 2)[None]


def compute_footprint(matrix: list[list[float]], size: tuple[int, int], axis: int) -> tuple[float, float]:
    """Return the least and greatest input coordinate along `axis` (0 is x) of an output of `size`."""
    row = matrix[axis]
    across, down = row[0] * (size[1] - 1), row[1] * (size[0] - 1)
    return row[2] + min(across, 0.0) + min(down, 0.0), row[2] + max(across, 0.0) + max(down, 0.0)


def crop_face(image: Tensor, matrix: list[list[float]], size: tuple[int, int]) -> Tensor:
    """Sample (3, H, W) `image`, uint8 or float in [0, 1], to (1, 3, height, width) in [0, 1], replicating its edges.

    Only the face's region is converted to float. A face of twice `size` or more is first averaged, against aliasing.
    """
    factor = max(1, min(int(math.sqrt(matrix[0][0] ** 2 + matrix[1][0] ** 2)), image.shape[1], image.shape[2]))
    region = image[None]
    region_matrix: list[list[float]] = []
    for axis in range(2):
        low, high = compute_footprint(matrix, size, axis)
        length = image.shape[2 - axis]
        start = max(0, min(int(low) - 3 * factor, length - factor))
        region = region.narrow(3 - axis, start, min(length, max(int(high) + 4 * factor, start + factor)) - start)
        row = matrix[axis]
        region_matrix.append([row[0] / factor, row[1] / factor, (row[2] - start + 0.5) / factor - 0.5])
    region = region.float() if region.is_floating_point() else region.float() / 255
    if factor > 1:
        region = F.avg_pool2d(region, factor)
    grid = compute_sampling_grid(region_matrix, size, region)
    return F.grid_sample(region, grid, "bicubic", "border", align_corners=False).clamp(0, 1)
