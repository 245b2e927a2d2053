"""Every quality measure of a batch of faces."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fsr.devices import CPU
from fsr.faces.alignment import ARCFACE_LANDMARKS, compute_eye_distance
from fsr.ops.color import compute_luma
from fsr.quality import plain_measures
from fsr.quality.reference_statistics import ReferenceStatistics
from fsr.quality.score import QualityModel

# The measures that rank faces: 1 where higher is better, and -1 where lower is.
MEASURE_SIGNS = {
    "quality_score": 1,
    "sharpness": 1,
    "contrast": 1,
    "exposure": 1,
    "noise": -1,
    "jpeg_blocking": -1,
    "eye_distance": 1,
    "pose": -1,
    "brisque": -1,
    "niqe": -1,
    "il_niqe": -1,
}
MEASURE_NAMES = (*MEASURE_SIGNS, "luminance", "yaw", "pitch", "roll")
INNER_FACE = (..., slice(34, 104), slice(24, 88))  # Of the ArcFace crop: from the eyebrows to the chin.


class QualityAssessor:
    def __init__(self, device: torch.device = CPU, statistics: ReferenceStatistics | None = None) -> None:
        self.model = QualityModel(ARCFACE_LANDMARKS).to(device)
        self.statistics = statistics or ReferenceStatistics.load_file()

    @torch.no_grad()
    def assess_faces(self, crops: Tensor, regions: Sequence[Tensor], landmarks: np.ndarray) -> dict[str, np.ndarray]:
        """Return each of `MEASURE_NAMES` as (B,) float64.

        `crops` are (B, 3, 112, 112) in [0, 1], on the ArcFace template and the assessor's device. Resampling hides
        noise and JPEG blocks, so those are measured on `regions`: each face's own (3, h, w) pixels in [0, 1].
        `landmarks`, (B, 5, 2), are in the pixels of the source images.
        """
        luma = 255 * compute_luma(crops[INNER_FACE])
        region_lumas = [255 * compute_luma(region[None]) for region in regions]
        tensors = {
            "quality_score": self.model.score_crops(crops),
            "sharpness": plain_measures.compute_sharpness(luma),
            "contrast": plain_measures.compute_contrast(luma),
            "exposure": plain_measures.compute_exposure(luma),
            "luminance": luma.mean((1, 2, 3)),
            "noise": torch.cat([plain_measures.estimate_noise(region) for region in region_lumas]),
            "jpeg_blocking": torch.cat([plain_measures.compute_blocking(region) for region in region_lumas]),
            **self.statistics.compute_distances(crops),
        }
        measures = {name: values.cpu().double().numpy() for name, values in tensors.items()}
        measures["eye_distance"] = np.array([compute_eye_distance(points) for points in landmarks])
        measures |= plain_measures.estimate_pose(landmarks)
        return {name: measures[name] for name in MEASURE_NAMES}
