"""Batched sparse coding. Signals are (..., N, d) and atoms (..., M, d). TorchScript compiles every function."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fsr.ops.solvers import compute_chunk_size, compute_outer_products, solve_positive_definite


def shrink_values(values: Tensor, thresholds: Tensor) -> Tensor:
    """Soft thresholding, the proximal operator of the ℓ1 norm."""
    return values - torch.minimum(torch.maximum(values, -thresholds), thresholds)


def compute_lipschitz_constant(atoms: Tensor) -> Tensor:
    """Return the largest eigenvalue of the Gram matrix of (M, d) `atoms`, whose inverse is a safe gradient step."""
    return torch.linalg.eigvalsh((atoms.t() @ atoms).cpu())[-1].clamp(min=1e-12).to(atoms.device)


def solve_lasso(signals: Tensor, atoms: Tensor, penalty: float, step_count: int) -> Tensor:
    """Return the (N, M) codes z that minimize ½‖x − Σ zᵢ aᵢ‖² + `penalty`·‖z‖₁, by FISTA (Beck and Teboulle 2009)."""
    step_size = 1 / float(compute_lipschitz_constant(atoms))
    results = []
    for chunk in signals.split(compute_chunk_size(signals, 8 * atoms.shape[0])):
        codes = extrapolated = chunk.new_zeros(chunk.shape[0], atoms.shape[0])
        for step in range(step_count):
            residuals = torch.addmm(chunk, extrapolated, atoms, alpha=-1)
            updated = F.softshrink(
                torch.addmm(extrapolated, residuals, atoms.t(), alpha=step_size), penalty * step_size
            )
            codes, extrapolated = updated, torch.lerp(updated, codes, -step / (step + 3))
        results.append(codes)
    return torch.cat(results)


def compute_elastic_net_objective(
    signals: Tensor, atoms: Tensor, codes: Tensor, penalty: float, ridge: float
) -> Tensor:
    """Return ½‖x − Σ zᵢ aᵢ‖² + `penalty`·‖z‖₁ + ½·`ridge`·‖z‖² for each signal x and its code z."""
    squares = (signals - codes @ atoms).square().sum(-1) + ridge * codes.square().sum(-1)
    return squares / 2 + penalty * codes.abs().sum(-1)


def solve_elastic_net(signals: Tensor, atoms: Tensor, penalty: float, ridge: float, step_count: int) -> Tensor:
    """Return the (P, N, M) codes that minimize `compute_elastic_net_objective`, by d×d systems.

    `step_count` reweighted ridge steps approach the minimum however correlated the atoms are. The optimal residual r
    gives z = soft(A r, penalty) / ridge, so half as many Newton steps on r then make it exact, where they converge.
    """
    size, transposed, outer_products = atoms.shape[2], atoms.transpose(1, 2), compute_outer_products(atoms)
    identity = torch.eye(size, dtype=atoms.dtype, device=atoms.device)
    codes, residuals = torch.full_like(signals @ transposed, 1 / atoms.shape[1]), signals
    for _ in range(step_count):
        variances = 1 / (penalty / codes.abs() + ridge)
        residuals = solve_positive_definite((variances @ outer_products).unflatten(2, (size, size)) + identity, signals)
        codes = variances * (residuals @ transposed)
    shrunk = F.softshrink(residuals @ transposed, penalty)
    for _ in range(step_count // 2):
        hessians = (shrunk.sign().abs_() @ outer_products).unflatten(2, (size, size)) + ridge * identity
        residuals = residuals - solve_positive_definite(hessians, ridge * (residuals - signals) + shrunk @ atoms)
        shrunk = F.softshrink(residuals @ transposed, penalty)
    exact_objective = compute_elastic_net_objective(signals, atoms, shrunk / ridge, penalty, ridge)
    is_exact = exact_objective <= compute_elastic_net_objective(signals, atoms, codes, penalty, ridge)
    return torch.where(is_exact.unsqueeze(2), shrunk / ridge, codes)


def select_support(signals: Tensor, atoms: Tensor, support_size: int) -> Tensor:
    """Return the (P, N, support_size) indices that orthogonal matching pursuit selects among (P, M, d) unit `atoms`."""
    residuals = signals
    directions = signals.new_zeros(signals.shape[0], signals.shape[1], support_size, signals.shape[2])
    support = torch.zeros(directions.shape[:3], dtype=torch.int64, device=signals.device)
    for step in range(support_size):
        scores = (residuals @ atoms.transpose(1, 2)).abs_().scatter_(2, support[:, :, :step], -1.0)
        indices = scores.max(2, keepdim=True)[1]
        direction = atoms.gather(1, indices.expand(-1, -1, atoms.shape[2])).unsqueeze(2)
        earlier = directions[:, :, :step]
        direction = F.normalize(direction - direction @ earlier.transpose(2, 3) @ earlier, dim=3, eps=1e-4).squeeze(2)
        residuals = residuals - direction * (direction * residuals).sum(2, keepdim=True)
        directions[:, :, step], support[:, :, step] = direction, indices.squeeze(2)
    return support


def solve_matching_pursuit(signals: Tensor, atoms: Tensor, support_size: int) -> Tensor:
    """Return (N, M) codes with `support_size` entries each, by orthogonal matching pursuit over (M, d) unit `atoms`."""
    support_size = min(support_size, atoms.shape[0])
    results = []
    for chunk in signals.split(compute_chunk_size(signals, atoms.shape[0])):
        support = select_support(chunk[None], atoms[None], support_size)[0]
        selected = F.embedding(support, atoms)
        gram = selected @ selected.transpose(1, 2) + 1e-5 * torch.eye(support_size, device=atoms.device)
        values = solve_positive_definite(gram, (selected * chunk[:, None]).sum(2))
        results.append(chunk.new_zeros(chunk.shape[0], atoms.shape[0]).scatter_(1, support, values))
    return torch.cat(results)
