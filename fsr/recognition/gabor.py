"""Gabor jets (Lades et al. 1993), and what the two recognizers that use them share."""

import math
from collections.abc import Iterable, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from fsr.errors import InputError
from fsr.recognition.base import Recognizer
from fsr.recognition.grey_levels import GreyNormalization, normalize_grey_levels
from fsr.serialization import RecognizerIdentity

SCALE_COUNT, ORIENTATION_COUNT = 5, 8
JET_LENGTH = SCALE_COUNT * ORIENTATION_COUNT
MAX_FREQUENCY = math.pi / 2  # In radians a pixel. Each further scale divides it by √2.
ENVELOPE_SIGMA = 1.5 * math.pi  # In radians of the wave. The response to a constant is exp(-σ² / 2) = 1.5e-5.


def build_axis_filters(positions: Sequence[int], length: int, is_vertical: bool) -> Tensor:
    """Return (40, 2, positions, length): the real and imaginary factor of each wavelet along one axis.

    A wavelet with an isotropic envelope is separable. Taps outside the image read the edge pixel.
    """
    frequencies = MAX_FREQUENCY / math.sqrt(2) ** torch.arange(SCALE_COUNT).repeat_interleave(ORIENTATION_COUNT)
    angles = math.pi / ORIENTATION_COUNT * torch.arange(ORIENTATION_COUNT).repeat(SCALE_COUNT)
    taps = torch.arange(-length // 2, length + length // 2)
    phases = frequencies[:, None, None] * (taps - torch.tensor(positions)[:, None])
    envelopes = (-0.5 * (phases / ENVELOPE_SIGMA).square()).softmax(2)
    envelopes = envelopes * (envelopes > 1e-9)  # Subnormal numbers slow a matrix product down.
    phases = phases * (angles.sin() if is_vertical else angles.cos())[:, None, None]
    filters = envelopes[:, None] * torch.stack([phases.cos(), phases.sin()], 1)
    return filters.new_zeros(*filters.shape[:3], length).index_add_(3, taps.clamp(0, length - 1), filters)


class GaborRecognizer(Recognizer):
    """Evaluates 5 scales and 8 orientations only at the points of a grid, by two matrix products."""

    name: ClassVar[str]
    grid_rows: ClassVar[range]
    grid_columns: ClassVar[range]
    is_differentiable: ClassVar[bool] = False
    has_intermediate_features: ClassVar[bool] = False

    row_filters: Tensor
    column_filters: Tensor

    def __init__(self, *, reference_landmarks: np.ndarray, grey_normalization: GreyNormalization) -> None:
        identity = RecognizerIdentity(name=self.name, family="gabor")
        super().__init__(reference_landmarks=reference_landmarks, identity=identity)
        self.grey_normalization = grey_normalization
        row_filters = build_axis_filters(self.grid_rows, self.crop_size[0], is_vertical=True)
        column_filters = build_axis_filters(self.grid_columns, self.crop_size[1], is_vertical=False)
        self.register_buffer("row_filters", row_filters.flatten(1, 2), persistent=False)
        self.register_buffer("column_filters", column_filters.flatten(1, 2), persistent=False)

    def compute_jets(self, crops: Tensor) -> Tensor:
        """Map RGB crops in [0, 1] to (B, rows, columns, 40) response magnitudes."""
        grey = normalize_grey_levels(crops, self.grey_normalization)
        jets = []
        for chunk in grey.split(4 if grey.is_cpu else 256):  # On a CPU, the first product stays in the cache.
            partial = (self.row_filters.flatten(0, 1) @ chunk[:, 0]).unflatten(1, (JET_LENGTH, -1))
            products = (partial @ self.column_filters.mT).unflatten(3, (2, -1)).unflatten(2, (2, -1))
            real = products[:, :, 0, :, 0] - products[:, :, 1, :, 1]
            imaginary = products[:, :, 0, :, 1] + products[:, :, 1, :, 0]
            jets.append((real.square() + imaginary.square()).sqrt().movedim(1, 3))
        return torch.cat(jets)

    def collect_jets(self, batches: Iterable[tuple[Tensor, Tensor]], face_count: int) -> tuple[Tensor, Tensor]:
        """Return the jets and subjects of the first `face_count` faces. No later batch is read."""
        jets, subject_indices = [], []
        for faces, subjects in batches:
            jets.append(self.compute_jets(self.crop_faces(faces[:face_count])))
            subject_indices.append(subjects[:face_count].cpu())
            if (face_count := face_count - len(faces)) <= 0:
                break
        if not jets:
            raise InputError(f"{self.name} cannot be fitted on 0 faces. Give data with a training split.")
        return torch.cat(jets), torch.cat(subject_indices)
