"""Following faces from frame to frame, with landmarks smoothed so that a still face does not flicker."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from fsr.faces.detections import MIN_CONFIDENCE, Detections, concatenate_detections, suppress_nested_boxes

if TYPE_CHECKING:
    from fsr.faces.detector import FaceDetector

DETECTION_INTERVAL = 0.25  # Seconds between searches of the whole frame.
TRACK_TIMEOUT = 0.6  # Seconds for which a lost face may reappear in the same track.
MIN_TRACKING_CONFIDENCE = 0.6  # Below MIN_CONFIDENCE, so that a borderline face does not alternate.
MAX_MATCH_DISTANCE = 0.8  # In face sizes.
MIN_CUT_DIFFERENCE = 30  # The mean change, in grey levels of a thumbnail, that ends every track.
# The 1€ filter (Casiez et al. 2012): cutoffs in hertz, and their rise for each face size per second.
MIN_CUTOFF, VELOCITY_CUTOFF, CUTOFF_PER_SPEED = 0.3, 1.0, 20.0


class TrackedFaces(NamedTuple):
    track_indices: list[int]  # One for each detection. Tracks are numbered from 0 and never reused.
    detections: Detections  # Smoothed.


def compute_smoothing_weight(cutoff: float, interval: float) -> float:
    return 1 - math.exp(-2 * math.pi * cutoff * interval)


def get_face_points(faces: Detections) -> np.ndarray:
    """Return (N, 7, 2): the landmarks, then two corners of the box."""
    return np.concatenate([faces.landmarks, faces.boxes.reshape(-1, 2, 2)], 1)


def compute_face_size(points: np.ndarray) -> np.ndarray:
    return np.abs(points[..., 6, :] - points[..., 5, :]).max(-1).clip(min=1)


@dataclass
class Track:
    index: int
    time: float
    points: np.ndarray  # (7, 2), smoothed.
    velocity: np.ndarray  # (2,), in pixels per second.

    def predict_points(self, time: float) -> np.ndarray:
        return self.points + self.velocity * (time - self.time)

    def update_points(self, time: float, points: np.ndarray) -> None:
        interval = max(time - self.time, 1e-3)
        velocity = (points - self.points)[:5].mean(0) / interval
        self.velocity = self.velocity + compute_smoothing_weight(VELOCITY_CUTOFF, interval) * (velocity - self.velocity)
        cutoff = MIN_CUTOFF + CUTOFF_PER_SPEED * float(np.linalg.norm(self.velocity) / compute_face_size(points))
        self.points = self.points + compute_smoothing_weight(cutoff, interval) * (points - self.points)
        self.time = time


class FaceTracker:
    """Searches the whole frame every `detection_interval` seconds, after a cut and when a face is lost.

    In between, only the detector's last stage runs, on each track's predicted position. Frames may be skipped.
    """

    def __init__(
        self,
        detector: "FaceDetector",
        detection_interval: float = DETECTION_INTERVAL,
        min_confidence: float = MIN_CONFIDENCE,
    ) -> None:
        self.detector, self.detection_interval, self.min_confidence = detector, detection_interval, min_confidence
        self.tracks: list[Track] = []  # Those that can still continue.
        self.track_count = 0
        self.previous_time = self.detection_time = -math.inf
        self.thumbnail: Tensor | None = None

    def track_faces(self, image: Tensor, time: float) -> TrackedFaces:
        """Return the faces of the next (3, H, W) uint8 frame, which is shown at `time` seconds."""
        if self.detect_cut(image):
            self.tracks, self.detection_time = [], -math.inf
        self.tracks = [
            track for track in self.tracks if track.time == self.previous_time or time - track.time <= TRACK_TIMEOUT
        ]
        predicted = [track.predict_points(time)[:5] for track in self.tracks if track.time == self.previous_time]
        (faces,) = self.detector.refine_landmarks([image], [np.reshape(predicted, (-1, 5, 2))])
        faces = faces.select_faces(faces.confidences >= min(MIN_TRACKING_CONFIDENCE, self.min_confidence))
        priorities = faces.confidences + 1  # A followed face wins over its own detection, which would make it jump.
        if len(faces) < len(predicted) or time - self.detection_time >= self.detection_interval:
            (detected,) = self.detector.detect_faces([image])
            faces, priorities = concatenate_detections([faces, detected]), np.append(priorities, detected.confidences)
            self.detection_time = time
        self.previous_time = time
        return self.assign_tracks(faces.select_faces(suppress_nested_boxes(faces.boxes, priorities)), time)

    def detect_cut(self, image: Tensor) -> bool:
        step = max(1, min(image.shape[1:]) // 64)
        previous, self.thumbnail = self.thumbnail, F.adaptive_avg_pool2d(image[:, ::step, ::step].float(), 8)
        return previous is not None and float((self.thumbnail - previous).abs().mean()) > MIN_CUT_DIFFERENCE

    def assign_tracks(self, faces: Detections, time: float) -> TrackedFaces:
        """Continue the nearest tracks, closest pair first, and start one for each other confident face."""
        points = get_face_points(faces)
        predicted = np.reshape([track.predict_points(time) for track in self.tracks], (-1, 7, 2))
        sizes = np.minimum(compute_face_size(points)[:, None], compute_face_size(predicted))
        distances = np.linalg.norm(points[:, None] - predicted, axis=3).mean(2) / sizes
        track_of_row: dict[int, Track] = {}
        while distances.size and distances.min() < MAX_MATCH_DISTANCE:
            row, column = divmod(int(distances.argmin()), distances.shape[1])
            distances[row], distances[:, column] = np.inf, np.inf
            track_of_row[row] = self.tracks[column]
            track_of_row[row].update_points(time, points[row])
        for row in range(len(faces)):
            if row not in track_of_row and faces.confidences[row] >= self.min_confidence:
                track_of_row[row] = Track(self.track_count, time, points[row], np.zeros(2))
                self.tracks.append(track_of_row[row])
                self.track_count += 1
        rows = sorted(track_of_row, key=lambda row: track_of_row[row].index)
        smoothed = np.reshape([track_of_row[row].points for row in rows], (-1, 7, 2))
        detections = Detections(smoothed[:, 5:].reshape(-1, 4), smoothed[:, :5], faces.confidences[rows])
        return TrackedFaces([track_of_row[row].index for row in rows], detections)
