"""Detected faces as arrays. Importing this does not import a detector, which takes seconds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MIN_EYE_DISTANCE = 5.0  # The smallest face that is searched for by default, in pixels.
MIN_CONFIDENCE = 0.9  # A detection below this is doubtful.


@dataclass(frozen=True)
class Detections:
    """The faces of one image, in its pixel coordinates."""

    boxes: np.ndarray  # (N, 4): left, top, right, bottom
    landmarks: np.ndarray  # (N, 5, 2)
    confidences: np.ndarray  # (N,); NaN for the user's own landmarks.

    def __len__(self) -> int:
        return len(self.boxes)

    def select_faces(self, rows: np.ndarray | list[int] | slice) -> "Detections":
        return Detections(self.boxes[rows], self.landmarks[rows], self.confidences[rows])

    def transform_faces(self, matrices: np.ndarray) -> "Detections":
        """Apply a (2, 3) similarity to each face. A box is moved and scaled, but not rotated."""
        points = np.concatenate([self.landmarks, self.boxes.reshape(-1, 2, 2).mean(1, keepdims=True)], 1)
        points = points @ matrices[:, :, :2].mT + matrices[:, None, :, 2]
        radii = (self.boxes[:, 2:] - self.boxes[:, :2]) / 2 * np.linalg.norm(matrices[:, :, :1], axis=1)
        return Detections(np.hstack([points[:, 5] - radii, points[:, 5] + radii]), points[:, :5], self.confidences)


def create_detections(landmarks: Sequence[np.ndarray] | np.ndarray) -> Detections:
    """Wrap the user's own (N, 5, 2) `landmarks`, with boxes of about the size that MTCNN draws."""
    points = np.array(landmarks, float).reshape(-1, 5, 2)
    centers = points.mean(1)
    radii = np.linalg.norm(points - centers[:, None], axis=2).mean(1, keepdims=True) * (1.95, 2.6)
    return Detections(np.hstack([centers - radii, centers + radii]), points, np.full(len(points), np.nan))


def concatenate_detections(parts: Sequence[Detections]) -> Detections:
    return Detections(
        np.concatenate([part.boxes for part in parts]),
        np.concatenate([part.landmarks for part in parts]),
        np.concatenate([part.confidences for part in parts]),
    )


def suppress_nested_boxes(boxes: np.ndarray, confidences: np.ndarray) -> list[int]:
    """Return the indices, by falling confidence, of boxes that overlap no better box by 70% of the smaller one."""
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    kept: list[int] = []
    for index in np.argsort(-confidences):
        sides = np.minimum(boxes[kept, 2:], boxes[index, 2:]) - np.maximum(boxes[kept, :2], boxes[index, :2])
        if (sides.clip(min=0).prod(1) <= 0.7 * np.minimum(areas[kept], areas[index])).all():
            kept.append(index)
    return kept
