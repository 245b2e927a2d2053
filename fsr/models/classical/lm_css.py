"""Linear models of coupled sparse support (Farrugia and Guillemot 2017)."""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from fsr.models.classical.patch_dictionary import PatchDictionary
from fsr.ops.resize import Size
from fsr.ops.solvers import RelativeRidge, compute_squared_distances, solve_locality_weights, solve_neighbor_weights
from fsr.ops.sparse import select_support


class LmCss(PatchDictionary):
    """Regresses a first estimate on all atoms, codes it over the high-resolution atoms, and regresses on that support.

    Orthogonal matching pursuit selects the support, in place of the paper's smoothed ℓ0.
    """

    def __init__(
        self,
        *,
        scale: int | None,
        image_size: Size,
        atom_count: PositiveInt = 360,
        patch_size: PositiveInt = 5,
        overlap: NonNegativeInt = 2,
        ridge: RelativeRidge = 1e-4,
        support_size: PositiveInt = 50,
    ) -> None:
        super().__init__(
            scale=scale, image_size=image_size, atom_count=atom_count, patch_size=patch_size, overlap=overlap
        )
        self.ridge, self.support_size = ridge, support_size

    def compute_weights(self, queries: Tensor, lr_atoms: Tensor, hr_atoms: Tensor) -> Tensor:
        distances = compute_squared_distances(queries, lr_atoms)
        weights = solve_locality_weights(queries, lr_atoms, distances, 0.0, self.ridge)
        centered = hr_atoms - hr_atoms.mean(1, keepdim=True)
        support_size = min(self.support_size, hr_atoms.shape[1])
        support = select_support(weights @ centered, F.normalize(centered, dim=2), support_size)
        ranks = torch.ones_like(distances).scatter(2, support, 0.0)  # The support becomes the set of neighbours.
        return solve_neighbor_weights(queries, lr_atoms, ranks, support_size, 0.0, self.ridge)
