"""Sparse coding over a coupled dictionary as a differentiable layer."""

from collections.abc import Iterable
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from fsr.models.base import ExampleBatch
from fsr.models.luma import LumaRestorer, collect_luma, disable_autocast
from fsr.ops.color import compute_luma
from fsr.ops.dictionary import Learner, learn_coupled_atoms, sample_rows
from fsr.ops.patches import create_grid_pair, remove_mean
from fsr.ops.resize import Size
from fsr.ops.sparse import compute_lipschitz_constant, shrink_values
from fsr.ops.subspace import compute_pca, solve_ridge_regression

FIT_FACE_COUNT = 256


class SparseCoding(LumaRestorer):
    """Unrolled shrinkage steps, z ← soft(W v + S z, θ), as in LISTA (Gregor and LeCun 2010) and SCN (Wang et al. 2015).

    v is a whitened input patch with `context` pixels around it, at unit length. The decoder maps z to the patch's
    residual over bicubic upsampling. `fit` learns a dictionary D and sets W = D/L, S = I − D Dᵀ/L and θ = `penalty`/L,
    so the untrained layer runs ISTA on the lasso.
    """

    learning_rate_factors: ClassVar[dict[str, float]] = {"encoder": 0.3, "recurrence": 0.3, "decoder": 0.3}

    def __init__(
        self,
        *,
        scale: int | None,
        image_size: Size,
        atom_count: PositiveInt = 256,
        step_count: PositiveInt = 5,
        penalty: PositiveFloat = 0.15,
        patch_size: PositiveInt = 3,
        context: NonNegativeInt = 1,
        learner: Learner = "ksvd",
        sample_count: PositiveInt = 20_000,
    ) -> None:
        super().__init__(scale=scale, image_size=image_size)
        self.step_count, self.penalty, self.learner, self.sample_count = step_count, penalty, learner, sample_count
        self.context, self.window_size = context, patch_size + 2 * context
        self.hr_grid = create_grid_pair(self.input_size, self.scale, patch_size, patch_size - 1)[1]
        self.register_buffer("whitening", torch.eye(self.window_size**2))
        self.encoder = nn.Linear(self.window_size**2, atom_count, bias=False)
        self.recurrence = nn.Linear(atom_count, atom_count, bias=False)
        self.log_thresholds = nn.Parameter(torch.zeros(atom_count))
        self.decoder = nn.Linear(atom_count, self.hr_grid.pixel_count, bias=False)

    def extract_windows(self, luma: Tensor) -> Tensor:
        """Return the mean-free window around each patch, (P, B, window_size²)."""
        padded = F.pad(luma, [self.context] * 4, "replicate")
        return remove_mean(F.unfold(padded, self.window_size).permute(2, 0, 1))

    def compute_features(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features at unit length, and their lengths. The constant keeps flat patches differentiable."""
        features = windows @ self.whitening
        lengths = (features.square().sum(-1, keepdim=True) + 1e-5).sqrt()
        return features / lengths, lengths

    def compute_codes(self, features: Tensor) -> Tensor:
        drive, thresholds = self.encoder(features), self.log_thresholds.exp()
        codes = shrink_values(drive, thresholds)
        for _ in range(self.step_count - 1):
            codes = shrink_values(drive + self.recurrence(codes), thresholds)
        return codes

    def restore_luma(self, luma: Tensor) -> Tensor:
        features, lengths = self.compute_features(self.extract_windows(luma))
        return self.upsample(luma) + self.hr_grid.merge_patches(self.decoder(self.compute_codes(features) * lengths))

    @torch.no_grad()
    def fit(self, batches: Iterable[ExampleBatch]) -> None:
        lr, hr, _ = collect_luma(batches, FIT_FACE_COUNT)
        rows = sample_rows(len(lr) * self.hr_grid.position_count, self.sample_count)
        windows = self.extract_windows(lr).flatten(0, 1)[rows]
        residuals = self.hr_grid(hr - self.upsample(lr)).flatten(0, 1)[rows]
        # Half whitening: without it a few ISTA steps recover only the low frequencies, which bicubic already has.
        _, basis, variances = compute_pca(windows)
        self.whitening = basis.T * ((variances + 1e-8) / (variances.mean() + 1e-8)) ** -0.25 @ basis
        features, lengths = self.compute_features(windows)
        atoms = learn_coupled_atoms(features, residuals, self.encoder.out_features, self.learner)
        step_size = 1 / compute_lipschitz_constant(atoms).clamp(min=1)
        self.encoder.weight.copy_(step_size * atoms)
        self.recurrence.weight.copy_(torch.eye(len(atoms), device=atoms.device) - step_size * atoms @ atoms.T)
        self.log_thresholds.copy_((self.penalty * step_size).log())
        self.decoder.weight.copy_(solve_ridge_regression(self.compute_codes(features) * lengths, residuals, 0.03).T)

    def get_diagnostics(self, lr: Tensor) -> dict[str, Tensor]:
        with disable_autocast(lr.device):
            codes = self.compute_codes(self.compute_features(self.extract_windows(compute_luma(lr)))[0])
        return {"zero_code_share": (codes == 0).float().mean()}
