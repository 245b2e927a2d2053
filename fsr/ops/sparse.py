"""Batched sparse coding. Signals are (..., N, d) and atoms (..., M, d). TorchScript compiles every function."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fsr.ops.solvers import compute_chunk_size, compute_moments, compute_outer_products, solve_positive_definite


def shrink_values(values: Tensor, thresholds: Tensor) -> Tensor:
    """Soft thresholding, the proximal operator of the ℓ1 norm."""
    return values - torch.minimum(torch.maximum(values, -thresholds), thresholds)


def compute_lipschitz_constant(atoms: Tensor) -> Tensor:
    """Return the largest eigenvalue of the Gram matrix of (M, d) `atoms`, whose inverse is a safe gradient step."""
    return torch.linalg.eigvalsh((atoms.t() @ atoms).cpu())[-1].clamp(min=1e-12).to(atoms.device)


def solve_lasso(signals: Tensor, atoms: Tensor, penalty: float, step_count: int, coupling: float = 3.0) -> Tensor:
    """Return the (N, M) codes z that minimize ½‖x − Σ zᵢ aᵢ‖² + `penalty`·‖z‖₁, by over-relaxed ADMM.

    ADMM, here in Douglas-Rachford form, is not slowed by correlated atoms as gradient steps are. The default
    `coupling`, its quadratic weight, suits unit atoms and signals.
    """
    gram, relaxation = atoms.t() @ atoms, 1.8
    inverse = torch.linalg.inv(gram + coupling * torch.eye(gram.shape[0], dtype=gram.dtype, device=gram.device))
    results = []
    for chunk in signals.split(compute_chunk_size(signals, 16 * atoms.shape[0])):
        state, state_signals = chunk.new_zeros(chunk.shape[0], atoms.shape[0]), torch.zeros_like(chunk)
        codes = torch.zeros_like(state)
        for _ in range(step_count):  # `state_signals` stays equal to state @ atoms.
            code_signals = codes @ atoms
            corrections = (chunk - 2 * code_signals + state_signals) @ inverse
            state.lerp_(codes, relaxation).addmm_(corrections, atoms.t(), alpha=relaxation)
            state_signals.lerp_(code_signals, relaxation).addmm_(corrections, gram, alpha=relaxation)
            codes = F.softshrink(state, penalty / coupling)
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
        residuals = solve_positive_definite(compute_moments(variances, outer_products, size) + identity, signals)
        codes = variances * (residuals @ transposed)
    shrunk = F.softshrink(residuals @ transposed, penalty)
    for _ in range(step_count // 2):
        hessians = compute_moments(shrunk.sign().abs_(), outer_products, size) + ridge * identity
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
    for chunk in signals.split(compute_chunk_size(signals, 2 * atoms.shape[0])):
        support = select_support(chunk[None], atoms[None], support_size)[0]
        selected = F.embedding(support, atoms)
        gram = selected @ selected.transpose(1, 2) + 1e-5 * torch.eye(support_size, device=atoms.device)
        values = solve_positive_definite(gram, (selected * chunk[:, None]).sum(2))
        results.append(chunk.new_zeros(chunk.shape[0], atoms.shape[0]).scatter_(1, support, values))
    return torch.cat(results)
