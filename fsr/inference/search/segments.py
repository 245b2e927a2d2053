"""From footage to short segments of tracked faces, each with its best frame."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from fsr.errors import InputError
from fsr.faces.alignment import (
    compute_alignment_error,
    compute_eye_distance,
    compute_scale,
    estimate_similarity,
    get_reference_landmarks,
)
from fsr.faces.cropping import crop_face
from fsr.faces.detections import MIN_CONFIDENCE, MIN_EYE_DISTANCE, Detections
from fsr.faces.tracking import FaceTracker
from fsr.inference.pipeline import MAX_ALIGNMENT_ERROR, get_detector
from fsr.io.video import VideoReader
from fsr.ops.color import convert_to_uint8
from fsr.ops.resize import Size
from fsr.quality.score import QualityModel

if TYPE_CHECKING:
    from fsr.faces.detector import FaceDetector

# In seconds.
SAMPLE_INTERVAL = 0.11
DETECTION_INTERVAL = 0.45
SEGMENT_DURATION = 0.45


class Observation(NamedTuple):
    """One face in one frame."""

    time: float
    box: list[float]  # Left, top, right, bottom.
    eye_distance: float
    quality_score: float
    crop: Tensor  # (3, H, W) uint8, aligned.


@dataclass
class Segment:
    track_index: int
    start: float
    end: float
    best: Observation
    is_last: bool = False  # Of its track.


class SegmentFinder:
    def __init__(
        self,
        device: torch.device,
        min_eye_distance: float = MIN_EYE_DISTANCE,
        image_size: Size = (128, 128),
        reference_landmarks: np.ndarray | None = None,
    ) -> None:
        """Crops are framed by `image_size` and `reference_landmarks`, which default to the standard ones."""
        self.device, self.min_eye_distance, self.image_size = device, min_eye_distance, image_size
        self.reference_landmarks = (
            get_reference_landmarks(image_size) if reference_landmarks is None else reference_landmarks
        )

    @property
    def detector(self) -> "FaceDetector":
        return get_detector(self.device, self.min_eye_distance)

    @cached_property
    def quality_model(self) -> QualityModel:
        return QualityModel(self.reference_landmarks).to(self.device)

    @torch.inference_mode()
    def observe_faces(self, image: Tensor, detections: Detections, time: float = 0) -> dict[int, Observation]:
        """Return the faces that have plausible landmarks, by their index in `detections`."""
        matrices = {
            index: estimate_similarity(self.reference_landmarks, landmarks)
            for index, landmarks in enumerate(detections.landmarks)
            if compute_alignment_error(landmarks) < MAX_ALIGNMENT_ERROR
        }
        observations, reference_eye_distance = {}, compute_eye_distance(self.reference_landmarks)
        if matrices:
            crops = torch.cat([crop_face(image, matrix.tolist(), self.image_size) for matrix in matrices.values()])
            scores = self.quality_model(crops.to(self.device)).tolist()
            for (index, matrix), crop, score in zip(matrices.items(), crops, scores, strict=True):
                eye_distance = reference_eye_distance * compute_scale(matrix)
                box = detections.boxes[index].tolist()
                observations[index] = Observation(time, box, eye_distance, score, convert_to_uint8(crop))
        return observations

    def find_image_segments(self, image: Tensor) -> list[Segment]:
        """Each face of a still image is a track of its own."""
        (faces,) = self.detector.detect_faces([image])
        observations = self.observe_faces(image, faces.select_faces(faces.confidences >= MIN_CONFIDENCE))
        return [Segment(index, 0, 0, observation, is_last=True) for index, observation in observations.items()]

    def find_video_segments(self, reader: VideoReader, problems: list[str]) -> Iterator[Segment]:
        """Yield each track's segments in time order. Append to `problems` if the video is damaged."""
        tracker, open_segments = FaceTracker(self.detector, DETECTION_INTERVAL), dict[int, Segment]()
        sample_time = -math.inf
        frames = tqdm(reader.read_frames(), "Indexing", reader.frame_count, False, unit="frame", delay=2, disable=None)
        try:
            for frame in frames:
                if frame.time - sample_time < SAMPLE_INTERVAL:
                    continue
                image, sample_time = frame.read_pixels(), frame.time
                track_indices, detections = tracker.track_faces(image, frame.time)
                end = min(
                    frame.time + max(SAMPLE_INTERVAL, 1 / float(reader.frame_rate)),
                    max(reader.duration or math.inf, frame.time),
                )
                for index, observation in self.observe_faces(image, detections, frame.time).items():
                    track_index = track_indices[index]
                    if (segment := open_segments.get(track_index)) and frame.time - segment.start < SEGMENT_DURATION:
                        segment.end = end
                        segment.best = max(segment.best, observation, key=lambda face: face.quality_score)
                    else:
                        yield from filter(None, [segment])
                        open_segments[track_index] = Segment(track_index, frame.time, end, observation)
                for track_index in sorted(open_segments.keys() - {track.index for track in tracker.tracks}):
                    yield replace(open_segments.pop(track_index), is_last=True)
        except InputError as error:
            problems.append(str(error))
        yield from (replace(segment, is_last=True) for segment in open_segments.values())
