"""Finding and assessing the faces in image files, in batches of bounded memory."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fsr.errors import InputError
from fsr.faces.alignment import ARCFACE_LANDMARKS, get_reference_landmarks, warp_face
from fsr.faces.detections import MIN_CONFIDENCE, MIN_EYE_DISTANCE, Detections, create_detections
from fsr.faces.detector import FaceDetector
from fsr.io.images import convert_to_tensor, read_rgb_image
from fsr.ops.color import convert_to_float
from fsr.quality.assessor import MEASURE_NAMES, QualityAssessor
from fsr.quality.scene_statistics import BRISQUE_FEATURE_COUNT, compute_brisque_features

BATCH_SIZE = 32
MAX_BATCH_PIXEL_COUNT = 2_000_000
MAX_REGION_LENGTH = 512
COLUMN_NAMES = ("file", *MEASURE_NAMES, "left", "top", "right", "bottom")
BRISQUE_COLUMN_NAMES = tuple(f"brisque_{number}" for number in range(1, BRISQUE_FEATURE_COUNT + 1))

Row = list[str | float | None]


class FoundFace(NamedTuple):
    crop: Tensor  # (3, 112, 112) uint8
    region: Tensor  # (3, h, w) uint8: the middle of the box, without resampling.
    landmarks: np.ndarray
    box: np.ndarray


def cut_face(image: Image.Image, alignment: np.ndarray, landmarks: np.ndarray, box: np.ndarray) -> FoundFace:
    """The crop has the points `alignment` on the template."""
    center, radii = (box[:2] + box[2:]) / 2, (box[2:] - box[:2]).clip(max=MAX_REGION_LENGTH) / 2
    start = np.clip(center - radii, 0, np.subtract(image.size, 1)).astype(int)
    end = np.clip(center + radii, start + 1, image.size).astype(int)
    region = image.crop((int(start[0]), int(start[1]), int(end[0]), int(end[1])))
    crop = warp_face(image, alignment, ARCFACE_LANDMARKS, (112, 112))
    return FoundFace(convert_to_tensor(crop), convert_to_tensor(region), landmarks, box)


@dataclass
class FaceReader:
    """`report_failure` gets the error of each unreadable file, which is then left out."""

    device: torch.device
    report_failure: Callable[[InputError], None]
    is_aligned: bool = False
    min_eye_distance: float = MIN_EYE_DISTANCE
    min_confidence: float = MIN_CONFIDENCE
    user_detections: Mapping[Path, Detections] = field(default_factory=dict)

    @cached_property
    def detector(self) -> FaceDetector:
        return FaceDetector(self.device, self.min_eye_distance)

    def iterate_image_batches(self, paths: Iterable[Path]) -> Iterator[dict[Path, Image.Image]]:
        images: dict[Path, Image.Image] = {}
        for path in paths:
            try:
                images[path] = read_rgb_image(path)
            except InputError as error:
                self.report_failure(error)
            pixel_count = sum(math.prod(image.size) for image in images.values())
            if len(images) == BATCH_SIZE or pixel_count >= MAX_BATCH_PIXEL_COUNT:
                yield images
                images = {}
        if images:
            yield images

    def find_faces(self, images: Mapping[Path, Image.Image]) -> list[list[FoundFace]]:
        """Return each image's faces, the largest first."""
        if self.is_aligned:
            templates = [create_detections([get_reference_landmarks(image.size[::-1])]) for image in images.values()]
            tensors = [convert_to_tensor(image) for image in images.values()]
            located = self.detector.refine_landmarks(tensors, [template.landmarks for template in templates])
            return [
                [cut_face(image, template.landmarks[0], face.landmarks[0], template.boxes[0])]
                for image, template, face in zip(images.values(), templates, located, strict=True)
            ]
        if all(path in self.user_detections for path in images):
            detections = [self.user_detections[path] for path in images]
        else:
            detections = self.detector.detect_faces([convert_to_tensor(image) for image in images.values()])
            detections = [faces.select_faces(faces.confidences >= self.min_confidence) for faces in detections]
        return [
            [
                cut_face(image, faces.landmarks[index], faces.landmarks[index], faces.boxes[index])
                for index in np.argsort(faces.boxes[:, 0] - faces.boxes[:, 2], kind="stable")
            ]
            for image, faces in zip(images.values(), detections, strict=True)
        ]

    def stack_crops(self, faces: Sequence[FoundFace]) -> Tensor:
        return convert_to_float(torch.stack([face.crop for face in faces]).to(self.device))

    def iterate_largest_crops(self, paths: Iterable[Path]) -> Iterator[Tensor]:
        for images in self.iterate_image_batches(paths):
            if largest := [faces[0] for faces in self.find_faces(images) if faces]:
                yield self.stack_crops(largest)


def assess_files(
    paths: Iterable[Path], reader: FaceReader, assessor: QualityAssessor, include_brisque_features: bool = False
) -> Iterator[Row]:
    """Yield a row of `COLUMN_NAMES`, and optionally `BRISQUE_COLUMN_NAMES`, for each face. None is an empty cell."""
    value_count = len(COLUMN_NAMES) - 1 + include_brisque_features * BRISQUE_FEATURE_COUNT

    def iterate_values(faces: Sequence[FoundFace]) -> Iterator[list[float | None]]:
        for start in range(0, len(faces), BATCH_SIZE):
            batch = faces[start : start + BATCH_SIZE]
            crops, regions = reader.stack_crops(batch), [convert_to_float(face.region) for face in batch]
            measures = assessor.assess_faces(crops, regions, np.stack([face.landmarks for face in batch]))
            columns = [np.round(values, 3) for values in measures.values()]
            columns.append(np.stack([face.box for face in batch]).astype(float).round(1))
            if include_brisque_features:
                columns.append(compute_brisque_features(crops).cpu().double().numpy().round(6))
            for values in np.column_stack(columns).tolist():
                yield [value if math.isfinite(value) else None for value in values]

    for images in reader.iterate_image_batches(paths):
        faces_of_images = reader.find_faces(images)
        values = iterate_values([face for faces in faces_of_images for face in faces])
        for path, faces in zip(images, faces_of_images, strict=True):
            for cells in [next(values) for _ in faces] or [[None] * value_count]:
                yield [str(path), *cells]
