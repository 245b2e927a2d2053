"""Position patches with a heavy-tailed prior on the weights."""

from collections.abc import Iterable
from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from fsr.models.base import ExampleBatch
from fsr.models.classical.patch_dictionary import PatchDictionary
from fsr.ops.resize import Size
from fsr.ops.solvers import compute_ridge, compute_squared_distances, solve_affine_weights
from fsr.ops.sparse import solve_elastic_net

MIN_EXPONENT, MAX_EXPONENT = 1.0, 2.0  # The penalty is convex in this range.
EXPONENT_FACE_COUNT = 16


def compute_initial_variances(distances: Tensor, locality: float = 0.04) -> Tensor:
    """Return the variances that give LcR's weights."""
    return 1 / (locality * distances + compute_ridge(distances))


class SparsePositionPatch(PatchDictionary):
    """ℓ1-regularized weights (Jung et al. 2011): min ½‖x − L w‖² + `penalty`·‖w‖₁ + ½·`ridge`·‖w‖²."""

    def __init__(
        self,
        *,
        scale: int | None,
        image_size: Size,
        atom_count: PositiveInt = 360,
        patch_size: PositiveInt = 3,
        overlap: NonNegativeInt = 1,
        penalty: PositiveFloat = 1e-4,
        ridge: Annotated[float, Field(ge=1e-4)] = 1e-3,
        step_count: PositiveInt = 10,
    ) -> None:
        super().__init__(
            scale=scale, image_size=image_size, atom_count=atom_count, patch_size=patch_size, overlap=overlap
        )
        self.penalty, self.ridge, self.step_count = penalty, ridge, step_count

    def compute_weights(self, queries: Tensor, lr_atoms: Tensor, hr_atoms: Tensor) -> Tensor:
        return solve_elastic_net(queries, lr_atoms, self.penalty, self.ridge, self.step_count)


class CauchyPositionPatch(PatchDictionary):
    """min ‖x − L w‖² + λ Σ log(1 + wᵢ²/γ²) with Σ wᵢ = 1, by reweighted ridge steps. λ is `penalty`, γ `dispersion`.

    The problem is not convex. The steps start from the LcR weights, and so reach a minimum that favours near atoms.
    """

    def __init__(
        self,
        *,
        scale: int | None,
        image_size: Size,
        atom_count: PositiveInt = 360,
        patch_size: PositiveInt = 3,
        overlap: NonNegativeInt = 1,
        penalty: PositiveFloat = 2e-6,
        dispersion: PositiveFloat = 0.01,
        step_count: PositiveInt = 10,
    ) -> None:
        super().__init__(
            scale=scale, image_size=image_size, atom_count=atom_count, patch_size=patch_size, overlap=overlap
        )
        self.penalty, self.dispersion, self.step_count = penalty, dispersion, step_count

    def compute_weights(self, queries: Tensor, lr_atoms: Tensor, hr_atoms: Tensor) -> Tensor:
        distances = compute_squared_distances(queries, lr_atoms)
        ridge = compute_ridge(distances)
        weights = solve_affine_weights(queries, lr_atoms, compute_initial_variances(distances))
        for _ in range(self.step_count):
            diagonal = self.penalty / (weights.square() + self.dispersion**2)
            weights = solve_affine_weights(queries, lr_atoms, 1 / (diagonal + ridge))
        return weights


def estimate_exponent(values: Tensor) -> Tensor:
    """Return the shape q of a generalized Gaussian with the ratio E[|v|]² / E[v²] of `values`, within [1, 2]."""
    exponents = torch.linspace(MIN_EXPONENT, MAX_EXPONENT, 101, device=values.device)
    ratios = (2 * (2 / exponents).lgamma() - (1 / exponents).lgamma() - (3 / exponents).lgamma()).exp()
    return exponents[(ratios - values.abs().mean().square() / (values.square().mean() + 1e-30)).abs().argmin()]


class Wasr(PatchDictionary):
    """Weighted adaptive sparse regularization (Wang et al. 2014): min ‖x − L w‖² + λ Σ |dᵢ wᵢ|^q with Σ wᵢ = 1.

    λ is `penalty`, and dᵢ is ‖x − lᵢ‖. Reweighted ridge steps solve it, with |t| smoothed to √(t² + `smoothing`²).
    With no `exponent`, `fit` estimates q from the leave-one-out LcR weights of training faces.
    """

    exponent: Tensor

    def __init__(
        self,
        *,
        scale: int | None,
        image_size: Size,
        atom_count: PositiveInt = 360,
        patch_size: PositiveInt = 3,
        overlap: NonNegativeInt = 1,
        penalty: PositiveFloat = 5e-4,
        exponent: Annotated[float, Field(ge=MIN_EXPONENT, le=MAX_EXPONENT)] | None = None,
        smoothing: PositiveFloat = 3e-3,
        step_count: PositiveInt = 10,
    ) -> None:
        super().__init__(
            scale=scale, image_size=image_size, atom_count=atom_count, patch_size=patch_size, overlap=overlap
        )
        self.penalty, self.smoothing, self.step_count = penalty, smoothing, step_count
        self.is_adaptive = exponent is None
        self.register_buffer("exponent", torch.tensor(exponent or MAX_EXPONENT))

    def fit(self, batches: Iterable[ExampleBatch]) -> None:
        super().fit(batches)
        if self.is_adaptive:
            values = []
            for atoms in self.lr_atoms.split(1):
                queries = atoms[:, :EXPONENT_FACE_COUNT]
                distances = compute_squared_distances(queries, atoms)
                variances = compute_initial_variances(distances)
                variances.diagonal(dim1=1, dim2=2).zero_()
                weighted = distances.sqrt() * solve_affine_weights(queries, atoms, variances)
                values.append(torch.nn.functional.normalize(weighted, dim=2))
            self.exponent = estimate_exponent(torch.cat(values))

    def compute_weights(self, queries: Tensor, lr_atoms: Tensor, hr_atoms: Tensor) -> Tensor:
        distances = compute_squared_distances(queries, lr_atoms)
        ridge, exponent = compute_ridge(distances), self.exponent
        weights = solve_affine_weights(queries, lr_atoms, compute_initial_variances(distances))
        for _ in range(self.step_count):
            squares = distances * weights.square() + self.smoothing**2
            diagonal = (self.penalty * exponent / 2) * distances * (squares.log() * (exponent / 2 - 1)).exp()
            weights = solve_affine_weights(queries, lr_atoms, 1 / (diagonal + ridge))
        return weights
