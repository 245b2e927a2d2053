"""Position patches weighted by constrained least squares."""

from collections.abc import Iterable

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from fsr.models.base import ExampleBatch
from fsr.models.classical.patch_dictionary import PatchDictionary
from fsr.models.luma import collect_luma
from fsr.ops.resize import Size
from fsr.ops.solvers import RelativeRidge, compute_squared_distances, solve_locality_weights, solve_neighbor_weights
from fsr.ops.transforms import build_dct_basis


class Lcr(PatchDictionary):
    """Locality-constrained representation (Jiang et al. 2014): min ‖x − L w‖² + τ Σ (‖x − lᵢ‖ wᵢ)² with Σ wᵢ = 1.

    τ is `locality`. With τ = 0 this is Ma et al. 2010, and with `neighbor_count` too, Chang et al. 2004.
    """

    def __init__(
        self,
        *,
        scale: int | None,
        image_size: Size,
        atom_count: PositiveInt = 360,
        patch_size: PositiveInt = 3,
        overlap: NonNegativeInt = 1,
        locality: NonNegativeFloat = 0.04,
        ridge: RelativeRidge = 1e-6,
        neighbor_count: PositiveInt | None = None,
    ) -> None:
        super().__init__(
            scale=scale, image_size=image_size, atom_count=atom_count, patch_size=patch_size, overlap=overlap
        )
        self.locality, self.ridge, self.neighbor_count = locality, ridge, neighbor_count or atom_count

    def compute_weights(self, queries: Tensor, lr_atoms: Tensor, hr_atoms: Tensor) -> Tensor:
        distances = compute_squared_distances(queries, lr_atoms)
        if self.neighbor_count >= lr_atoms.shape[1]:
            return solve_locality_weights(queries, lr_atoms, distances, self.locality, self.ridge)
        return solve_neighbor_weights(queries, lr_atoms, distances, self.neighbor_count, self.locality, self.ridge)


class IterativeNeighborEmbedding(PatchDictionary):
    """LINE (Jiang et al. 2014), one layer: neighbours and distances come from the current high-resolution estimate."""

    def __init__(
        self,
        *,
        scale: int | None,
        image_size: Size,
        atom_count: PositiveInt = 360,
        patch_size: PositiveInt = 3,
        overlap: NonNegativeInt = 1,
        locality: NonNegativeFloat = 5e-4,
        ridge: RelativeRidge = 1e-6,
        neighbor_count: PositiveInt = 75,
        step_count: PositiveInt = 5,
    ) -> None:
        super().__init__(
            scale=scale, image_size=image_size, atom_count=atom_count, patch_size=patch_size, overlap=overlap
        )
        self.locality, self.ridge, self.neighbor_count, self.step_count = locality, ridge, neighbor_count, step_count

    def compute_weights(self, queries: Tensor, lr_atoms: Tensor, hr_atoms: Tensor) -> Tensor:
        patches, estimates = queries[:, :, : lr_atoms.shape[2]], queries[:, :, lr_atoms.shape[2] :]
        weights = queries[:, :, :0]
        for step in range(self.step_count):
            distances = compute_squared_distances(weights @ hr_atoms if step else estimates, hr_atoms)
            weights = solve_neighbor_weights(
                patches, lr_atoms, distances, self.neighbor_count, self.locality, self.ridge
            )
        return weights

    def restore_luma(self, luma: Tensor) -> Tensor:
        queries = torch.cat([self.lr_grid(luma), self.hr_grid(self.upsample(luma))], 2)
        return self.hr_grid.merge_patches(self.restore_patches(queries))


class DctEmbedding(Lcr):
    """Neighbour embedding of each block's lowest AC terms (Zhang and Cham 2011). The DC term is interpolated."""

    ac_basis: Tensor  # (K, D)

    def __init__(
        self,
        *,
        scale: int | None,
        image_size: Size,
        atom_count: PositiveInt = 360,
        patch_size: PositiveInt = 2,
        overlap: NonNegativeInt = 1,
        ridge: RelativeRidge = 1e-3,
        neighbor_count: PositiveInt = 75,
        term_count: PositiveInt = 15,
    ) -> None:
        super().__init__(
            scale=scale,
            image_size=image_size,
            atom_count=atom_count,
            patch_size=patch_size,
            overlap=overlap,
            locality=0.0,
            ridge=ridge,
            neighbor_count=neighbor_count,
        )
        basis = build_dct_basis((self.scale * patch_size, self.scale * patch_size), term_count + 1)
        self.register_buffer("ac_basis", basis[1:], persistent=False)

    def compute_ac_terms(self, images: Tensor) -> Tensor:
        return self.hr_grid(images) @ self.ac_basis.T

    def fit(self, batches: Iterable[ExampleBatch]) -> None:
        lr, hr, _ = collect_luma(batches, self.atom_count)
        self.lr_atoms, self.hr_atoms = self.compute_ac_terms(self.upsample(lr)), self.compute_ac_terms(hr)

    def restore_luma(self, luma: Tensor) -> Tensor:
        upsampled = self.upsample(luma)
        terms = self.compute_ac_terms(upsampled)
        return upsampled + self.hr_grid.merge_patches((self.restore_patches(terms) - terms) @ self.ac_basis)
