"""Eigentransformation (Wang and Tang 2005) of whole faces, patches and wavelet subbands."""

from collections.abc import Iterable
from typing import Annotated, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from fsr.errors import InputError
from fsr.models.base import ExampleBatch
from fsr.models.luma import LumaRestorer, collect_luma
from fsr.ops.patches import create_grid_pair
from fsr.ops.resize import Size
from fsr.ops.subspace import compute_pca
from fsr.ops.transforms import build_haar_packet_basis

VarianceFraction = Annotated[float, Field(gt=0, le=1)]


class SubspaceMapping(nn.Module):
    """Maps (P, B, d) to (P, B, D): the training targets, weighted as the inputs are in an input's projection."""

    input_mean: Tensor
    input_basis: Tensor
    target_mean: Tensor
    target_basis: Tensor

    def __init__(self, variance_fraction: float) -> None:
        super().__init__()
        self.variance_fraction = variance_fraction
        for name in ("input_mean", "input_basis", "target_mean", "target_basis"):
            self.register_buffer(name, torch.empty(0))

    def fit(self, inputs: Tensor, targets: Tensor) -> None:
        mean, self.input_basis, _ = compute_pca(inputs, variance_fraction=self.variance_fraction)
        self.input_mean, self.target_mean = mean[:, None], targets.mean(1, keepdim=True)
        scores = self.input_basis @ (inputs - self.input_mean).mT  # (P, K, N): orthogonal rows.
        self.target_basis = scores / (scores.square().sum(2, keepdim=True) + 1e-12) @ (targets - self.target_mean)

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs - self.input_mean) @ self.input_basis.transpose(1, 2) @ self.target_basis + self.target_mean


class Eigentransformation(LumaRestorer):
    """Of the whole face, or with `patch_size` of each position patch (Chen and Chien 2014)."""

    stores_training_faces: ClassVar[bool] = True  # The bases can span them.

    def __init__(
        self,
        *,
        scale: int | None,
        image_size: Size,
        face_count: PositiveInt = 2000,
        variance_fraction: VarianceFraction = 0.99,
        patch_size: PositiveInt | None = None,
        overlap: NonNegativeInt = 0,
    ) -> None:
        super().__init__(scale=scale, image_size=image_size)
        self.face_count, self.mapping = face_count, SubspaceMapping(variance_fraction)
        self.lr_grid, self.hr_grid = create_grid_pair(self.input_size, self.scale, patch_size, overlap)

    def fit(self, batches: Iterable[ExampleBatch]) -> None:
        lr, hr, _ = collect_luma(batches, self.face_count)
        self.mapping.fit(self.lr_grid(lr), self.hr_grid(hr))

    def restore_luma(self, luma: Tensor) -> Tensor:
        return self.hr_grid.merge_patches(self.mapping(self.lr_grid(luma)))


class WaveletEigentransformation(LumaRestorer):
    """Maps each Haar wavelet packet subband of the upsampled face to the same subband of its residual."""

    stores_training_faces: ClassVar[bool] = True
    filters: Tensor  # (subbands, pixels of a block)

    def __init__(
        self,
        *,
        scale: int | None,
        image_size: Size,
        face_count: PositiveInt = 2000,
        variance_fraction: VarianceFraction = 0.9,
        level_count: Annotated[int, Field(ge=1, le=4)] = 2,
    ) -> None:
        super().__init__(scale=scale, image_size=image_size)
        self.face_count, self.mapping, self.block_size = face_count, SubspaceMapping(variance_fraction), 2**level_count
        if any(length % self.block_size for length in image_size):
            raise InputError(
                f"model.level_count={level_count} needs an image_size divisible by {self.block_size}, "
                f"not {image_size[0]}×{image_size[1]}. Change one of them."
            )
        self.subband_size = (image_size[0] // self.block_size, image_size[1] // self.block_size)
        self.register_buffer("filters", build_haar_packet_basis(level_count), persistent=False)

    def compute_subbands(self, images: Tensor) -> Tensor:
        """Map (B, 1, H, W) to (subbands, B, coefficients)."""
        return (self.filters @ F.pixel_unshuffle(images, self.block_size).flatten(2)).transpose(0, 1)

    def fit(self, batches: Iterable[ExampleBatch]) -> None:
        lr, hr, _ = collect_luma(batches, self.face_count)
        upsampled = self.upsample(lr)
        self.mapping.fit(self.compute_subbands(upsampled), self.compute_subbands(hr - upsampled))

    def restore_luma(self, luma: Tensor) -> Tensor:
        upsampled = self.upsample(luma)
        blocks = self.filters.T @ self.mapping(self.compute_subbands(upsampled)).transpose(0, 1)
        return upsampled + F.pixel_shuffle(blocks.unflatten(2, self.subband_size), self.block_size)
