"""The quality study: how well each measure follows distortions and predicts recognition errors."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from fsr.data.dataset import FaceDataset
from fsr.degradation.distortions import DISTORTIONS, LEVEL_COUNT, distort_faces
from fsr.degradation.sampling import derive_seed
from fsr.errors import InputError
from fsr.evaluation.evaluator import Evaluator, name_recognizers, use_full_precision
from fsr.evaluation.protocols import Protocol, create_split_protocol
from fsr.evaluation.quality_analysis import QualitySamples, analyze_samples
from fsr.evaluation.summary import write_metrics
from fsr.faces.detector import FaceDetector
from fsr.io.tables import write_table
from fsr.ops.color import convert_to_uint8, quantize_images
from fsr.quality.assessor import MEASURE_SIGNS, QualityAssessor
from fsr.quality.score import QualityModel
from fsr.recognition.base import Recognizer
from fsr.reporting.quality_report import build_discard_table, write_quality_report
from fsr.reporting.tables import format_text_table

logger = logging.getLogger(__name__)

BATCH_SIZE = 16  # Fixed, so that the random distortions are the same on every device.
CONDITION_COUNT = len(DISTORTIONS) * LEVEL_COUNT
TARGET_SAMPLE_COUNT = 3000
MIN_COPY_COUNT = 5  # With five samples, a subject's best 80, 60 and 40% differ.
MAX_SUBJECT_COUNT = 1000
MAX_PROBES_PER_SUBJECT = 10


def create_study_protocol(dataset: FaceDataset, split: str, training_image_hashes: frozenset[str]) -> Protocol:
    """Only subjects that have probes are enrolled."""
    faces = dataset.get_split(split).exclude_seen_subjects(training_image_hashes)[0]
    mated_count = int((faces.subject_indices.bincount() > 1).sum())
    if mated_count < 2:
        raise InputError(
            f"The quality study needs 2 {split} subjects with 2 or more images each; got {mated_count}. "
            "Give data with one directory a subject, or add split=all."
        )
    max_probe_count = dataset.settings.max_probes_per_subject or MAX_PROBES_PER_SUBJECT
    return create_split_protocol(split, faces, frozenset(), max_probe_count, min(mated_count, MAX_SUBJECT_COUNT))


def assign_conditions(probe_count: int, seed: int) -> np.ndarray:
    """Return (3, N): each sample's probe index, distortion index and level. No probe has a condition twice."""
    copy_count = int(np.clip(TARGET_SAMPLE_COUNT // probe_count, MIN_COPY_COUNT, CONDITION_COUNT))
    conditions = np.random.default_rng(seed).random((probe_count, CONDITION_COUNT)).argsort(1)[:, :copy_count].ravel()
    return np.stack(
        [np.arange(probe_count).repeat(copy_count), conditions // LEVEL_COUNT, conditions % LEVEL_COUNT + 1]
    )


class SampleScorer:
    """Measures and embeds aligned faces. Their landmarks are located again, for pose and eye distance."""

    def __init__(self, evaluator: Evaluator, reference_landmarks: np.ndarray) -> None:
        self.evaluator, self.reference_landmarks, device = evaluator, reference_landmarks, evaluator.device
        self.assessor, self.detector = QualityAssessor(device), FaceDetector(device)
        self.cropper = QualityModel(reference_landmarks).cropper.to(device)

    def measure_faces(self, faces: Tensor) -> dict[str, np.ndarray]:
        images = list(convert_to_uint8(faces).cpu())
        detections = self.detector.refine_landmarks(images, [self.reference_landmarks[None]] * len(images))
        landmarks = np.concatenate([detection.landmarks for detection in detections])
        return self.assessor.assess_faces(quantize_images(self.cropper.crop_faces(faces)), list(faces), landmarks)

    def score_batches(
        self, batches: Iterator[Tensor], face_count: int, description: str
    ) -> tuple[dict[str, np.ndarray], dict[str, Tensor]]:
        """Return the measures and the embeddings, by name."""
        measures = defaultdict(list)

        def measure_batches() -> Iterator[Tensor]:
            for faces in batches:
                for name, values in self.measure_faces(faces).items():
                    measures[name].append(values)
                yield faces

        embeddings = self.evaluator.embed_batches(measure_batches(), face_count, description)
        return {name: np.concatenate(measures[name]) for name in MEASURE_SIGNS}, embeddings


def collect_samples(evaluator: Evaluator, reference_landmarks: np.ndarray, seed: int) -> QualitySamples:
    protocol, device, scorer = evaluator.protocol, evaluator.device, SampleScorer(evaluator, reference_landmarks)
    gallery = protocol.gallery
    assert gallery is not None
    probe_indices, distortion_indices, levels = assign_conditions(len(protocol.probes), seed)
    order = distortion_indices.argsort(kind="stable")

    def distort_probes() -> Iterator[Tensor]:
        for distortion_index, name in enumerate(DISTORTIONS):
            samples = np.flatnonzero(distortion_indices == distortion_index)
            generator = Generator().manual_seed(derive_seed(seed, name))
            for rows in np.split(samples, range(BATCH_SIZE, len(samples), BATCH_SIZE)):
                faces = protocol.probes.read_faces(probe_indices[rows].tolist(), device)
                yield distort_faces(faces, name, torch.from_numpy(levels[rows]), generator)

    gallery_batches = (gallery.read_faces(indices, device) for indices in gallery.iterate_indices(BATCH_SIZE))
    gallery_measures, gallery_embeddings = scorer.score_batches(gallery_batches, len(gallery), "gallery")
    measures, embeddings = scorer.score_batches(distort_probes(), len(order), "distorted probes")
    rows = order.argsort()  # Back in the order of the probes, in which ties do not favour a distortion.
    with use_full_precision(device):
        scores = {
            name: np.concatenate([block for _, block in matcher.iterate_score_blocks(embeddings[name])])[rows]
            for name, matcher in evaluator.create_matchers(gallery_embeddings).items()
        }
    return QualitySamples(
        names=[protocol.probes.records[index].name for index in probe_indices],
        labels=protocol.probe_labels[probe_indices],
        distortions=np.array(list(DISTORTIONS))[distortion_indices],
        levels=levels,
        measures={name: values[rows] for name, values in measures.items()},
        gallery_measures=gallery_measures,
        scores=scores,
    )


def write_samples(path: Path, samples: QualitySamples) -> None:
    genuine = {f"genuine_{name}": samples.split_scores(name)[0].astype(float) for name in samples.scores}
    numbers = {name: values.round(5) for name, values in (samples.measures | genuine).items()}
    columns = [samples.names, *(values.tolist() for values in (samples.distortions, samples.levels, *numbers.values()))]
    write_table(path, ["file", "distortion", "level", *numbers], zip(*columns, strict=True))


def distort_example(face: Tensor) -> dict[str, Tensor]:
    levels, generator = torch.arange(1, LEVEL_COUNT + 1), Generator().manual_seed(0)
    return {name: distort_faces(face.expand(LEVEL_COUNT, -1, -1, -1), name, levels, generator) for name in DISTORTIONS}


def run_quality_study(
    dataset: FaceDataset,
    recognizers: Sequence[Recognizer],
    output_directory: Path,
    *,
    seed: int,
    device: torch.device,
    split: str = "test",
    training_image_hashes: frozenset[str] = frozenset(),
) -> dict[str, Any]:
    """Match distorted probes against a clean gallery. Write report.html, per_sample.csv and the returned metrics.json.

    `recognizers` are fitted and on `device`. Subjects with an image in `training_image_hashes` are left out.
    """
    protocol, named = create_study_protocol(dataset, split, training_image_hashes), name_recognizers(recognizers)
    samples = collect_samples(Evaluator(protocol, named, device), dataset.reference_landmarks, seed)
    results, curves = analyze_samples(samples)
    description = {
        "data": dataset.settings.name,
        **protocol.describe_faces(),
        "sample_count": len(samples.names),
        "seed": seed,
        "distortions": {name: distortion.parameter_values for name, distortion in DISTORTIONS.items()},
        "recognizers": {name: recognizer.identity.model_dump() for name, recognizer in named.items()},
    }
    metrics = {"protocol": description, "results": results}
    write_metrics(output_directory / "metrics.json", metrics)
    write_samples(output_directory / "per_sample.csv", samples)
    examples = distort_example(protocol.probes.read_faces([0], device))
    write_quality_report(output_directory / "report.html", metrics, curves, examples)
    logger.info("%s", format_text_table(build_discard_table(metrics, next(iter(named)))))
    return metrics
