"""The recognizer contract."""

from collections.abc import Iterable
from typing import ClassVar, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsr.faces.alignment import ARCFACE_LANDMARKS, compute_scale, estimate_similarity
from fsr.ops.resize import Size
from fsr.ops.warp import compose_affine, warp_affine
from fsr.serialization import RecognizerIdentity


class Recognizer(nn.Module):
    """A frozen map from faces, (B, 3, H, W) RGB in [0, 1] with their landmarks at `reference_landmarks`, to embeddings.

    A subclass implements `extract_features` on its own crop, and calls `freeze_weights` last in its constructor.
    """

    crop_size: ClassVar[Size] = (112, 112)
    # Maps the pixel coordinates of the recognizer's crop to those of the ArcFace crop.
    crop_to_arcface: ClassVar[list[list[float]]] = [[1, 0, 0], [0, 1, 0]]
    is_differentiable: ClassVar[bool] = True
    is_compilable: ClassVar[bool] = True
    has_intermediate_features: ClassVar[bool] = True
    terms: ClassVar[str] = ""  # What a model trained against this recognizer inherits.

    crop_matrix: Tensor
    face_matrix: Tensor

    def __init__(self, *, reference_landmarks: np.ndarray, identity: RecognizerIdentity) -> None:
        super().__init__()
        self.identity = identity
        matrix = estimate_similarity(ARCFACE_LANDMARKS, reference_landmarks)
        self.pooling_factor = max(1, int(compute_scale(matrix) + 1e-6))  # A warp does not antialias.
        matrix[:, 2] -= (self.pooling_factor - 1) / 2
        self.register_buffer("face_matrix", torch.tensor(matrix[None] / self.pooling_factor).float(), persistent=False)
        self.register_buffer("crop_matrix", torch.tensor([self.crop_to_arcface]).float(), persistent=False)

    def freeze_weights(self) -> None:
        self.eval().requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def fit(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Learn from (faces, subject_indices) batches of training subjects. Most recognizers need nothing."""

    @property
    def needs_fitting(self) -> bool:
        return type(self).fit is not Recognizer.fit

    def prepare_gradients(self) -> None:
        """Called once, on the CPU, before the recognizer enters a loss."""

    def crop_faces(self, faces: Tensor, jitter: Tensor | None = None) -> Tensor:
        """Cut the recognizer's crop, differentiably. `jitter`, (B, 2, 3), moves it in ArcFace coordinates."""
        matrices = self.crop_matrix if jitter is None else compose_affine(jitter, self.crop_matrix)
        faces = F.avg_pool2d(faces, self.pooling_factor) if self.pooling_factor > 1 else faces
        return warp_affine(faces, compose_affine(self.face_matrix, matrices), self.crop_size, "bilinear", "zeros")

    def extract_features(self, crops: Tensor) -> list[Tensor]:
        """Map crops in [0, 1] to any intermediate (B, C, h, w) features and, last, the (B, D) embeddings."""
        raise NotImplementedError

    def extract_face_features(self, faces: Tensor, jitter: Tensor | None = None) -> list[Tensor]:
        crops = self.crop_faces(faces, jitter).contiguous(memory_format=torch.channels_last)
        if torch.compiler.is_compiling() and not self.is_compilable:
            return torch.compiler.disable(self.extract_features)(crops)
        return self.extract_features(crops)

    def forward(self, faces: Tensor) -> Tensor:
        """Return (B, D) float32 embeddings of unit length."""
        return F.normalize(self.extract_face_features(faces)[-1].float())

    def compute_scores(self, probes: Tensor, gallery: Tensor) -> Tensor:
        """Return the (P, G) similarities of two sets of embeddings. Higher is more alike."""
        return probes @ gallery.T
