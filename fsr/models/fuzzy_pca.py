"""Fuzzy PCA: finds the occluded part of a face by its eigenface residual, and fills it from the eigenfaces."""

from collections.abc import Iterable
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from fsr.errors import InputError
from fsr.io.torchscript import export_method
from fsr.models.base import ExampleBatch
from fsr.models.luma import Float32Restorer
from fsr.ops.color import compute_luma
from fsr.ops.resize import Resize, Size
from fsr.ops.subspace import compute_pca
from fsr.registry import Fraction

GRID_LENGTH = 32  # Occlusion is estimated on a grid with this many cells along the longer side.
HELD_OUT_PERIOD = 5  # Every fifth subject calibrates the errors, and is not in the eigenfaces.
MIN_FACE_COUNT = 4
DETAIL_SHARES = (0.18, 0.07)  # Of a clean cell's squared error, for luma and chroma. Each colour axis has 0.25.


def build_smoothing_matrix(length: int, sigma: float) -> Tensor:
    positions = torch.arange(length)
    weights = (-0.5 * ((positions[:, None] - positions) / sigma) ** 2).exp()
    return weights / weights.sum(1, keepdim=True)


class FuzzyPca(Float32Restorer):
    """Each round fits the eigenfaces to the visible cells, and lowers the visibility of cells with a large error.

    A cell's error combines its colour residual, whitened by that of clean faces there, with its excess of fine detail.
    Visibility falls from 1 at the `error_quantile` of clean faces' errors to 0 at `ramp_ratio` times that.
    Above scale 1, the input is first upsampled by bicubic interpolation.
    """

    mean: Tensor  # (3 cells,)
    basis: Tensor  # (K, 3 cells): eigenfaces times their standard deviations.
    fill_mean: Tensor  # Both again at twice the grid's resolution.
    fill_basis: Tensor
    whitening: Tensor  # (3, 3, rows, columns)
    detail_weights: Tensor  # (2, rows, columns)
    error_threshold: Tensor
    row_smoothing: Tensor
    column_smoothing: Tensor

    def __init__(
        self,
        *,
        scale: int,
        image_size: Size,
        component_count: PositiveInt = 100,
        face_count: Annotated[int, Field(ge=MIN_FACE_COUNT, le=10_000)] = 2000,
        round_count: Annotated[int, Field(ge=1, le=20)] = 8,
        noise_variance: PositiveFloat = 0.3,
        smoothing_sigma: PositiveFloat = 0.8,
        error_quantile: Fraction = 0.97,
        ramp_ratio: Annotated[float, Field(gt=1)] = 1.35,
    ) -> None:
        super().__init__(scale=scale, image_size=image_size)
        self.component_count, self.face_count, self.round_count = component_count, face_count, round_count
        self.noise_variance, self.error_quantile = noise_variance, error_quantile
        self.ramp_ratio = ramp_ratio
        cell_size = max(2, max(image_size) / GRID_LENGTH)
        rows, columns = (max(1, round(length / cell_size)) for length in image_size)
        self.grid_size, self.fill_size = (rows, columns), (2 * rows, 2 * columns)
        self.upsample = Resize(self.input_size, image_size) if scale > 1 else torch.nn.Identity()
        self.average_cells = Resize(image_size, self.grid_size, "box")
        self.upsample_mask = Resize(self.grid_size, image_size, "bilinear")
        self.upsample_fill = Resize(self.fill_size, image_size)
        self.register_buffer("row_smoothing", build_smoothing_matrix(rows, smoothing_sigma), persistent=False)
        self.register_buffer("column_smoothing", build_smoothing_matrix(columns, smoothing_sigma), persistent=False)
        for name in ("mean", "basis", "fill_mean", "fill_basis", "whitening", "detail_weights"):
            self.register_buffer(name, torch.empty(0))
        self.register_buffer("error_threshold", torch.ones(()))

    def describe_cells(self, faces: Tensor) -> tuple[Tensor, Tensor]:
        """Return each cell's mean colour, (B, 3, rows, columns), and its luma and chroma detail, (B, 2, ...)."""
        colors, luma = self.average_cells(faces), compute_luma(faces)
        # The second difference along both axes responds to texture, and little to a face's smooth edges.
        padded = F.pad(luma, [1, 1, 1, 1], "replicate")
        vertical = padded[:, :, 2:] + padded[:, :, :-2] - 2 * padded[:, :, 1:-1]
        texture = vertical[:, :, :, 2:] + vertical[:, :, :, :-2] - 2 * vertical[:, :, :, 1:-1]
        chroma_square = self.average_cells((faces - luma).square().mean(1, keepdim=True))
        chroma_variance = chroma_square - (colors - compute_luma(colors)).square().mean(1, keepdim=True)
        return colors, torch.cat([self.average_cells(texture.abs()).square(), chroma_variance.clamp(min=0)], 1)

    def refine_coefficients(self, coefficients: Tensor, centered: Tensor, visibility: Tensor) -> Tensor:
        """Take three conjugate-gradient steps on (P diag(v) Pᵀ + σ² I) c = P diag(v) (x − μ), with P = `basis`.

        Unlike a direct solve, this needs no K×K matrix for each face, and exports to ONNX.
        """
        weights = visibility.expand(-1, 3, -1, -1).flatten(1)
        diagonal = self.basis.square().sum(1) + self.noise_variance  # The exact matrix of a fully visible face.
        residual = (weights * (centered - coefficients @ self.basis)) @ self.basis.t()
        residual = residual - self.noise_variance * coefficients
        direction, previous_energy = torch.zeros_like(residual), torch.ones_like(residual[:, :1])
        for _ in range(3):
            preconditioned = residual / diagonal
            energy = (residual * preconditioned).sum(1, keepdim=True)
            direction = preconditioned + energy / previous_energy.clamp(min=1e-12) * direction
            product = (weights * (direction @ self.basis)) @ self.basis.t() + self.noise_variance * direction
            step = energy / (direction * product).sum(1, keepdim=True).clamp(min=1e-12)
            coefficients, residual, previous_energy = coefficients + step * direction, residual - step * product, energy
        return coefficients

    def compute_errors(self, residuals: Tensor, details: Tensor) -> Tensor:
        """Return (B, 1, rows, columns) smoothed errors, which are about 1 on clean faces."""
        whitened = (self.whitening * residuals.unsqueeze(1)).sum(2)
        energy = 0.25 * whitened.square().sum(1, keepdim=True) + (details * self.detail_weights).sum(1, keepdim=True)
        # The limit keeps a vivid occluder from spreading over its visible neighbours.
        return self.row_smoothing @ energy.sqrt().clamp(max=4.0) @ self.column_smoothing.t()

    def analyze_faces(self, faces: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (B, K) eigenface coefficients and the (B, 1, H, W) mask."""
        colors, details = self.describe_cells(faces)
        centered = colors.flatten(1) - self.mean
        coefficients = centered.new_zeros(centered.shape[0], self.basis.shape[0])
        visibility, mean_errors = torch.ones_like(colors[:, :1]), torch.zeros_like(colors[:, :1])
        for round_index in range(self.round_count):
            coefficients = self.refine_coefficients(coefficients, centered, visibility)
            errors = self.compute_errors((centered - coefficients @ self.basis).view_as(colors), details)
            mean_errors = errors if round_index == 0 else (mean_errors + errors) / 2
            # The first fits absorb part of the occluder, so the early rounds trust only the best-fitting cells.
            threshold = self.error_threshold * min(1.0, 0.5 + round_index / max(1, self.round_count - 1))
            visibility = ((self.ramp_ratio - mean_errors / threshold) / (self.ramp_ratio - 1)).clamp(0, 1)
        return self.refine_coefficients(coefficients, centered, visibility), self.upsample_mask(1 - visibility)

    @export_method
    def estimate_mask(self, lr: Tensor) -> Tensor:
        """Return (B, 1, H, W) in [0, 1]: the degree to which each pixel is occluded."""
        return self.analyze_faces(self.upsample(lr))[1].clamp(0, 1)

    def forward(self, lr: Tensor) -> Tensor:
        faces = self.upsample(lr)
        coefficients, mask = self.analyze_faces(faces)
        fill = (self.fill_mean + coefficients @ self.fill_basis).view(-1, 3, self.fill_size[0], self.fill_size[1])
        return faces + mask * (self.upsample_fill(fill) - faces)

    def get_diagnostics(self, lr: Tensor) -> dict[str, Tensor]:
        return {"occluded_share": self.estimate_mask(lr).mean()}

    def collect_faces(self, batches: Iterable[ExampleBatch]) -> list[Tensor]:
        """Return the cell colours, cell details, fill targets and subjects of `face_count` clean faces."""
        downsample, resize_target = Resize(self.image_size, self.input_size), Resize(self.image_size, self.fill_size)
        parts, face_count = [], 0
        for _, hr, subject_indices in batches:
            cells = self.describe_cells(self.upsample(downsample.to(hr.device)(hr)))
            parts.append((*cells, resize_target.to(hr.device)(hr).flatten(1), subject_indices.to(hr.device)))
            if (face_count := face_count + len(hr)) >= self.face_count:
                break
        if face_count < MIN_FACE_COUNT:
            raise InputError(f"model=fuzzy_pca needs {MIN_FACE_COUNT} training faces; got {face_count}. Add more.")
        return [torch.cat(part)[: self.face_count] for part in zip(*parts, strict=True)]

    @torch.no_grad()
    def fit(self, batches: Iterable[ExampleBatch]) -> None:
        """Only the clean faces are used, so the model does not depend on the occluders of the training degradation."""
        colors, details, targets, subject_indices = self.collect_faces(batches)
        groups = subject_indices.unique(return_inverse=True)[1]
        groups = groups if groups.any() else torch.arange(len(groups), device=groups.device)
        is_held_out = groups % HELD_OUT_PERIOD == 0
        samples, targets = colors[~is_held_out].flatten(1), targets[~is_held_out]
        self.mean, eigenfaces, variances = compute_pca(samples, self.component_count)
        self.basis = eigenfaces * variances.sqrt()[:, None]
        coefficients = (samples - self.mean) @ eigenfaces.T / variances.sqrt().clamp(min=1e-6)
        self.fill_mean = targets.mean(0)
        self.fill_basis = coefficients.T @ (targets - self.fill_mean) / max(1, len(samples) - 1)
        self.calibrate_errors(colors[is_held_out], details[is_held_out])

    def calibrate_errors(self, colors: Tensor, details: Tensor) -> None:
        def average_products(products: Tensor) -> Tensor:
            return self.row_smoothing @ products.mean(0) @ self.column_smoothing.T

        centered = colors.flatten(1) - self.mean
        start = centered.new_zeros(len(colors), len(self.basis))
        coefficients = self.refine_coefficients(start, centered, torch.ones_like(colors[:, :1]))
        residuals = (centered - coefficients @ self.basis).view_as(colors)
        covariances = average_products(residuals[:, :, None] * residuals[:, None]).permute(2, 3, 0, 1).cpu()
        factors = torch.linalg.cholesky(covariances + 1e-5 * torch.eye(3))  # Grey faces have no chroma residual.
        self.whitening = torch.linalg.inv(factors).permute(2, 3, 0, 1).to(colors).contiguous()
        self.detail_weights = details.new_tensor(DETAIL_SHARES)[:, None, None] / (average_products(details) + 1e-5)
        self.error_threshold = self.compute_errors(residuals, details).quantile(self.error_quantile).clamp(min=0.1)
