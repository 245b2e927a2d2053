"""From per-probe scores to the content of metrics.json."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from fsr.data.dataset import FaceDataset
from fsr.evaluation.candidates import BICUBIC, HIGH_RESOLUTION, Candidate
from fsr.evaluation.evaluator import Evaluator, RecognitionScores, RowScores
from fsr.evaluation.inputs import Inputs
from fsr.io.atomic_write import write_file
from fsr.io.hashes import hash_values
from fsr.metrics.biometric import FAR_OF_METRIC, convert_to_optional
from fsr.metrics.bootstrap import compute_interval, compute_mean, sample_bootstrap_weights

Values = dict[str, np.ndarray]
FIDELITY_METRICS = ("psnr_y", "ssim_y", "psnr_rgb", "ssim_rgb")
RECOGNITION_METRICS = (
    *("identity_similarity", "rank1", "rank5", "fnir_at_fpir_1e-2"),
    *("eer", "auc", *FAR_OF_METRIC, "false_match_rate"),
)


def compute_means(values: Values, weights: np.ndarray | None) -> Values:
    return {name: compute_mean(array, weights) for name, array in values.items()}


def compute_recognition_values(scores: RecognitionScores | None, weights: np.ndarray | None) -> Values:
    values: Values = {}
    if scores and scores.similarities is not None:
        values |= compute_means({"identity_similarity": scores.similarities}, weights)
    if scores and scores.comparison:
        values |= scores.comparison.compute_metrics(weights)
    return values


def convert_values(values: Values, names: tuple[str, ...] = ()) -> dict[str, Any]:
    return dict.fromkeys(names) | {name: convert_to_optional(value) for name, value in values.items()}


def summarize_row(scores: RowScores) -> dict[str, float | None]:
    """Return the fidelity metrics and those of the first recognizer, without intervals."""
    headline = next(iter(scores.recognition.values()), None)
    values = compute_means(scores.fidelity, None) | compute_recognition_values(headline, None)
    return convert_values(values, FIDELITY_METRICS + RECOGNITION_METRICS)


def summarize_values(values: dict[str, Values], resamples: dict[str, Values], names: tuple[str, ...]) -> dict[str, Any]:
    """Return each row's values, their intervals, and for a model its paired differences from bicubic."""
    results = {}
    for row, row_values in values.items():
        result = convert_values(row_values, names)
        result["intervals"] = {name: compute_interval(array) for name, array in resamples.get(row, {}).items()}
        result["difference_from_bicubic"] = {
            name: {
                "value": result[name] - baseline,
                "interval": compute_interval(resamples[row][name] - resamples[BICUBIC][name]) if resamples else None,
            }
            for name, baseline in convert_values(values[BICUBIC]).items()
            if row not in (HIGH_RESOLUTION, BICUBIC) and baseline is not None and result[name] is not None
        }
        results[row] = result
    return results


def summarize_rows(
    evaluator: Evaluator,
    rows: Mapping[str, RowScores],
    candidates: Mapping[str, Candidate],
    *,
    seed: int,
    resample_count: int,
    subjects: list[str] | None = None,
) -> dict[str, Any]:
    """Return `results`, in which a row's own recognition metrics are its first recognizer's.

    `subjects` is needed where `rows` hold only a part of the probes.
    """
    subjects = subjects or evaluator.protocol.probe_subjects
    has_intervals = resample_count > 0 and len(set(subjects)) > 1
    weights = sample_bootstrap_weights(subjects, resample_count, seed) if has_intervals else None
    results = summarize_values(
        {row: compute_means(scores.fidelity, None) for row, scores in rows.items()},
        {row: compute_means(scores.fidelity, weights) for row, scores in rows.items() if has_intervals},
        FIDELITY_METRICS,
    )
    for index, (name, recognizer) in enumerate(evaluator.recognizers.items()):
        recognition = {row: scores.recognition.get(name) for row, scores in rows.items()}
        recognizer_results = summarize_values(
            {row: compute_recognition_values(scores, None) for row, scores in recognition.items()},
            {row: compute_recognition_values(scores, weights) for row, scores in recognition.items() if has_intervals},
            RECOGNITION_METRICS,
        )
        for row, result in recognizer_results.items():
            if index == 0:
                merged = {key: results[row].pop(key) | result[key] for key in ("intervals", "difference_from_bicubic")}
                results[row] |= result | merged | {"recognizers": {}}
            is_in_loss = row in candidates and recognizer.identity.family in candidates[row].loss_families
            results[row]["recognizers"][name] = {"is_in_loss": is_in_loss} | result
    return results


def describe_protocol(
    dataset: FaceDataset, evaluator: Evaluator, inputs: Inputs, candidates: Mapping[str, Candidate], resample_count: int
) -> dict[str, Any]:
    """Return `protocol`: everything that the results depend on."""
    protocol, degradation = evaluator.protocol, inputs.degradation
    is_synthetic = protocol.has_originals and not dataset.layout.low_resolution_size
    records = (protocol.gallery.records if protocol.gallery else []) + protocol.probes.records
    return {
        "fsr_version": version("fsr-torch"),
        "data": dataset.settings.name,
        **protocol.describe_faces(),
        "images_hash": hash_values([record.content_hash for record in records]),
        "alignment": dataset.settings.alignment,
        "image_size": list(dataset.layout.image_size),
        "reference_landmarks": dataset.reference_landmarks.round(4).tolist(),
        "scale": degradation.scale,
        "input_size": list(degradation.input_size),
        "degradation": type(degradation).__name__.removesuffix("Degradation").lower() if is_synthetic else "real",
        "resampling": "Pillow's antialiased bicubic kernel, rounded to 8 bits",
        "seed": inputs.seed,
        "fidelity": "per image, then the mean; 8-bit outputs; SSIM with an 11×11 Gaussian window, valid region only",
        "luma": "grey values" if protocol.probes.is_grey else "BT.601 studio range, rounded",
        "crop_border": evaluator.crop_border,
        "bootstrap": {"unit": "probe subject", "resample_count": resample_count, "confidence": 0.95},
        "recognizers": {
            name: recognizer.identity.model_dump()
            | {"crop_size": list(recognizer.crop_size), "crop_to_arcface": recognizer.crop_to_arcface}
            | {"match_threshold": evaluator.match_thresholds[name]}
            for name, recognizer in evaluator.recognizers.items()
        },
        "models": {name: candidate.description for name, candidate in candidates.items() if name != BICUBIC},
    }


def combine_test_sets(test_sets: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """`protocol` and `results` are those of the first test set. `test_sets` holds them all, if there are several."""
    return next(iter(test_sets.values())) | ({"test_sets": test_sets} if len(test_sets) > 1 else {})


def write_metrics(path: Path, metrics: dict[str, Any]) -> None:
    write_file(path, json.dumps(metrics, indent=2, allow_nan=False, default=str) + "\n")
