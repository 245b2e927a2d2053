"""The default match threshold: the lowest at which faces of every size have at most `FALSE_MATCH_RATE`."""

from typing import NamedTuple

import numpy as np
import torch
from pydantic import BaseModel, TypeAdapter

from fsr.data.dataset import FaceDataset
from fsr.data.settings import DataSettings
from fsr.faces.alignment import compute_eye_distance, estimate_similarity
from fsr.faces.cropping import crop_face
from fsr.inference.search.segments import Observation, SegmentFinder
from fsr.inference.search.tracks import FaceEmbedder
from fsr.metrics.comparison import GalleryMatcher
from fsr.ops.color import convert_to_uint8, quantize_images
from fsr.ops.resize import resize_bicubic
from fsr.paths import ASSET_DIRECTORY

FALSE_MATCH_RATE = 1e-3  # Of the comparisons between a query and another person's track.
DEFAULTS_PATH = ASSET_DIRECTORY / "search_defaults.json"
CALIBRATION_SCALES = (1, 3, 4, 6)


class Threshold(NamedTuple):
    value: float
    source: str


class ShippedDefaults(BaseModel):
    """What scripts/score_search.py chose on LFW's validation subjects for one recognizer with one restorer."""

    name: str
    max_eye_distance: float
    threshold: float


def read_shipped_defaults() -> dict[str, ShippedDefaults]:
    """Return the entries by `SearchModels.weights_key`."""
    return TypeAdapter(dict[str, ShippedDefaults]).validate_json(DEFAULTS_PATH.read_bytes())


def calibrate_threshold(finder: SegmentFinder, embedder: FaceEmbedder) -> Threshold:
    """Measure the threshold on the embedded faces, for a recognizer or restorer that has no shipped one."""
    dataset = FaceDataset(DataSettings(name="orl"), image_size=(128, 128), scale=1, device=finder.device)
    faces, labels = dataset.all_faces, dataset.all_faces.subject_indices.numpy()
    first_indices = np.unique(labels, return_index=True)[1]
    probe_indices = np.concatenate([first_indices + 3, first_indices + 6])
    matrix = estimate_similarity(finder.reference_landmarks, dataset.reference_landmarks).tolist()

    def embed_faces(indices: np.ndarray, scale: int) -> torch.Tensor:
        lr = quantize_images(resize_bicubic(faces.read_faces(indices.tolist(), finder.device), (128 // scale,) * 2))
        crops = [crop_face(face, matrix, finder.image_size)[0] for face in resize_bicubic(lr, (128, 128))]
        eye_distance = compute_eye_distance(dataset.reference_landmarks) / scale
        observations = [Observation(0, [], eye_distance, 0, convert_to_uint8(crop).cpu()) for crop in crops]
        return torch.stack([face.embedding for face in embedder.embed_faces(observations)])

    matcher = GalleryMatcher(embed_faces(first_indices, 1), compute_scores=embedder.recognizer.compute_scores)
    thresholds = [
        matcher.compute_threshold(embed_faces(probe_indices, scale), labels[probe_indices], FALSE_MATCH_RATE)
        for scale in CALIBRATION_SCALES
    ]
    return Threshold(max(value for value in thresholds if value is not None), "the 40 embedded ORL subjects")
