"""Dictionary learning. Samples are (N, d), and atoms are the unit rows of an (M, d) matrix."""

from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from fsr.ops.sparse import solve_lasso, solve_matching_pursuit
from fsr.ops.subspace import compute_pca

Learner = Literal["lasso", "ksvd"]

LASSO_PENALTY = 0.15
LASSO_STEP_COUNT = 12
KSVD_SUPPORT_SIZE = 3


def sample_rows(row_count: int, sample_count: int) -> Tensor:
    """Return up to `sample_count` distinct indices. They do not depend on the global generator or the device."""
    return torch.randperm(row_count, generator=torch.Generator().manual_seed(0))[:sample_count]


def update_by_lasso(samples: Tensor, atoms: Tensor) -> Tensor:
    """One round of lasso coding, then block coordinate descent on the atoms (Mairal et al. 2009)."""
    codes = solve_lasso(samples, atoms, LASSO_PENALTY, LASSO_STEP_COUNT)
    gram, correlations, atoms = codes.T @ codes, codes.T @ samples, atoms.clone()
    for index, atom in enumerate(atoms):
        # The constant leaves an unused atom as it is.
        atom.copy_(F.normalize(correlations[index] - gram[index] @ atoms + (gram[index, index] + 1e-6) * atom, dim=0))
    return atoms


def update_by_ksvd(samples: Tensor, atoms: Tensor) -> Tensor:
    """One round of K-SVD (Aharon et al. 2006), with one power iteration for each SVD (Rubinstein et al. 2008)."""
    codes = solve_matching_pursuit(samples, atoms, KSVD_SUPPORT_SIZE)
    residuals, atoms = samples - codes @ atoms, atoms.clone()
    for atom, atom_codes in zip(atoms, codes.T.contiguous(), strict=True):
        rows = atom_codes.nonzero()[:, 0]
        errors = torch.addr(residuals[rows], atom_codes[rows], atom)
        atom.copy_(F.normalize(atom_codes[rows] @ errors + 1e-6 * atom, dim=0))
        residuals[rows] = torch.addr(errors, errors @ atom, atom, alpha=-1)
    return atoms


UPDATES: dict[Learner, Callable[[Tensor, Tensor], Tensor]] = {"lasso": update_by_lasso, "ksvd": update_by_ksvd}


def learn_dictionary(samples: Tensor, atom_count: int, learner: Learner, round_count: int = 8) -> Tensor:
    """Return `atom_count` atoms that code `samples`, of about unit length, sparsely."""
    noise = torch.randn(atom_count, samples.shape[1], generator=torch.Generator().manual_seed(0)).to(samples)
    indices = sample_rows(len(samples), atom_count)
    atoms = F.normalize(samples[indices[torch.arange(atom_count) % len(indices)]] + 0.01 * noise, dim=1)
    for _ in range(round_count):
        atoms = UPDATES[learner](samples, atoms)
    return atoms


def learn_coupled_atoms(features: Tensor, targets: Tensor, atom_count: int, learner: Learner) -> Tensor:
    """Learn one dictionary on unit `features` stacked with their `targets` (Yang et al. 2010). Return its feature part.

    The caller regresses the target part on the codes that its own inference gives.
    """
    targets = targets @ compute_pca(targets[: 4 * features.shape[1] + 512], features.shape[1]).basis.T
    samples = F.normalize(torch.cat([features, F.normalize(targets, dim=1)], 1), dim=1)
    return F.normalize(learn_dictionary(samples, atom_count, learner)[:, : features.shape[1]], dim=1)
