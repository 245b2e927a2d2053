"""Choosing the frames to fuse: ready crops, the central face of each photo, or each track of a video."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fsr.faces.alignment import compute_scale, estimate_similarity
from fsr.faces.cropping import compute_footprint, crop_face
from fsr.faces.tracking import FaceTracker
from fsr.inference.fusion.reconstruction import MARGIN, OUTLIER_FACTOR, FrameStack
from fsr.inference.pipeline import get_detector
from fsr.inference.video import track_frames
from fsr.io.video import VideoReader
from fsr.ops.color import convert_to_float
from fsr.ops.resize import Size
from fsr.ops.warp import invert_affine
from fsr.quality.score import QualityModel

MIN_OUTLIER_DISTANCE = 0.5  # Between thumbnails of unit length. A shift of a pixel or two gives less.


class FacePatch(NamedTuple):
    """The untouched pixels around one face."""

    pixels: Tensor  # (3, h, w) uint8
    matrix: np.ndarray  # (2, 3), from the aligned face's (x, y) to the patch's.
    quality_score: float
    frame_index: int


def choose_reference_crop(crops: Sequence[Tensor]) -> int:
    """Return 0, unless the first crop is unlike the others. Then return the first one that is like them."""
    thumbnails = F.adaptive_avg_pool2d(torch.stack(list(crops)).float().mean(1), 8).flatten(1)
    vectors = F.normalize(thumbnails - thumbnails.mean(1, keepdim=True))
    distances = (vectors - vectors.median(0).values).norm(dim=1)
    return int((distances <= max(MIN_OUTLIER_DISTANCE, OUTLIER_FACTOR * float(distances.quantile(0.5)))).int().argmax())


def stack_crops(crops: Sequence[Tensor], upscale_factor: int, device: torch.device) -> FrameStack:
    """Stack (3, h, w) uint8 crops of one size. The result covers the first exactly."""
    frames = convert_to_float(torch.stack(list(crops)).to(device))
    offset = (upscale_factor - 1) / 2
    matrix = frames.new_tensor([[upscale_factor, 0, offset], [0, upscale_factor, offset]])
    size = (upscale_factor * frames.shape[2], upscale_factor * frames.shape[3])
    return FrameStack(frames, torch.ones_like(frames[:, :1]), matrix.expand(len(frames), 2, 3), size)


def stack_patches(patches: Sequence[FacePatch], size: Size, device: torch.device) -> FrameStack:
    """Pad `patches` to one size. The result is the first one's aligned face."""
    height, width = (max(patch.pixels.shape[axis] for patch in patches) for axis in (1, 2))
    frames, masks = [], []
    for patch in patches:
        padding = (0, width - patch.pixels.shape[2], 0, height - patch.pixels.shape[1])
        frames.append(F.pad(convert_to_float(patch.pixels), padding, "replicate"))
        masks.append(F.pad(torch.ones(1, *patch.pixels.shape[1:]), padding))
    matrices = invert_affine(torch.from_numpy(np.stack([patch.matrix for patch in patches]))).float()
    return FrameStack(torch.stack(frames).to(device), torch.stack(masks).to(device), matrices.to(device), size)


def sort_by_quality(patches: Sequence[FacePatch]) -> list[FacePatch]:
    return sorted(patches, key=lambda patch: -patch.quality_score)


@dataclass
class TrackSelection:
    """The best `frame_count` patches within any run of twice as many. Frames far apart differ too much in pose."""

    frame_count: int
    recent: deque[FacePatch] = field(default_factory=deque)
    best: list[FacePatch] = field(default_factory=list)
    length: int = 0

    def add_patch(self, patch: FacePatch) -> None:
        self.length += 1
        self.recent.append(patch)
        if len(self.recent) > 2 * self.frame_count:
            self.recent.popleft()
        candidates = sort_by_quality(self.recent)[: self.frame_count]
        self.best = max(self.best, candidates, key=lambda patches: sum(patch.quality_score for patch in patches))


class PatchCollector:
    """Finds faces in (3, H, W) uint8 images, and scores them by how well they will match."""

    def __init__(self, reference_landmarks: np.ndarray, size: Size, device: torch.device) -> None:
        self.reference_landmarks, self.size, self.device = reference_landmarks, size, device
        self.detector = get_detector(device)
        self.quality_model = QualityModel(reference_landmarks).to(device)

    def cut_patch(self, image: Tensor, landmarks: np.ndarray, index: int) -> FacePatch:
        matrix = estimate_similarity(self.reference_landmarks, landmarks)
        quality_score = float(self.quality_model(crop_face(image, matrix.tolist(), self.size).to(self.device)))
        factor = max(1, math.ceil(compute_scale(matrix) - 0.1))  # Pixels finer than the result's would alias.
        for axis in range(2):
            low, high = compute_footprint(matrix.tolist(), self.size, axis)
            length = image.shape[2 - axis]
            start = max(0, min(math.floor(low) - MARGIN * factor, length - 1))
            image = image.narrow(2 - axis, start, max(1, min(length, math.ceil(high) + MARGIN * factor + 1) - start))
            matrix[axis, 2] -= start + (factor - 1) / 2
        pixels = F.avg_pool2d(image.float(), factor, ceil_mode=True).round().to(torch.uint8)
        return FacePatch(pixels, matrix / factor, quality_score, index)

    def find_central_patch(self, image: Tensor, index: int) -> FacePatch | None:
        face = self.detector.detect_central_face(image)
        return self.cut_patch(image, face.landmarks[0], index) if face else None

    def select_tracks(self, reader: VideoReader, frame_count: int) -> Iterator[TrackSelection]:
        """Yield each track as it ends, so that memory does not grow with the video's length."""
        tracker = FaceTracker(self.detector)
        selections: dict[int, TrackSelection] = {}
        for frame, image, (track_indices, faces) in track_frames(reader, tracker):
            for track_index, landmarks in zip(track_indices, faces.landmarks, strict=True):
                selection = selections.setdefault(track_index, TrackSelection(frame_count))
                selection.add_patch(self.cut_patch(image, landmarks, frame.index))
            yield from map(selections.pop, sorted(selections.keys() - {track.index for track in tracker.tracks}))
        yield from selections.values()
