"""The two-step method: a global face model, then a patch Markov network (Liu et al. 2001, 2007)."""

from collections.abc import Iterable
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from fsr.models.base import ExampleBatch
from fsr.models.luma import LumaRestorer, collect_luma
from fsr.ops.downsampling import FittedDownsampling
from fsr.ops.patches import create_grid_pair, remove_mean
from fsr.ops.resize import Size
from fsr.ops.solvers import compute_squared_distances, select_atoms
from fsr.ops.subspace import compute_pca


class GlobalLocal(LumaRestorer):
    """The global face is the MAP estimate in an eigenface basis P: c = (PᵀAᵀA P + λΛ⁻¹)⁻¹ PᵀAᵀ(x − Aμ).

    λ is `noise_variance`. Each position then takes the residual of one training face, whose global patch resembles the
    estimate's and which agrees with the overlapping patches, by `sweep_count` parallel sweeps of greedy updates.
    """

    export_formats: ClassVar[tuple[str, ...]] = (".pt",)
    stores_training_faces: ClassVar[bool] = True
    mean_face: Tensor  # (1, 1, H, W)
    eigenfaces: Tensor  # (K, H·W)
    projection: Tensor  # (K, h·w)
    global_atoms: Tensor  # (P, M, D)
    residual_atoms: Tensor  # (P, M, D)

    def __init__(
        self,
        *,
        scale: int | None,
        image_size: Size,
        face_count: PositiveInt = 2000,
        component_count: PositiveInt = 250,
        noise_variance: PositiveFloat = 1e-4,
        atom_count: PositiveInt = 360,
        patch_size: PositiveInt = 2,
        overlap: NonNegativeInt = 1,
        overlap_weight: NonNegativeFloat = 0.1,
        sweep_count: NonNegativeInt = 3,
    ) -> None:
        super().__init__(scale=scale, image_size=image_size)
        self.face_count, self.component_count, self.noise_variance = face_count, component_count, noise_variance
        self.atom_count, self.overlap_weight, self.sweep_count = atom_count, overlap_weight, sweep_count
        self.hr_grid = create_grid_pair(self.input_size, self.scale, patch_size, overlap)[1]
        self.downsample = FittedDownsampling(image_size, self.input_size)
        for name in ("mean_face", "eigenfaces", "projection", "global_atoms", "residual_atoms"):
            self.register_buffer(name, torch.empty(0))

    def estimate_global_faces(self, luma: Tensor) -> Tensor:
        coefficients = (luma - self.downsample(self.mean_face)).flatten(1) @ self.projection.T
        return self.mean_face + (coefficients @ self.eigenfaces).unflatten(1, self.mean_face.shape[1:])

    def fit(self, batches: Iterable[ExampleBatch]) -> None:
        lr, hr, _ = collect_luma(batches, self.face_count)
        self.downsample.fit(lr, hr)
        mean, self.eigenfaces, variances = compute_pca(hr.flatten(1), self.component_count)
        self.mean_face = mean.view_as(hr[:1])
        downsampled = self.downsample(self.eigenfaces.unflatten(1, hr.shape[1:])).flatten(1)
        prior = torch.diag(self.noise_variance / (variances + 1e-12))
        self.projection = torch.linalg.solve(downsampled @ downsampled.T + prior, downsampled).contiguous()
        global_faces = self.estimate_global_faces(lr[: self.atom_count])
        self.global_atoms = remove_mean(self.hr_grid(global_faces)).contiguous()
        self.residual_atoms = self.hr_grid(hr[: self.atom_count] - global_faces).contiguous()

    def select_residuals(self, costs: Tensor) -> Tensor:
        return select_atoms(self.residual_atoms, costs.argmin(2, keepdim=True)).squeeze(2)

    def restore_luma(self, luma: Tensor) -> Tensor:
        coverage = self.hr_grid(self.hr_grid.coverage[None])  # (P, 1, D)
        energies = (coverage - 1) @ self.residual_atoms.square().transpose(1, 2)
        faces = []
        for global_faces in self.estimate_global_faces(luma).split(32):
            costs = compute_squared_distances(remove_mean(self.hr_grid(global_faces)), self.global_atoms)
            residuals = self.select_residuals(costs)
            for _ in range(self.sweep_count):
                # Σ ‖r − rₙ‖² over the overlapping patches rₙ, without the terms that do not depend on r.
                neighbor_sums = coverage * self.hr_grid(self.hr_grid.merge_patches(residuals)) - residuals
                disagreements = energies - 2 * neighbor_sums @ self.residual_atoms.transpose(1, 2)
                residuals = self.select_residuals(costs + self.overlap_weight * disagreements)
            faces.append(global_faces + self.hr_grid.merge_patches(residuals))
        return torch.cat(faces)
