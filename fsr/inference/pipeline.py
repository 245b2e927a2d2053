"""From images to aligned and restored faces: the steps that every command on whole images shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from fsr.errors import InputError
from fsr.export.deployed_model import DeployedModel
from fsr.faces.alignment import (
    compute_alignment_error,
    compute_eye_distance,
    compute_scale,
    estimate_similarity,
    transform_points,
)
from fsr.faces.cropping import crop_face
from fsr.faces.detections import MIN_CONFIDENCE, MIN_EYE_DISTANCE, Detections, create_detections
from fsr.models.restoration_model import RestorationModel
from fsr.ops.color import convert_to_uint8
from fsr.ops.resize import resize_bicubic

if TYPE_CHECKING:
    from fsr.faces.detector import FaceDetector

DEFAULT_MODEL = "face_unet_blind"
MAX_ALIGNMENT_ERROR = 0.4  # In eye distances. The median in LFW is 0.08, and the maximum 0.34.
MAX_REALIGNED_EYE_DISTANCE = 8  # Larger faces' landmarks are no better on the restored face.
# The largest face that gains, as a multiple of the eye distance in the model's input.
MAX_RELATIVE_SIZE_ANY_SCALE, MAX_RELATIVE_SIZE_FIXED_SCALE = 0.46, 1.5


class SkipReason(StrEnum):
    TOO_LARGE = "too large to gain"
    LOW_CONFIDENCE = "low confidence"
    IMPLAUSIBLE_LANDMARKS = "implausible landmarks"


@dataclass
class Face:
    """One face of an image. A doubtful one has no `crop`, and a skipped one has no `restored`."""

    box: np.ndarray  # (4,): left, top, right, bottom
    landmarks: np.ndarray  # (5, 2)
    confidence: float  # NaN for the user's own landmarks.
    matrix: np.ndarray  # (2, 3), from the crop's (x, y) to the image's.
    eye_distance: float  # In image pixels, as if frontal: it comes from `matrix`, so a profile is not taken as small.
    skip_reason: SkipReason | None = None
    crop: Tensor | None = None  # (3, H, W) uint8 on the CPU, aligned.
    restored: Tensor | None = None  # The same, restored.
    opacity: float = 1  # Of `restored` in the composite.

    def get_best_crop(self) -> Tensor | None:
        return self.crop if self.restored is None else self.restored


@cache
def get_detector(device: torch.device, min_eye_distance: float = MIN_EYE_DISTANCE) -> "FaceDetector":
    from fsr.faces.detector import FaceDetector  # Importing torchvision takes seconds.

    return FaceDetector(device, min_eye_distance)


class FacePipeline:
    """Images are (3, H, W) uint8 RGB tensors on the CPU, and so are results. The networks run on `device`."""

    def __init__(
        self,
        model: RestorationModel,
        device: torch.device,
        *,
        min_eye_distance: float = MIN_EYE_DISTANCE,
        max_eye_distance: float | None = None,
        min_confidence: float = MIN_CONFIDENCE,
    ) -> None:
        """`model` must be on `device`. `max_eye_distance` defaults to the largest face that `model` improves."""
        self.model, self.device = model, device
        self.restore_crops = DeployedModel(model).restore_crops
        self.image_size, scale = model.metadata.image_size, model.metadata.scale
        self.reference_landmarks = np.array(model.metadata.reference_landmarks)
        self.reference_eye_distance = compute_eye_distance(self.reference_landmarks)
        relative_size = MAX_RELATIVE_SIZE_ANY_SCALE if scale is None else MAX_RELATIVE_SIZE_FIXED_SCALE / scale
        self.max_eye_distance = max_eye_distance or relative_size * self.reference_eye_distance
        self.min_eye_distance, self.min_confidence = min_eye_distance, min_confidence
        self.batch_size = 8 if device.type == "cpu" else 128

    @property
    def detector(self) -> "FaceDetector":
        return get_detector(self.device, self.min_eye_distance)

    def process_images(self, images: Sequence[Tensor]) -> list[list[Face]]:
        """Detect, align and restore the faces of each image."""
        faces = self.restore_faces(images, self.detector.detect_faces(images))
        self.realign_tiny_faces(images, faces)
        return faces

    def realign_tiny_faces(self, images: Sequence[Tensor], faces: Sequence[list[Face]]) -> None:
        """Replace each tiny face in `faces` by one restored again, from the landmarks of its first restoration."""
        tiny_faces = [
            (image_index, face_index, face, face.restored)
            for image_index, image_faces in enumerate(faces)
            for face_index, face in enumerate(image_faces)
            if face.restored is not None and face.eye_distance < MAX_REALIGNED_EYE_DISTANCE
        ]
        if not tiny_faces:
            return
        image_indices, face_indices, first_faces, crops = zip(*tiny_faces, strict=True)
        located = self.detector.refine_landmarks(crops, [self.reference_landmarks[None]] * len(crops))
        detections = [
            found.transform_faces(face.matrix[None]) for found, face in zip(located, first_faces, strict=True)
        ]
        second_faces = self.restore_faces([images[index] for index in image_indices], detections)
        for image_index, face_index, (face,) in zip(image_indices, face_indices, second_faces, strict=True):
            if face.restored is not None:
                face.confidence = faces[image_index][face_index].confidence  # Invented detail is no evidence.
                faces[image_index][face_index] = face

    def describe_faces(self, image: Tensor, detections: Detections, *, is_tracked: bool = False) -> list[Face]:
        """Return the faces with their skip reasons, without crops. A tracker has judged confidence already."""
        faces = []
        for box, landmarks, confidence in zip(
            detections.boxes, detections.landmarks, detections.confidences.tolist(), strict=True
        ):
            matrix = estimate_similarity(self.reference_landmarks, landmarks)
            face = Face(box, landmarks, confidence, matrix, self.reference_eye_distance * compute_scale(matrix))
            x, y = landmarks.mean(0)
            is_inside = 0 <= x < image.shape[2] and 0 <= y < image.shape[1]
            if confidence < self.min_confidence and not is_tracked:
                face.skip_reason = SkipReason.LOW_CONFIDENCE
            elif not (
                is_inside and face.eye_distance >= 1 and compute_alignment_error(landmarks) < MAX_ALIGNMENT_ERROR
            ):
                face.skip_reason = SkipReason.IMPLAUSIBLE_LANDMARKS
            elif face.eye_distance > self.max_eye_distance:
                face.skip_reason = SkipReason.TOO_LARGE
            faces.append(face)
        return faces

    def restore_faces(
        self, images: Sequence[Tensor], detections: Sequence[Detections], *, is_tracked: bool = False
    ) -> list[list[Face]]:
        """Align each image's `detections` with one resampling, and restore those that are not skipped."""
        faces = [self.describe_faces(*pair, is_tracked=is_tracked) for pair in zip(images, detections, strict=True)]
        for image, image_faces in zip(images, faces, strict=True):
            for face in image_faces:
                if face.skip_reason in (None, SkipReason.TOO_LARGE):
                    face.crop = convert_to_uint8(crop_face(image, face.matrix.tolist(), self.image_size))[0]
        self.fill_restored([face for image_faces in faces for face in image_faces])
        return faces

    def restore_aligned(self, crops: Sequence[Tensor]) -> list[Face]:
        """Restore ready crops, each of a size that the model takes."""
        faces = []
        for crop in crops:
            steps = np.divide(crop.shape[:0:-1], self.image_size[::-1])
            matrix = np.column_stack([np.diag(steps), (steps - 1) / 2])
            landmarks = transform_points(matrix, self.reference_landmarks)
            eye_distance = self.reference_eye_distance * float(steps.prod() ** 0.5)
            skip_reason = SkipReason.TOO_LARGE if eye_distance > self.max_eye_distance else None
            if steps.max() > 1:  # The model's own resampling does not antialias.
                crop = convert_to_uint8(resize_bicubic(crop[None], self.image_size) / 255)[0]
            box = create_detections(landmarks).boxes[0]
            faces.append(Face(box, landmarks, np.nan, matrix, eye_distance, skip_reason, crop))
        self.fill_restored(faces)
        return faces

    def fill_restored(self, faces: Sequence[Face]) -> None:
        pending = [(face, face.crop) for face in faces if face.skip_reason is None and face.crop is not None]
        for shape in {crop.shape for _, crop in pending}:
            group, crops = zip(*(pair for pair in pending if pair[1].shape == shape), strict=True)
            for face, restored in zip(group, self.run_model(crops), strict=True):
                face.restored = restored

    @torch.inference_mode()
    def run_model(self, crops: Sequence[Tensor]) -> list[Tensor]:
        """Restore aligned (3, h, w) uint8 `crops` of one size, which is `image_size` or one that the model takes."""
        outputs: list[Tensor] = []
        for start in range(0, len(crops), self.batch_size):
            batch = torch.stack(list(crops[start : start + self.batch_size])).to(self.device).float() / 255
            sr = self.restore_crops(batch) if batch.shape[2:] == self.image_size else self.model(batch)
            if not sr.sum().isfinite():
                raise InputError(f"The {self.model.metadata.model['name']} model returned NaN. Use another --model.")
            outputs += convert_to_uint8(sr).cpu().unbind()
        return outputs
