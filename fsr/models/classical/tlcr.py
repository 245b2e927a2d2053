"""Context patches with thresholded locality-constrained representation (Jiang et al. 2018)."""

import math
from collections.abc import Iterable
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from fsr.models.base import ExampleBatch
from fsr.models.luma import LumaRestorer, collect_luma
from fsr.ops.dictionary import sample_rows
from fsr.ops.downsampling import FittedDownsampling
from fsr.ops.patches import create_grid_pair, remove_mean
from fsr.ops.resize import Size
from fsr.ops.solvers import RelativeRidge, compute_ridge, solve_affine_weights
from fsr.ops.subspace import compute_pca

BASIS_FACE_COUNT = 32


class Tlcr(LumaRestorer):
    """LcR on the nearest training patches within one input pixel of each position, at half-pixel shifts.

    Features are the mean-free patch of the upsampled input, and the shift times `shift_weight` (on 0..255). Targets are
    residuals over that upsampling. Each of `reproduction_count` rounds adds the current estimate and its downsampled
    copy as one more training pair. The solver sees the leading `feature_count` principal components of the patches.

    A site is a patch location in the padded images, counted in steps of `shift_step` pixels.
    """

    export_formats: ClassVar[tuple[str, ...]] = (".pt",)
    stores_training_faces: ClassVar[bool] = True
    upsampled_faces: Tensor  # (M, 1, H + 2·scale, W + 2·scale)
    residual_faces: Tensor  # The same shape.
    site_energies: Tensor  # (M, rows, columns): each mean-free patch's squared length; infinite where it has padding.
    basis: Tensor  # (D, F)
    shifts: Tensor  # (S, 2): the sites of a position's candidates, relative to the first.
    shift_features: Tensor  # (S, 2)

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
        neighbor_count: PositiveInt = 360,
        shift_weight: NonNegativeFloat = 10.0,
        feature_count: PositiveInt = 48,
        reproduction_count: NonNegativeInt = 0,
    ) -> None:
        super().__init__(scale=scale, image_size=image_size)
        self.atom_count, self.neighbor_count, self.feature_count = atom_count, neighbor_count, feature_count
        self.locality, self.ridge, self.reproduction_count = locality, ridge, reproduction_count
        self.hr_grid = create_grid_pair(self.input_size, self.scale, patch_size, overlap)[1]
        self.downsample = FittedDownsampling(image_size, self.input_size)
        self.patch_length = self.scale * patch_size
        self.shift_step = self.scale if self.scale % 2 else self.scale // 2
        self.site_margin = self.scale // self.shift_step
        shifts = torch.cartesian_prod(*[torch.arange(2 * self.site_margin + 1)] * 2)
        shift_features = shift_weight / 255 * self.shift_step * (shifts - self.site_margin).abs()
        self.register_buffer("shifts", shifts, persistent=False)
        self.register_buffer("shift_features", shift_features, persistent=False)
        for name in ("upsampled_faces", "residual_faces", "site_energies", "basis"):
            self.register_buffer(name, torch.empty(0))

    def pad_faces(self, faces: Tensor) -> Tensor:
        return F.pad(faces, [self.scale] * 4)

    def extract_sites(self, padded_faces: Tensor, face_indices: Tensor, sites: Tensor) -> Tensor:
        """Return the (P, K, D) patches of the (P, K) `face_indices` at the (P, K, 2) `sites`."""
        length, step = self.patch_length, self.shift_step
        patches = padded_faces[:, 0].unfold(1, length, step).unfold(2, length, step)
        return patches[face_indices, sites[:, :, 0], sites[:, :, 1]].flatten(2)

    def fit(self, batches: Iterable[ExampleBatch]) -> None:
        lr, hr, _ = collect_luma(batches, self.atom_count)
        self.downsample.fit(lr, hr)
        upsampled, length, step = self.upsample(lr), self.patch_length, self.shift_step
        self.upsampled_faces, self.residual_faces = self.pad_faces(upsampled), self.pad_faces(hr - upsampled)
        means, squares = (F.avg_pool2d((upsampled - 0.5) ** power, length, step)[:, 0] for power in (1, 2))
        self.site_energies = F.pad(length**2 * (squares - means**2), [self.site_margin] * 4, value=math.inf)
        patches = F.unfold(upsampled[:BASIS_FACE_COUNT], length, stride=step).mT.flatten(0, 1)
        patches = remove_mean(patches[sample_rows(len(patches), 4096)])
        self.basis = compute_pca(torch.cat([patches, -patches]), self.feature_count).basis.T.contiguous()

    def find_neighbors(self, queries: Tensor) -> Tensor:
        """Map mean-free (P, B, D) `queries` to (P, B, K) candidate indices, each face index·S + shift index."""
        length, step, side = self.patch_length, self.shift_step, 2 * self.site_margin + 1
        costs = self.shift_features.square().sum(1).view(side, side)
        count = min(self.neighbor_count, self.site_energies.shape[0] * side * side)
        starts: list[list[int]] = self.hr_grid.starts.tolist()
        neighbors = []
        for position, start in enumerate(starts):
            row, column, extent = start[0], start[1], length + 2 * self.scale
            regions = self.upsampled_faces[:, :, row : row + extent, column : column + extent]
            products = F.conv2d(regions, queries[position].reshape(-1, 1, length, length), stride=step).transpose(0, 1)
            energies = self.site_energies.narrow(1, row // step, side).narrow(2, column // step, side)
            neighbors.append((energies + costs - 2 * products).flatten(1).topk(count, largest=False, sorted=False)[1])
        return torch.stack(neighbors)

    def read_candidates(self, upsampled: Tensor, residuals: Tensor, indices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the features, the targets and whether they lie inside the image, for (P, K) candidate `indices`."""
        face_indices, shift_indices = indices // self.shifts.shape[0], indices % self.shifts.shape[0]
        sites = self.hr_grid.starts[:, None] // self.shift_step + self.shifts[shift_indices]
        features = self.extract_sites(upsampled, face_indices, sites) @ self.basis
        is_inside = self.site_energies[0][sites[:, :, 0], sites[:, :, 1]].isfinite()
        features = torch.cat([features, self.shift_features[shift_indices]], 2)
        return features, self.extract_sites(residuals, face_indices, sites), is_inside

    def compute_weights(self, queries: Tensor, features: Tensor, is_inside: Tensor) -> Tensor:
        """Return (P, 1, K) weights, which are zero beyond the nearest `neighbor_count` candidates."""
        distances = (features - queries).square().sum(2).masked_fill(~is_inside, math.inf)
        nearest = distances.topk(min(self.neighbor_count, distances.shape[1]), largest=False, sorted=False)[1]
        is_used = torch.zeros_like(is_inside).scatter(1, nearest, True) & is_inside
        distances = distances.masked_fill(~is_used, 0.0)
        variances = is_used / (self.locality * distances + compute_ridge(distances, self.ridge))
        return solve_affine_weights(queries, features.unsqueeze(1), variances.unsqueeze(1))

    def restore_face(self, upsampled: Tensor, patches: Tensor, neighbors: Tensor) -> Tensor:
        """Restore one face, (1, 1, H, W), from its (P, 1, D) `patches` and its (P, K) `neighbors`."""
        queries = F.pad(patches @ self.basis, [0, 2])
        features, targets, is_inside = self.read_candidates(self.upsampled_faces, self.residual_faces, neighbors)
        estimate = upsampled + self.hr_grid.merge_patches(self.compute_weights(queries, features, is_inside) @ targets)
        shifts = torch.arange(self.shifts.shape[0], device=neighbors.device).expand(neighbors.shape[0], -1)
        for _ in range(self.reproduction_count):  # No candidate beyond `neighbors` can be among the nearest.
            degraded = self.upsample(self.downsample(estimate))
            extra = self.read_candidates(self.pad_faces(degraded), self.pad_faces(estimate - degraded), shifts)
            weights = self.compute_weights(
                queries, torch.cat([features, extra[0]], 1), torch.cat([is_inside, extra[2]], 1)
            )
            count = targets.shape[1]
            residuals = weights[:, :, :count] @ targets + weights[:, :, count:] @ extra[1]
            estimate = upsampled + self.hr_grid.merge_patches(residuals)
        return estimate

    def restore_luma(self, luma: Tensor) -> Tensor:
        faces = []
        for chunk in self.upsample(luma).split(64):
            patches = remove_mean(self.hr_grid(chunk))
            neighbors = self.find_neighbors(patches)
            for index in range(chunk.shape[0]):
                faces.append(self.restore_face(chunk[index, None], patches[:, index, None], neighbors[:, index]))
        return torch.cat(faces)
