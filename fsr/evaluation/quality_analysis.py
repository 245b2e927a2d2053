"""The quality study's statistics, from each sample's measures and match scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fsr.degradation.distortions import DISTORTIONS
from fsr.metrics.biometric import compute_error_curve, list_corner_thresholds
from fsr.quality.assessor import MEASURE_SIGNS
from fsr.quality.discard import compute_discard_curve, compute_spearman, select_best_samples
from fsr.reporting.quality_report import PLOTTED_PERCENTAGES, KeptScores, MeasureCurves

KEPT_PERCENTAGES = (100, 90, 80, 70, 60, 50, 40, 30)
MAX_PLOTTED_SCORE_COUNT = 50_000


@dataclass(frozen=True)
class QualitySamples:
    """N distorted probes, and a gallery with one clean face for each of S subjects."""

    names: list[str]
    labels: np.ndarray  # (N,) gallery indices.
    distortions: np.ndarray  # (N,) names.
    levels: np.ndarray  # (N,)
    measures: dict[str, np.ndarray]  # (N,)
    gallery_measures: dict[str, np.ndarray]  # (S,)
    scores: dict[str, np.ndarray]  # (N, S), by the recognizer's name.

    def split_scores(self, recognizer: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N,) genuine and the (N, S - 1) impostor scores."""
        scores = self.scores[recognizer]
        is_mated = self.labels[:, None] == np.arange(scores.shape[1])
        return scores[is_mated], scores[~is_mated].reshape(len(scores), -1)

    def get_qualities(self, measure: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N,) qualities of the probes and their mated pairs. Higher is better, and NaN is worst."""
        probes, gallery = (
            np.nan_to_num(MEASURE_SIGNS[measure] * values[measure], nan=-np.inf)
            for values in (self.measures, self.gallery_measures)
        )
        return probes, np.minimum(probes, gallery[self.labels])


def analyze_recognition(
    samples: QualitySamples, measure: str, genuine: np.ndarray, impostor: np.ndarray
) -> tuple[dict[str, Any], MeasureCurves]:
    probe_qualities, pair_qualities = samples.get_qualities(measure)
    discard_curve = compute_discard_curve(genuine, pair_qualities)
    kept_results, kept_scores = {}, {}
    for percentage in KEPT_PERCENTAGES:
        is_kept = select_best_samples(probe_qualities, samples.labels, percentage / 100)
        kept_genuine, kept_impostor = np.sort(genuine[is_kept]), np.sort(impostor[is_kept], axis=None)
        kept_results[str(percentage)] = {
            "eer": 100 * float(compute_error_curve(kept_genuine, kept_impostor).compute_eer()),
            "mean_genuine_score": float(kept_genuine.mean()),
            "sample_count": len(kept_genuine),
        }
        if percentage in PLOTTED_PERCENTAGES:
            curve = compute_error_curve(kept_genuine, kept_impostor, list_corner_thresholds(kept_genuine, 300))
            quantiles = kept_impostor[:: len(kept_impostor) // MAX_PLOTTED_SCORE_COUNT + 1].copy()
            kept_scores[percentage] = KeptScores(kept_genuine, quantiles, curve)
    results = {
        "genuine_correlation": compute_spearman(samples.measures[measure], genuine),
        "starting_fnmr": 100 * float(discard_curve.fnmr[0]),
        "fnmr_after_discard": 100 * float(discard_curve.get_fnmr()),
        "discard_area": discard_curve.compute_area(),
        "kept": kept_results,
    }
    return results, MeasureCurves(discard_curve, kept_scores)


def analyze_samples(samples: QualitySamples) -> tuple[dict[str, Any], dict[str, dict[str, MeasureCurves]]]:
    """Return the results by measure, and the curves by recognizer and measure."""
    results: dict[str, Any] = {
        measure: {
            "is_higher_better": MEASURE_SIGNS[measure] > 0,
            "level_correlations": {
                name: compute_spearman(values[samples.distortions == name], samples.levels[samples.distortions == name])
                for name in DISTORTIONS
            },
            "measure_correlations": {name: compute_spearman(values, other) for name, other in samples.measures.items()},
            "recognizers": {},
        }
        for measure, values in samples.measures.items()
    }
    curves: dict[str, dict[str, MeasureCurves]] = {recognizer: {} for recognizer in samples.scores}
    for recognizer in samples.scores:
        genuine, impostor = samples.split_scores(recognizer)
        for measure, result in results.items():
            analysis = analyze_recognition(samples, measure, genuine, impostor)
            result["recognizers"][recognizer], curves[recognizer][measure] = analysis
    return results, curves
