"""The quality study's tables, plots and page."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from fsr.metrics.biometric import ErrorCurve
from fsr.quality.discard import MAX_DISCARD_FRACTION, DiscardCurve
from fsr.reporting.html import encode_image, write_page
from fsr.reporting.plots import plot_det_curves, plot_histograms, plot_lines
from fsr.reporting.tables import Table

PLOTTED_PERCENTAGES = (100, 80, 60, 40)


class KeptScores(NamedTuple):
    genuine: np.ndarray
    impostor: np.ndarray  # Evenly spaced quantiles.
    error_curve: ErrorCurve


class MeasureCurves(NamedTuple):
    discard_curve: DiscardCurve
    kept_scores: dict[int, KeptScores]  # By the percentage of each subject's samples that is kept.


def format_correlation(value: float | None) -> str:
    return "–" if value is None else f"{value:+z.2f}"


def label_results(metrics: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{name} {'↑' if row['is_higher_better'] else '↓'}": row for name, row in metrics["results"].items()}


def build_correlation_table(metrics: Mapping[str, Any], key: str) -> Table:
    results = label_results(metrics)
    rows = [[label, *map(format_correlation, result[key].values())] for label, result in results.items()]
    return Table(["Measure", *(name.replace("_", " ") for name in next(iter(results.values()))[key])], rows)


def build_discard_table(metrics: Mapping[str, Any], recognizer: str) -> Table:
    """The rows are in order of their error-versus-discard area."""
    results = {label: result["recognizers"][recognizer] for label, result in label_results(metrics).items()}
    rows = [
        [
            label,
            format_correlation(result["genuine_correlation"]),
            f"{result['discard_area']:.5f}",
            f"{result['fnmr_after_discard']:.2f}",
            *(f"{result['kept'][str(percentage)]['eer']:.2f}" for percentage in PLOTTED_PERCENTAGES),
        ]
        for label, result in sorted(results.items(), key=lambda item: item[1]["discard_area"])
    ]
    header = ["Measure", "Spearman", "Area", "FNMR %", *(f"EER % ({kept})" for kept in PLOTTED_PERCENTAGES)]
    protocol, starting_fnmr = metrics["protocol"], next(iter(results.values()))["starting_fnmr"]
    notes = [
        f"{protocol['data']} {protocol['test_set']} under {recognizer}: {protocol['sample_count']:,} distorted probes "
        f"of {protocol['probe_subject_count']:,} subjects. Spearman's correlation is with the genuine score.",
        f"Area and FNMR: the worst {MAX_DISCARD_FRACTION:.0%} of pairs are discarded, from an FNMR of "
        f"{starting_fnmr:.2f}%. EER: that percentage of each subject's probes is kept.",
    ]
    return Table(header, rows, 1, notes)


def plot_overview(metrics: Mapping[str, Any], recognizer: str, curves: Mapping[str, MeasureCurves]) -> dict[str, str]:
    fractions = np.linspace(0, 0.5, 201)
    discard = {name: (100 * fractions, 100 * part.discard_curve.get_fnmr(fractions)) for name, part in curves.items()}
    title = "Error versus discard"
    plots = {title: plot_lines(discard, title=title, x_label="Pairs discarded (%)", y_label="False non-match rate (%)")}
    kept = {name: result["recognizers"][recognizer]["kept"] for name, result in metrics["results"].items()}
    for key, title, y_label in (("eer", "EER", "EER (%)"), ("mean_genuine_score", "Mean genuine score", "Score")):
        series = {
            name: ([100 - int(percentage) for percentage in points], [point[key] for point in points.values()])
            for name, points in kept.items()
        }
        plots[title] = plot_lines(series, title=title, x_label="Each subject's probes discarded (%)", y_label=y_label)
    return plots


def plot_kept_scores(measure: str, kept_scores: Mapping[int, KeptScores]) -> dict[str, str]:
    labelled = {f"best {percentage}%": scores for percentage, scores in kept_scores.items()}
    samples = {
        f"{kind}, {label}": getattr(scores, kind)
        for kind in ("genuine", "impostor")
        for label, scores in labelled.items()
    }
    histogram_title, det_title = f"Scores, kept by {measure}", f"DET curves, kept by {measure}"
    return {
        histogram_title: plot_histograms(samples, title=histogram_title, x_label="Score"),
        det_title: plot_det_curves({label: scores.error_curve for label, scores in labelled.items()}, det_title),
    }


def write_quality_report(
    path: Path,
    metrics: Mapping[str, Any],
    curves: Mapping[str, Mapping[str, MeasureCurves]],
    examples: Mapping[str, Tensor],
) -> None:
    """`curves` is by recognizer and measure. `examples` holds one face at each level of each distortion."""
    sections = [
        {
            "recognizer": recognizer,
            "table": build_discard_table(metrics, recognizer),
            "overview": plot_overview(metrics, recognizer, measures),
            "measures": {name: plot_kept_scores(name, part.kept_scores) for name, part in measures.items()},
        }
        for recognizer, measures in curves.items()
    ]
    write_page(
        path,
        "quality.html",
        sections=sections,
        level_table=build_correlation_table(metrics, "level_correlations"),
        measure_table=build_correlation_table(metrics, "measure_correlations"),
        examples=[
            [(f"{name.replace('_', ' ')} {level}", encode_image(face)) for level, face in enumerate(faces, 1)]
            for name, faces in examples.items()
        ],
        protocol=metrics["protocol"],
    )
