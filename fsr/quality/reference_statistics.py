"""Gaussian models of clean faces' natural-scene features, and a face's distance from them. Lower is more natural."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, Self

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from fsr.errors import InputError
from fsr.io.atomic_write import write_file
from fsr.ops.subspace import compute_pca
from fsr.paths import CHECKPOINT_DIRECTORY
from fsr.quality.il_niqe import compute_il_niqe_features
from fsr.quality.scene_statistics import compute_brisque_features, compute_niqe_features

STATISTICS_PATH = CHECKPOINT_DIRECTORY / "scene_statistics.safetensors"
MIN_REFERENCE_COUNT = 2


class SceneMeasure(NamedTuple):
    compute_features: Callable[[Tensor], tuple[Tensor, Tensor]]  # (B, blocks, D) features and (B, blocks) sharpness.
    min_relative_sharpness: float  # Of the reference blocks, against the sharpest block of their image.
    dimension_fraction: float  # Of the principal components that are kept.


def compute_single_block_features(crops: Tensor) -> tuple[Tensor, Tensor]:
    return compute_brisque_features(crops)[:, None], crops.new_ones(len(crops), 1)


SCENE_MEASURES = {
    "brisque": SceneMeasure(compute_single_block_features, 0, 1),
    "niqe": SceneMeasure(compute_niqe_features, 0.75, 1),
    "il_niqe": SceneMeasure(compute_il_niqe_features, 0.78, 0.92),
}


def fit_gaussian(features: Tensor, dimension_fraction: float) -> tuple[Tensor, Tensor]:
    """Return the mean, (D,), and the (D, K) matrix that whitens (N, D) `features` in their principal subspace.

    The features are standardized first, since their units differ. K is at most N / 2, where variances are reliable.
    """
    features = features.cpu().double()
    deviations = features.std(0).clamp(min=1e-4)
    count = min(math.floor(dimension_fraction * features.shape[1]), len(features) // 2)
    _, basis, variances = compute_pca(features / deviations, count)
    return features.mean(0).float(), (basis.T / deviations[:, None] / variances.sqrt().clamp(min=1e-6)).float()


def compute_block_distances(whitened: Tensor, queries: Tensor) -> Tensor:
    """Return (B, Q) values of sqrt(qᵀ ((I + S) / 2)⁻¹ q), where S is the covariance of (B, N, K) `whitened` blocks.

    S has a rank below N, so Woodbury's identity reduces the papers' K×K inverse to an N×N system.
    """
    block_count = whitened.shape[1]
    centered = (whitened - whitened.mean(1, keepdim=True)) / math.sqrt(block_count - 1)
    projections = centered @ queries.mT
    system = centered @ centered.mT + torch.eye(block_count, dtype=centered.dtype)
    explained = (projections * torch.linalg.solve(system, projections)).sum(1)
    return (2 * (queries.square().sum(2) - explained)).clamp(min=0).sqrt()


class ReferenceStatistics:
    """Crops are (B, 3, 112, 112) RGB in [0, 1], on the ArcFace template."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors

    @classmethod
    def load_file(cls, path: Path = STATISTICS_PATH) -> Self:
        return cls(load_file(path))

    def save_file(self, path: Path) -> None:
        write_file(path, save({name: tensor.contiguous() for name, tensor in self.tensors.items()}))

    @classmethod
    def fit_crops(cls, batches: Iterable[Tensor]) -> Self:
        samples: dict[str, list[Tensor]] = {name: [] for name in SCENE_MEASURES}
        face_count = 0
        for crops in batches:
            face_count += len(crops)
            for name, measure in SCENE_MEASURES.items():
                features, sharpness = measure.compute_features(crops)
                is_sharp = sharpness >= measure.min_relative_sharpness * sharpness.amax(1, keepdim=True)
                samples[name].append(features[is_sharp])
        if face_count < MIN_REFERENCE_COUNT:
            raise InputError(f"The reference has {face_count} usable faces. Give at least {MIN_REFERENCE_COUNT}.")
        tensors = {}
        for name, measure in SCENE_MEASURES.items():
            gaussian = fit_gaussian(torch.cat(samples[name]), measure.dimension_fraction)
            tensors[f"{name}.mean"], tensors[f"{name}.whitening"] = gaussian
        return cls(tensors)

    def whiten_features(self, name: str, features: Tensor) -> Tensor:
        return (features.cpu().double() - self.tensors[f"{name}.mean"]) @ self.tensors[f"{name}.whitening"].double()

    def compute_distances(self, crops: Tensor) -> dict[str, Tensor]:
        """Return each of `SCENE_MEASURES` as (B,) float64 on the CPU.

        `brisque` is the Mahalanobis distance of BRISQUE's features, in place of its regression on opinion scores.
        """
        brisque, niqe, il_niqe = (
            self.whiten_features(name, measure.compute_features(crops)[0]) for name, measure in SCENE_MEASURES.items()
        )
        return {
            "brisque": brisque[:, 0].norm(dim=1),
            "niqe": compute_block_distances(niqe, niqe.mean(1, keepdim=True))[:, 0],
            "il_niqe": compute_block_distances(il_niqe, il_niqe).mean(1),
        }
