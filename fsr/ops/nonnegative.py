"""Non-negative least squares and matrix factorization."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fsr.ops.sparse import compute_lipschitz_constant


def solve_nonnegative_quadratic(gram: Tensor, correlations: Tensor, step_count: int) -> Tensor:
    """Return the (N, K) rows c ≥ 0 that minimize ½ cᵀ G c − bᵀc, for rows b, by accelerated projected gradients."""
    step_size = 1 / compute_lipschitz_constant(gram).sqrt()
    solution = extrapolated = torch.zeros_like(correlations)
    for step in range(step_count):
        updated = (extrapolated + step_size * torch.addmm(correlations, extrapolated, gram, alpha=-1)).clamp(min=0)
        solution, extrapolated = updated, torch.lerp(updated, solution, -step / (step + 3))
    return solution


def update_factor(factor: Tensor, other_factor: Tensor, samples: Tensor) -> None:
    """One sweep of hierarchical alternating least squares on `factor`, for samples ≈ other_factorᵀ factor."""
    gram, correlations = other_factor @ other_factor.T, other_factor @ samples
    for index, row in enumerate(factor):
        row.add_((correlations[index] - gram[index] @ factor) / (gram[index, index] + 1e-9)).clamp_(min=0)


def factorize_nonnegative(samples: Tensor, component_count: int, round_count: int = 30) -> tuple[Tensor, Tensor]:
    """Return non-negative (N, K) coefficients and a (K, d) basis with unit rows, that approximate `samples`."""
    generator, count = torch.Generator().manual_seed(0), min(component_count, len(samples))
    coefficients = torch.rand(count, len(samples), generator=generator).to(samples) * 2 / count
    basis = torch.rand(count, samples.shape[1], generator=generator).to(samples) * 2 * samples.mean()
    for _ in range(round_count):
        update_factor(basis, coefficients, samples)
        update_factor(coefficients, basis, samples.T)
    return coefficients.T * basis.norm(dim=1), F.normalize(basis, dim=1)
