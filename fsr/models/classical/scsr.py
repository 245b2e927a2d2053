"""Super-resolution by sparse representation, in its form for faces (Yang et al. 2010)."""

from collections.abc import Iterable
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from fsr.models.base import ExampleBatch
from fsr.models.luma import LumaRestorer, collect_luma
from fsr.ops.dictionary import Learner, learn_coupled_atoms, sample_rows
from fsr.ops.downsampling import FittedDownsampling
from fsr.ops.nonnegative import factorize_nonnegative, solve_nonnegative_quadratic
from fsr.ops.patches import create_grid_pair
from fsr.ops.resize import Size
from fsr.ops.sparse import solve_lasso
from fsr.ops.subspace import compute_pca, solve_ridge_regression

PATCH_FACE_COUNT = 128
FIRST_DERIVATIVE, SECOND_DERIVATIVE = (0.0, -1.0, 0.0, 1.0, 0.0), (1.0, 0.0, -2.0, 0.0, 1.0)


class Scsr(LumaRestorer):
    """A face stage over a non-negative basis N, then lasso coding of its patches over a coupled dictionary.

    The face stage finds c ≥ 0 that minimizes ‖A N c − x‖² + η‖Γ N c‖², where η is `smoothness` and Γ the second
    derivatives, and back-projects N c. The patch stage adds what that estimate lacks on faces that N was not fitted to.
    """

    export_formats: ClassVar[tuple[str, ...]] = (".pt",)
    stores_training_faces: ClassVar[bool] = True  # The basis can span them.
    filters: Tensor  # (4, 1, 5, 5)
    face_basis: Tensor  # (K, 1, H, W)
    face_gram: Tensor  # (K, K)
    feature_basis: Tensor  # (4·D, F)
    feature_atoms: Tensor  # (M, F)
    residual_atoms: Tensor  # (M, D)

    def __init__(
        self,
        *,
        scale: int | None,
        image_size: Size,
        face_count: PositiveInt = 720,
        component_count: PositiveInt = 64,
        smoothness: NonNegativeFloat = 0.01,
        atom_count: PositiveInt = 512,
        patch_size: PositiveInt = 2,
        overlap: NonNegativeInt = 1,
        feature_count: PositiveInt = 32,
        penalty: PositiveFloat = 0.2,
        step_count: PositiveInt = 25,
        learner: Learner = "lasso",
        sample_count: PositiveInt = 20_000,
    ) -> None:
        super().__init__(scale=scale, image_size=image_size)
        self.face_count, self.component_count, self.smoothness = face_count, component_count, smoothness
        self.atom_count, self.feature_count, self.sample_count = atom_count, feature_count, sample_count
        self.penalty, self.step_count, self.learner = penalty, step_count, learner
        self.hr_grid = create_grid_pair(self.input_size, self.scale, patch_size, overlap)[1]
        self.downsample = FittedDownsampling(image_size, self.input_size)
        horizontal = F.pad(torch.tensor([FIRST_DERIVATIVE, SECOND_DERIVATIVE])[:, None, None], [0, 0, 2, 2])
        self.register_buffer("filters", torch.stack([horizontal, horizontal.mT], 1).flatten(0, 1), persistent=False)
        for name in ("face_basis", "face_gram", "feature_basis", "feature_atoms", "residual_atoms"):
            self.register_buffer(name, torch.empty(0))

    def compute_derivatives(self, faces: Tensor) -> Tensor:
        """Map (B, 1, H, W) to (B, 4, H, W): the first derivatives, then the second."""
        return F.conv2d(F.pad(faces, [2, 2, 2, 2], "replicate"), self.filters)

    def extract_features(self, faces: Tensor) -> Tensor:
        """Map (B, 1, H, W) to (P·B, 4·D)."""
        patches = self.hr_grid(self.compute_derivatives(faces).flatten(0, 1).unsqueeze(1))
        return patches.reshape(-1, 4 * self.hr_grid.pixel_count)

    def estimate_faces(self, luma: Tensor) -> Tensor:
        correlations = luma.flatten(1) @ self.downsample(self.face_basis).flatten(1).T
        coefficients = solve_nonnegative_quadratic(self.face_gram, correlations, 100)
        faces = (coefficients @ self.face_basis.flatten(1)).unflatten(1, self.face_basis.shape[1:])
        return self.downsample.back_project(faces, luma, 20)

    def compute_codes(self, features: Tensor) -> Tensor:
        """Code (N, F) `features` at unit length, and scale the codes back."""
        lengths = features.square().sum(1, keepdim=True).sqrt() + 1e-6
        return lengths * solve_lasso(features / lengths, self.feature_atoms, self.penalty, self.step_count)

    def fit_face_stage(self, hr: Tensor) -> None:
        self.face_basis = factorize_nonnegative(hr.flatten(1), self.component_count)[1].unflatten(1, hr.shape[1:])
        downsampled = self.downsample(self.face_basis).flatten(1)
        curvatures = self.compute_derivatives(self.face_basis)[:, 2:].flatten(1)
        self.face_gram = downsampled @ downsampled.T + self.smoothness * curvatures @ curvatures.T

    def fit(self, batches: Iterable[ExampleBatch]) -> None:
        lr, hr, _ = collect_luma(batches, self.face_count)
        self.downsample.fit(lr, hr)
        patch_face_count = min(PATCH_FACE_COUNT, len(hr) // 3 + 1)
        self.fit_face_stage(hr[min(patch_face_count, len(hr) - 1) :])
        estimates = self.estimate_faces(lr[:patch_face_count])
        rows = sample_rows(patch_face_count * self.hr_grid.position_count, self.sample_count)
        features = self.extract_features(estimates)[rows]
        residuals = self.hr_grid(hr[:patch_face_count] - estimates).flatten(0, 1)[rows]
        self.feature_basis = compute_pca(features[:2048], self.feature_count).basis.T.contiguous()
        features = features @ self.feature_basis
        self.feature_atoms = learn_coupled_atoms(F.normalize(features, dim=1), residuals, self.atom_count, self.learner)
        self.residual_atoms = solve_ridge_regression(self.compute_codes(features), residuals, 0.3)

    def restore_luma(self, luma: Tensor) -> Tensor:
        faces = []
        for estimates in self.estimate_faces(luma).split(8):
            codes = self.compute_codes(self.extract_features(estimates) @ self.feature_basis)
            residuals = (codes @ self.residual_atoms).unflatten(0, (self.hr_grid.position_count, -1))
            faces.append(estimates + self.hr_grid.merge_patches(residuals))
        return torch.cat(faces)
