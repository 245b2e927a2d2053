"""Finding every face in a photo or video frame, down to a few pixels between the eyes."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fsr.devices import CPU
from fsr.faces.alignment import get_reference_landmarks
from fsr.faces.cropping import crop_face, estimate_face_matrices
from fsr.faces.detections import (
    MIN_CONFIDENCE,
    MIN_EYE_DISTANCE,
    Detections,
    concatenate_detections,
    suppress_nested_boxes,
)
from fsr.faces.mtcnn import CROP_BATCH_SIZE, WINDOW_SIZE, Mtcnn, Pyramid, crop_boxes_smoothly, list_pyramid_scales

BOX_SIDE_PER_EYE_DISTANCE = 2.9
PYRAMID_FACTOR = 0.6  # On LFW's validation subjects this misses no more faces than MTCNN's 0.709.
MIN_CANDIDATE_CONFIDENCE = 0.3  # The cascade crops a tiny face coarsely, so the aligned crop decides.
MIN_DETECTION_CONFIDENCE = 0.7
CROP_SIZE = 48
# O-Net expects a square of about 100 pixels of the 128×128 face, whose corner is at (14, 16).
CROP_LANDMARKS = torch.from_numpy((get_reference_landmarks() + 0.5 - (14, 16)) * CROP_SIZE / 100 - 0.5)


def build_pyramid(images: Tensor, min_face_size: float, device: torch.device) -> Pyramid:
    """Resample each level from the one before, in uint8 on the CPU, where that is ten times as fast as in float."""
    level = images
    for scale in list_pyramid_scales(images, min_face_size, PYRAMID_FACTOR):
        size = [round(length * scale) for length in images.shape[2:]]
        level = F.interpolate(level, size, mode="bicubic", antialias=True)
        yield level.to(device), scale


class FaceDetector:
    """MTCNN, then its last stage again on each face's upright, bicubically upsampled crop.

    Images are (3, H, W) uint8 RGB tensors on the CPU. The time per image is proportional to 1 / `min_eye_distance`².
    """

    def __init__(self, device: torch.device = CPU, min_eye_distance: float = MIN_EYE_DISTANCE) -> None:
        self.mtcnn = Mtcnn(device)
        self.min_face_size = BOX_SIDE_PER_EYE_DISTANCE * min_eye_distance

    def detect_faces(self, images: Sequence[Tensor]) -> list[Detections]:
        """Return each image's faces, by falling confidence. Images of one size share a batch."""
        candidates: dict[int, Detections] = {}
        for shape in {image.shape for image in images}:
            indices = [index for index, image in enumerate(images) if image.shape == shape]
            candidates.update(zip(indices, self.find_candidates([images[index] for index in indices]), strict=True))
        # The cascade measures from the image's corner, and landmarks from its first pixel's centre.
        landmarks = [candidates[index].landmarks - 0.5 for index in range(len(images))]
        detections = []
        for faces in self.refine_landmarks(images, landmarks):
            faces = faces.select_faces(faces.confidences >= MIN_DETECTION_CONFIDENCE)
            detections.append(faces.select_faces(suppress_nested_boxes(faces.boxes, faces.confidences)))
        return detections

    def detect_central_face(self, image: Tensor) -> Detections | None:
        """Return the confident face nearest the centre of `image`."""
        (faces,) = self.detect_faces([image])
        faces = faces.select_faces(faces.confidences >= MIN_CONFIDENCE)
        distances = np.linalg.norm(2 * faces.landmarks.mean(1) - image.shape[:0:-1], axis=1)
        return faces.select_faces([int(distances.argmin())]) if faces else None

    def find_candidates(self, images: Sequence[Tensor]) -> list[Detections]:
        batch = torch.stack([image.permute(1, 2, 0) for image in images]).permute(0, 3, 1, 2)
        # A face that fills a tiny image needs one level, even where that level is upsampled.
        min_face_size = min(self.min_face_size, max(WINDOW_SIZE / 2, 0.75 * min(batch.shape[2:])))
        pyramid = build_pyramid(batch, min_face_size, self.mtcnn.device)
        return self.mtcnn.run_cascade(
            batch.to(self.mtcnn.device), pyramid, crop_boxes_smoothly, MIN_CANDIDATE_CONFIDENCE
        )

    def refine_landmarks(self, images: Sequence[Tensor], landmarks: Sequence[np.ndarray]) -> list[Detections]:
        """Locate and score again the faces near each image's (N, 5, 2) `landmarks`. No face is dropped."""
        matrices = estimate_face_matrices(CROP_LANDMARKS, torch.from_numpy(np.concatenate(landmarks)).double())
        owners = [image for image, points in zip(images, landmarks, strict=True) for _ in points]
        parts = [Detections(np.zeros((0, 4)), np.zeros((0, 5, 2)), np.zeros(0))]
        for start in range(0, len(owners), CROP_BATCH_SIZE):
            rows = slice(start, start + CROP_BATCH_SIZE)
            pairs = zip(owners[rows], matrices[rows].tolist(), strict=True)
            crops = torch.cat([crop_face(image, matrix, (CROP_SIZE, CROP_SIZE)) for image, matrix in pairs])
            faces = self.mtcnn.locate_landmarks(255 * crops, torch.tensor([[0.0, 0.0, CROP_SIZE, CROP_SIZE]]))
            parts.append(faces.transform_faces(matrices[rows].numpy()))
        faces, ends = concatenate_detections(parts), np.cumsum([len(points) for points in landmarks])
        return [faces.select_faces(slice(end - len(points), end)) for points, end in zip(landmarks, ends, strict=True)]
