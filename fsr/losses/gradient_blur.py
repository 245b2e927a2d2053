"""A filter on the identity terms' gradient, which keeps a network from drawing texture on smooth skin."""

import torch
from torch import Tensor

EDGE_SIGMA = 2.0  # In pixels. It removes the texture itself from the edge detector's input.
EDGE_SLOPE = 8 / 255  # The intensity change per pixel at which half of the gradient is blurred.


def build_gaussian_matrices(images: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
    """Return `rows` and `columns` such that `rows @ images @ columns.T` is a Gaussian blur of `sigma` pixels."""
    axes = (torch.arange(length, device=images.device) for length in images.shape[2:])
    rows, columns = ((-((axis - axis[:, None]) / sigma).square() / 2).softmax(1) for axis in axes)
    return rows, columns


def compute_edge_mask(images: Tensor) -> Tensor:
    """Return (B, 1, H, W) weights: near 1 around the edges of `images`, and near 0 in smooth regions."""
    rows, columns = build_gaussian_matrices(images, EDGE_SIGMA)
    slope_y, slope_x = torch.gradient(rows @ images.float().mean(1, keepdim=True) @ columns.T, dim=(2, 3))
    strength = (rows @ (slope_x.square() + slope_y.square()) @ columns.T / EDGE_SLOPE**2).square()
    return strength / (1 + strength)


def blur_gradient(images: Tensor, sigma: float) -> Tensor:
    """Return `images` unchanged. Away from their edges, the gradient is blurred by a Gaussian of `sigma` pixels."""
    if not sigma:
        return images
    with torch.autocast(images.device.type, enabled=False):
        constant = images.detach()
        zeros = images - constant
        rows, columns = build_gaussian_matrices(images, sigma)
        return constant + torch.lerp(rows.T @ zeros @ columns, zeros, compute_edge_mask(constant))
