"""Solving the observation model for a (1, 3, H, W) image, from (N, 3, h, w) frames with (N, 1, h, w) masks."""

import itertools

import torch
from torch import Tensor

from fsr.inference.fusion.observation import ObservationModel

BTV_RADIUS, BTV_DECAY = 2, 0.7
BTV_ITERATION_COUNT = 60
BTV_WEIGHT = 0.8
HUBER_DEVIATION_COUNT = 1.5  # The data term is quadratic up to this many deviations of the noise, then L1.
BTV_SMOOTHING = 8 / 255  # The prior is quadratic up to this difference, then L1.


def compute_coverage(model: ObservationModel, masks: Tensor) -> Tensor:
    """Return Aᵀ1: how much frame data each pixel gets. Its floor keeps the steps small at the edge of the data."""
    coverage = model.apply_adjoint(masks.expand(-1, 3, -1, -1))
    return coverage.clamp(min=max(float(coverage.mean()), 1e-6))


def solve_back_projection(
    model: ObservationModel, frames: Tensor, masks: Tensor, initial: Tensor, iteration_count: int
) -> Tensor:
    """Repeat y ← y + Aᵀ(x − A y) / Aᵀ1 (Irani and Peleg 1991). Stopping early is its only defence against noise."""
    image, coverage = initial, compute_coverage(model, masks)
    for _ in range(iteration_count):
        image = image + model.apply_adjoint(masks * (frames - model.apply_forward(image))) / coverage
    return image


def list_btv_shifts() -> list[tuple[int, int, float]]:
    """Return one of each pair of opposite shifts, as (rows, columns, weight). The weights sum to 1."""
    shifts = [shift for shift in itertools.product(range(-BTV_RADIUS, BTV_RADIUS + 1), repeat=2) if shift > (0, 0)]
    weights = [BTV_DECAY ** (abs(rows) + abs(columns)) for rows, columns in shifts]
    return [(rows, columns, weight / sum(weights)) for (rows, columns), weight in zip(shifts, weights, strict=True)]


def compute_btv_gradient(image: Tensor) -> Tensor:
    """Return the gradient of Σ weight · huber(y − S y) over the shifts S, with a curvature of 1 near zero."""
    gradient, (height, width) = torch.zeros_like(image), image.shape[2:]
    for rows, columns, weight in list_btv_shifts():
        left, right = max(0, -columns), width - max(0, columns)
        source = (..., slice(0, height - rows), slice(left, right))
        shifted = (..., slice(rows, height), slice(left + columns, right + columns))
        slopes = (image[source] - image[shifted]).clamp_(-BTV_SMOOTHING, BTV_SMOOTHING)
        gradient[source].add_(slopes, alpha=weight)
        gradient[shifted].sub_(slopes, alpha=weight)
    return gradient


def solve_btv(
    model: ObservationModel, frames: Tensor, masks: Tensor, initial: Tensor, noise: float, prior_mean: Tensor | float
) -> Tensor:
    """Minimize ‖A y − x‖₁ + λ BTV(y − `prior_mean`) (Farsiu et al. 2004). λ follows `noise`, a standard deviation.

    Unlike the paper's, both L1 norms are rounded at zero (Huber's function), so that Nesterov's method applies.
    """
    threshold = HUBER_DEVIATION_COUNT * noise
    prior_weight = BTV_WEIGHT * (noise / BTV_SMOOTHING) ** 2 / model.optics.scale
    step_size = 1 / (1.2 * compute_coverage(model, masks) + 3 * prior_weight)  # The inverse of the largest curvature.
    image = lookahead = initial
    for iteration in range(BTV_ITERATION_COUNT):
        gradient = model.apply_adjoint(masks * (model.apply_forward(lookahead) - frames).clamp(-threshold, threshold))
        gradient += prior_weight * compute_btv_gradient(lookahead - prior_mean)
        previous, image = image, lookahead - step_size * gradient
        lookahead = image + iteration / (iteration + 3) * (image - previous)
    return image
