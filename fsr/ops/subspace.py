"""Linear models of samples, which are the rows of (..., N, d) tensors. Leading dimensions are independent problems."""

from typing import NamedTuple

import torch
from torch import Tensor

MIN_RELATIVE_VARIANCE = 1e-6  # Below this share of the largest variance, a float32 Gram matrix holds rounding error.


class PrincipalComponents(NamedTuple):
    mean: Tensor  # (..., d)
    basis: Tensor  # (..., K, d): orthonormal rows, by decreasing variance.
    variances: Tensor  # (..., K)


def compute_pca(
    samples: Tensor, component_count: int | None = None, variance_fraction: float = 1.0
) -> PrincipalComponents:
    """Return the fewest components that hold `variance_fraction` of the variance, and at most `component_count`.

    K is the largest count among the problems, and at least 1. A problem that needs fewer has zero rows and zero
    variances at the end. The cost is that of the smaller of the N×N and d×d Gram matrices.
    """
    mean = samples.mean(-2)
    centered = samples - mean.unsqueeze(-2)
    sample_count, dimension = samples.shape[-2:]
    gram = centered @ centered.mT if sample_count < dimension else centered.mT @ centered
    energies, vectors = (part.flip(-1).to(samples) for part in torch.linalg.eigh(gram.cpu().double()))
    is_kept = energies > MIN_RELATIVE_VARIANCE * energies[..., :1] + 1e-10
    if variance_fraction < 1:
        is_kept &= energies.cumsum(-1) - energies < variance_fraction * energies.sum(-1, keepdim=True)
    count = max(1, min(int(is_kept.sum(-1).max()), component_count or dimension))
    energies, basis = (energies * is_kept)[..., :count], (vectors * is_kept.unsqueeze(-2))[..., :count].mT
    if sample_count < dimension:
        basis = torch.nn.functional.normalize(basis @ centered, dim=-1)
    return PrincipalComponents(mean, basis.contiguous(), energies / max(1, sample_count - 1))


def solve_ridge_regression(inputs: Tensor, targets: Tensor, relative_ridge: float) -> Tensor:
    """Return the (d, D) matrix that maps (N, d) `inputs` to (N, D) `targets`, with no intercept.

    The ridge is `relative_ridge` times the mean diagonal entry of the inputs' Gram matrix.
    """
    gram = (inputs.T @ inputs).cpu().double()
    gram.diagonal().add_(relative_ridge * gram.diagonal().mean() + 1e-10)
    return torch.linalg.solve(gram, (inputs.T @ targets).cpu().double()).to(inputs).contiguous()
