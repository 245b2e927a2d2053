"""Locality-constrained position patches as a differentiable layer."""

import math
from collections.abc import Iterable
from typing import Annotated, ClassVar

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from fsr.models.base import ExampleBatch
from fsr.models.luma import LumaRestorer, collect_luma
from fsr.ops.color import compute_luma
from fsr.ops.patches import create_grid_pair, remove_mean
from fsr.ops.resize import Size
from fsr.ops.solvers import RelativeRidge, compute_ridge, compute_squared_distances, solve_affine_weights


class PositionPatch(LumaRestorer):
    """Solves LcR (Jiang et al. 2014) at every position. The atoms and each position's τ, `locality`, are parameters.

    With `is_residual`, input patches lose their mean and the high-resolution atoms are residuals over bicubic
    upsampling. Without it, the layer equals `model=lcr` until it is trained.
    """

    stores_training_faces: ClassVar[bool] = True
    learning_rate_factors: ClassVar[dict[str, float]] = {"lr_atoms": 0.1, "hr_atoms": 0.1, "log_locality": 3.0}
    atom_subjects: Tensor

    def __init__(
        self,
        *,
        scale: int | None,
        image_size: Size,
        atom_count: PositiveInt = 360,
        patch_size: Annotated[int, Field(ge=1, le=5)] = 3,  # A larger system needs a solver that ONNX lacks.
        overlap: NonNegativeInt = 1,
        locality: PositiveFloat = 0.04,
        ridge: RelativeRidge = 1e-6,
        is_residual: bool = True,
    ) -> None:
        super().__init__(scale=scale, image_size=image_size)
        self.atom_count, self.ridge, self.is_residual = atom_count, ridge, is_residual
        self.lr_grid, self.hr_grid = create_grid_pair(self.input_size, self.scale, patch_size, overlap)
        self.lr_atoms = nn.Parameter(torch.empty(0))  # (P, M, d)
        self.hr_atoms = nn.Parameter(torch.empty(0))  # (P, M, D)
        self.log_locality = nn.Parameter(torch.full((self.lr_grid.position_count, 1, 1), math.log(locality)))
        self.register_buffer("atom_subjects", torch.empty(0, dtype=torch.int64))

    def extract_queries(self, luma: Tensor) -> Tensor:
        patches = self.lr_grid(luma)
        return remove_mean(patches) if self.is_residual else patches

    def fit(self, batches: Iterable[ExampleBatch]) -> None:
        lr, hr, self.atom_subjects = collect_luma(batches, self.atom_count)
        self.lr_atoms.data = self.extract_queries(lr).contiguous()
        self.hr_atoms.data = self.hr_grid(hr - self.upsample(lr) if self.is_residual else hr).contiguous()

    def forward(self, lr: Tensor, excluded_subjects: Tensor | None = None) -> Tensor:
        """Atoms of the (B, S) `excluded_subjects` get zero weight."""
        luma = compute_luma(lr)
        queries = self.extract_queries(luma)
        distances = compute_squared_distances(queries, self.lr_atoms)
        variances = 1 / (self.log_locality.exp() * distances + compute_ridge(distances, self.ridge))
        if excluded_subjects is not None:
            variances = variances * (excluded_subjects.unsqueeze(2) != self.atom_subjects).all(1)
        patches = solve_affine_weights(queries, self.lr_atoms, variances) @ self.hr_atoms
        return self.upsample(lr if self.is_residual else lr - luma) + self.hr_grid.merge_patches(patches)

    def restore_for_training(self, lr: Tensor, subject_indices: Tensor) -> Tensor:
        return self(lr, subject_indices)

    def get_diagnostics(self, lr: Tensor) -> dict[str, Tensor]:
        return {"locality": self.log_locality.mean().exp()}
