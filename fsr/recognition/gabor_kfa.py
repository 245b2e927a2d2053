"""Gabor magnitudes with kernel Fisher analysis (Liu 2006), here with a Gaussian kernel."""

from collections.abc import Iterable
from typing import Annotated, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from fsr.errors import InputError
from fsr.recognition.gabor import GaborRecognizer
from fsr.recognition.grey_levels import GreyNormalization

MAX_IMAGES_PER_SUBJECT = 10
CANDIDATE_FACTOR = 3  # Faces read for each one kept: subjects with one image say nothing about within-class scatter.
MAX_KERNEL_COMPONENT_COUNT = 800


def select_mated_samples(subject_indices: Tensor, max_count: int) -> list[int]:
    samples: dict[int, list[int]] = {}
    for index, subject in enumerate(subject_indices.tolist()):
        samples.setdefault(subject, []).append(index)
    mated = [indices[:MAX_IMAGES_PER_SUBJECT] for indices in samples.values() if len(indices) > 1]
    return [index for indices in mated for index in indices][:max_count]


def solve_kernel_fisher(kernel: Tensor, labels: Tensor, dimension: int, regularization: float) -> Tensor:
    """Return the (N, D) matrix that maps a row of kernel values, less the mean row, to the Fisher discriminants.

    `kernel` is (N, N), and `labels` is (N,) in 0..C-1. This is linear discriminant analysis after kernel PCA, with
    `regularization` times the mean within-class variance added to the within-class scatter.
    """
    centered = kernel - kernel.mean(0) - kernel.mean(1, keepdim=True) + kernel.mean()
    energies, vectors = (part[..., -MAX_KERNEL_COMPONENT_COUNT:] for part in torch.linalg.eigh(centered))
    is_kept = energies > 1e-5 * energies[-1]
    projection = (vectors - vectors.mean(0))[:, is_kept] / energies[is_kept].sqrt()
    points = (centered @ projection).double()
    membership = F.one_hot(labels).double()
    class_means = (membership.T @ points / membership.sum(0)[:, None])[labels]
    within = (points - class_means).T @ (points - class_means)
    within.diagonal().add_(regularization * within.diagonal().mean() + 1e-9)
    whitening = torch.linalg.inv(torch.linalg.cholesky(within)).T
    between = class_means @ whitening
    directions = torch.linalg.eigh(between.T @ between)[1][:, -min(dimension, membership.shape[1] - 1) :]
    return projection @ (whitening @ directions).to(projection)


class GaborKfaRecognizer(GaborRecognizer):
    """`fit` learns up to `dimension` discriminants from `face_count` faces of subjects with several images."""

    name: ClassVar[str] = "gabor_kfa"
    grid_rows: ClassVar[range] = range(24, 109, 7)
    grid_columns: ClassVar[range] = range(17, 96, 7)

    feature_mean: Tensor
    support: Tensor
    kernel_mean: Tensor
    projection: Tensor

    def __init__(
        self,
        *,
        reference_landmarks: np.ndarray,
        grey_normalization: GreyNormalization = "standardize",
        face_count: Annotated[int, Field(ge=4, le=10_000)] = 2000,
        dimension: PositiveInt = 300,
        regularization: PositiveFloat = 0.3,
    ) -> None:
        super().__init__(reference_landmarks=reference_landmarks, grey_normalization=grey_normalization)
        self.face_count, self.dimension, self.regularization = face_count, dimension, regularization
        for name in ("feature_mean", "support", "kernel_mean", "projection"):
            self.register_buffer(name, torch.empty(0), persistent=False)
        self.freeze_weights()

    @staticmethod
    def convert_to_features(jets: Tensor) -> Tensor:
        """Unit length at each point removes local contrast; the square root evens out the scales."""
        return F.normalize(jets.sqrt(), dim=3).flatten(1)

    def compute_kernel(self, features: Tensor) -> Tensor:
        """Return exp(-‖x − y‖² / 2) between the centred unit-length `features` and the training faces."""
        return (F.normalize(features - self.feature_mean) @ self.support.T - 1).exp()

    def fit(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        jets, subject_indices = self.collect_jets(batches, CANDIDATE_FACTOR * self.face_count)
        indices = select_mated_samples(subject_indices, self.face_count)
        subjects, labels = subject_indices[indices].unique(return_inverse=True)
        if len(subjects) < 3:
            raise InputError(
                f"gabor_kfa needs 3 training subjects with 2 or more images each; got {len(subjects)}. "
                "Add images, or use evaluation_recognizer=lbp."
            )
        features = self.convert_to_features(jets[indices])
        self.feature_mean = features.mean(0)
        self.support = F.normalize(features - self.feature_mean)
        kernel = self.compute_kernel(features)
        self.kernel_mean = kernel.mean(0)
        self.projection = solve_kernel_fisher(kernel.cpu(), labels, self.dimension, self.regularization).to(kernel)

    def extract_features(self, crops: Tensor) -> list[Tensor]:
        if not self.projection.numel():
            raise InputError("gabor_kfa must be fitted on training subjects first. Use it in fsr evaluate, or use lbp.")
        kernel = self.compute_kernel(self.convert_to_features(self.compute_jets(crops)))
        return [(kernel - self.kernel_mean) @ self.projection]
