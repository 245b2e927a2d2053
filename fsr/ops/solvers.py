"""The batched solver of the position-patch methods. TorchScript compiles every function; none waits for the host.

Shapes: P positions, B queries at each, M atoms of d values. Atoms are (P, M, d) where all queries share them, and
(P, B, M, d) where each has its own. Call these in float32 or float64, with autocast off.
"""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

RelativeRidge = Annotated[float, Field(ge=1e-6)]  # Its inverse bounds the condition number that float32 must handle.


def compute_chunk_size(like: Tensor, item_size: int) -> int:
    """Return how many items of `item_size` values to process at once: enough to fill a CPU's cache, or a GPU."""
    return max(1, (1_000_000 if like.is_cpu else 16_000_000) // max(1, item_size))


def solve_positive_definite(matrices: Tensor, vectors: Tensor, max_unrolled_size: int = 26) -> Tensor:
    """Solve (..., n, n) symmetric positive definite systems for (..., n) right-hand sides.

    Small systems take Gauss-Jordan elimination along the batch, which is faster than LAPACK and exports to ONNX.
    """
    size = vectors.shape[-1]
    if size > max_unrolled_size:
        return torch.cholesky_solve(vectors.unsqueeze(-1), torch.linalg.cholesky_ex(matrices)[0]).squeeze(-1)
    system = torch.cat([matrices.reshape(-1, size, size).permute(1, 2, 0), vectors.reshape(-1, size).t()[:, None]], 1)
    system = system.contiguous()
    for _ in range(size):  # Each step eliminates the first column, and rotates the pivot row to the end.
        pivot_row = system[:1, 1:] / system[:1, :1]
        system = torch.cat([torch.addcmul(system[1:, 1:], system[1:, :1], pivot_row, value=-1), pivot_row])
    return system[:, 0].t().reshape(vectors.shape)


def compute_outer_products(atoms: Tensor) -> Tensor:
    """Return the lower triangle of each shared atom's a aᵀ, row by row: (P, M, d·(d + 1)/2)."""
    columns = atoms.transpose(1, 2).contiguous()  # The products vectorize along M.
    rows = [columns[:, index : index + 1] * columns[:, : index + 1] for index in range(atoms.shape[2])]
    return torch.cat(rows, 1).transpose(1, 2)


def compute_moments(weights: Tensor, outer_products: Tensor, size: int) -> Tensor:
    """Return Σ wᵢ aᵢ aᵢᵀ, (P, B, size, size), for all (P, B, M) `weights` in one matrix product."""
    indices = torch.arange(size, device=weights.device)
    rows, columns = torch.maximum(indices[:, None], indices), torch.minimum(indices[:, None], indices)
    entries = (rows * (rows + 1) // 2 + columns).flatten().expand(weights.shape[0], weights.shape[1], -1)
    return (weights @ outer_products).gather(2, entries).unflatten(2, (size, size))


def compute_squared_distances(queries: Tensor, atoms: Tensor) -> Tensor:
    """Map (P, B, d) `queries` and (P, M, d) `atoms` to (P, B, M)."""
    center = atoms.mean(1, keepdim=True)  # Centring limits cancellation.
    queries, atoms = queries - center, atoms - center
    query_energies, atom_energies = queries.square().sum(2, keepdim=True), atoms.square().sum(2).unsqueeze(1)
    return torch.baddbmm(query_energies + atom_energies, queries, atoms.transpose(1, 2), alpha=-2).relu_()


def compute_ridge(squared_distances: Tensor, relative_ridge: float = 1e-6) -> Tensor:
    """Return ε·trace(G), (P, B, 1). The constant keeps it positive where a query equals all of its atoms."""
    return relative_ridge * squared_distances.sum(-1, keepdim=True) + 1e-9


def solve_affine_weights(queries: Tensor, atoms: Tensor, variances: Tensor) -> Tensor:
    """Return the (P, B, M) weights w that minimize ‖x − Σ wᵢ lᵢ‖² + Σ wᵢ² / vᵢ subject to Σ wᵢ = 1.

    x are the (P, B, d) `queries`, lᵢ the `atoms` and vᵢ the (P, B, M) `variances`. A zero variance excludes its atom.
    The papers solve an M×M system. With aᵢ = (1, lᵢ) its dual has size d + 1:
    (diag(0, 1, ..., 1) + Σ vᵢ aᵢ aᵢᵀ) u = (1, x), and wᵢ = vᵢ aᵢᵀ u.
    """
    size = queries.shape[-1] + 1
    is_shared = atoms.dim() == 3
    center = atoms.mean(1, keepdim=True) if is_shared else queries
    atoms = F.pad(atoms - (center if is_shared else center.unsqueeze(2)), [1, 0], value=1.0)
    if is_shared:
        moments = compute_moments(variances, compute_outer_products(atoms), size)
    else:
        moments = (atoms * variances.unsqueeze(3)).transpose(2, 3) @ atoms
    # The first entry is not quite 0, so that excluding every atom gives zero weights.
    diagonal = torch.arange(size, dtype=atoms.dtype, device=atoms.device).clamp(1e-12, 1.0)
    identity = torch.eye(size, dtype=atoms.dtype, device=atoms.device)
    duals = solve_positive_definite(moments + identity * diagonal, F.pad(queries - center, [1, 0], value=1.0))
    return variances * (duals @ atoms.transpose(1, 2) if is_shared else (atoms @ duals.unsqueeze(3)).squeeze(3))


def select_atoms(atoms: Tensor, indices: Tensor) -> Tensor:
    """Map (P, M, d) `atoms` and (P, B, K) `indices` to (P, B, K, d)."""
    offsets = atoms.shape[1] * torch.arange(atoms.shape[0], device=atoms.device)
    return F.embedding(indices + offsets[:, None, None], atoms.flatten(0, 1))


def solve_locality_weights(queries: Tensor, atoms: Tensor, distances: Tensor, locality: float, ridge: float) -> Tensor:
    """Return the weights w ∝ (G + τ·diag(d²) + ε·trace(G)·I)⁻¹ 1 of LcR, for squared `distances` d² to the atoms."""
    variances = torch.add(compute_ridge(distances, ridge), distances, alpha=locality).reciprocal_()
    return solve_affine_weights(queries, atoms, variances)


def solve_neighbor_weights(
    queries: Tensor, atoms: Tensor, distances: Tensor, neighbor_count: int, locality: float, ridge: float
) -> Tensor:
    """Like `solve_locality_weights` on each query's nearest shared `atoms`, by any squared `distances`, (P, B, M)."""
    nearest, indices = distances.topk(min(neighbor_count, atoms.shape[1]), largest=False, sorted=False)
    neighbors = select_atoms(atoms, indices)
    offsets = neighbors - queries.unsqueeze(2)
    variances = 1 / (locality * nearest + compute_ridge(offsets.square().flatten(2), ridge))
    return torch.zeros_like(distances).scatter(2, indices, solve_affine_weights(queries, neighbors, variances))
