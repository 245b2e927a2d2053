"""The linear part of a degradation, estimated from pairs of images, and back-projection onto it."""

import torch
from torch import Tensor

from fsr.ops.resize import Resize, Size
from fsr.ops.subspace import solve_ridge_regression

ROUND_COUNT = 20
RELATIVE_RIDGE = 1e-4


def refine_matrix(matrix: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    """Correct the (m, n) `matrix` so that it maps the rows of (..., n) `sources` to (..., m) `targets`."""
    sources, targets = sources.flatten(0, -2), targets.flatten(0, -2)
    return matrix + solve_ridge_regression(sources, targets - sources @ matrix.T, RELATIVE_RIDGE).T


class FittedDownsampling(Resize):
    """A separable operator A that starts as bicubic downsampling. Its matrices are saved with the model."""

    def __init__(self, image_size: Size, input_size: Size) -> None:
        super().__init__(image_size, input_size)
        self.upsample = Resize(input_size, image_size)
        self.register_buffer("row_matrix", self.row_matrix)
        self.register_buffer("column_matrix", self.column_matrix)

    def fit(self, lr: Tensor, hr: Tensor) -> None:
        """Make A map `hr` to `lr`, by alternating least squares. A random blur gives its average."""
        for _ in range(ROUND_COUNT):
            self.row_matrix = refine_matrix(self.row_matrix, (hr @ self.column_matrix.T).mT, lr.mT)
            self.column_matrix = refine_matrix(self.column_matrix, self.row_matrix @ hr, lr)

    def back_project(self, sr: Tensor, lr: Tensor, step_count: int) -> Tensor:
        """Repeat y ← y + U(x − A y) (Irani and Peleg 1991). By linearity the steps run at the low resolution."""
        rows = self.row_matrix @ self.upsample.row_matrix
        columns = (self.column_matrix @ self.upsample.column_matrix).T
        first_error = lr - self.forward(sr)
        correction = torch.zeros_like(first_error)
        for _ in range(step_count):
            correction = correction + first_error - rows @ (correction @ columns)
        return sr + self.upsample(correction)
