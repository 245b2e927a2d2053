"""Batched fits of the distributions that natural-scene statistics use. A constant sample gives finite parameters."""

import math
from functools import cache

import torch
from torch import Tensor

EPSILON = 1e-12
WEIBULL_STEP_COUNT = 3


@cache
def build_shape_table(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return generalized Gaussian shapes from 0.2 to 10, and the values of E[|x|]² / E[x²] that separate them."""
    shapes = torch.linspace(0.2, 10, 9801, dtype=torch.float64)
    ratios = (2 * (2 / shapes).lgamma() - (1 / shapes).lgamma() - (3 / shapes).lgamma()).exp()
    return shapes.float().to(device), ((ratios[1:] + ratios[:-1]) / 2).float().to(device)


def invert_moment_ratio(ratios: Tensor) -> Tensor:
    shapes, boundaries = build_shape_table(ratios.device)
    return shapes[torch.bucketize(ratios.contiguous(), boundaries)]


def convert_to_scale(variance: Tensor, shape: Tensor) -> Tensor:
    """Return β of the generalized Gaussian density, which is proportional to exp(-|x / β| ** shape)."""
    return (variance * ((1 / shape).lgamma() - (3 / shape).lgamma()).exp()).sqrt()


def fit_generalized_gaussian(samples: Tensor) -> tuple[Tensor, Tensor]:
    """Return the shape and variance of zero-mean `samples`, (..., N), by moments (Sharifi and Leon-Garcia 1995)."""
    variance = torch.linalg.vector_norm(samples, dim=-1).square() / samples.shape[-1]
    return invert_moment_ratio(samples.abs().mean(-1).square() / (variance + EPSILON)), variance


def fit_asymmetric_gaussian(sums: Tensor, sample_count: Tensor | int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the shape, mean, left and right variance of an asymmetric generalized Gaussian (Lasmar et al. 2009).

    `sums`, (5, ...), holds the sums of |x|, x², x|x|, |sign x| and sign x over `sample_count` samples.
    """
    absolute_sum, square_sum, signed_square_sum, nonzero_count, sign_sum = sums
    left_variance = (square_sum - signed_square_sum).clamp(min=0) / (nonzero_count - sign_sum).clamp(min=1)
    right_variance = (square_sum + signed_square_sum).clamp(min=0) / (nonzero_count + sign_sum).clamp(min=1)
    skew = ((left_variance + EPSILON) / (right_variance + EPSILON)).sqrt()
    correction = (skew**3 + 1) / (skew**2 + 1) * (skew + 1) / (skew**2 + 1)
    shape = invert_moment_ratio(correction * absolute_sum.square() / (sample_count * square_sum + EPSILON))
    scale_difference = convert_to_scale(right_variance, shape) - convert_to_scale(left_variance, shape)
    mean = scale_difference * ((2 / shape).lgamma() - (1 / shape).lgamma()).exp()
    return shape, mean, left_variance, right_variance


def fit_weibull(samples: Tensor) -> tuple[Tensor, Tensor]:
    """Return the maximum-likelihood shape and scale of non-negative `samples`, (..., N), by Newton's method."""
    logs = (samples + 1e-3).log_()  # The offset is far below one grey level, and bounds the logarithm of zero.
    log_mean = logs.mean(-1, keepdim=True)
    logs -= log_mean
    log_deviation = torch.linalg.vector_norm(logs, dim=-1, keepdim=True) / math.sqrt(logs.shape[-1])
    max_shape = (40 / logs.amax(-1, keepdim=True).clamp(min=1)).clamp(max=10)  # exp() must not overflow.
    shape = (math.pi / math.sqrt(6) / log_deviation).minimum(max_shape)
    for _ in range(WEIBULL_STEP_COUNT):
        weights = (shape * logs).exp_()
        total = weights.sum(-1, keepdim=True)
        first_moment = weights.mul_(logs).sum(-1, keepdim=True) / total
        second_moment = weights.mul_(logs).sum(-1, keepdim=True) / total
        step = (first_moment - 1 / shape) / (second_moment - first_moment.square() + shape**-2)
        shape = (shape - step).maximum(shape / 2).minimum(max_shape)
    scale = (log_mean + (shape * logs).exp_().mean(-1, keepdim=True).log() / shape).exp()
    return shape[..., 0], scale[..., 0]
