"""The plots and the example faces of report.html."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fsr.evaluation.candidates import BICUBIC, Candidate
from fsr.evaluation.evaluator import Evaluator, RowScores, use_full_precision
from fsr.evaluation.inputs import Inputs
from fsr.metrics.biometric import compute_cmc_curve
from fsr.reporting.html import encode_image, write_page
from fsr.reporting.plots import plot_cmc_curves, plot_det_curves, plot_lines
from fsr.reporting.results import METRIC_FORMATS, build_report_tables

MAX_PLOTTED_RANK = 50
FALSE_MATCH_COUNT = 4

Example = tuple[str, list[tuple[str, str]]]  # A caption, and each face's caption and data URI.


class ReportSection(NamedTuple):
    """One test set's part of the page. The outer keys are headings."""

    name: str
    protocol: dict[str, Any]
    plots: dict[str, dict[str, str]]
    examples: dict[str, dict[str, list[Example]]]


def plot_recognition(evaluator: Evaluator, rows: Mapping[str, RowScores], results: dict[str, Any]) -> dict[str, str]:
    plots, max_rank = {}, min(MAX_PLOTTED_RANK, len(evaluator.protocol.gallery_subjects))
    for name in evaluator.matchers:
        comparisons = {
            row: comparison
            for row, scores in rows.items()
            if name in scores.recognition and (comparison := scores.recognition[name].comparison)
        }
        title = f"DET curves, {name}"
        plots[title] = plot_det_curves({row: comparison.curve for row, comparison in comparisons.items()}, title)
        title = f"CMC curves, {name}"
        cmc_curves = {row: compute_cmc_curve(comparison.ranks, max_rank) for row, comparison in comparisons.items()}
        plots[title] = plot_cmc_curves(cmc_curves, title)
        points = {row: ([result["psnr_y"]], [result["recognizers"][name]["rank1"]]) for row, result in results.items()}
        if any(psnr is not None for (psnr,), _ in points.values()):
            title = f"PSNR against rank-1, {name}"
            plots[title] = plot_lines(
                points, title=title, x_label="PSNR-Y (dB)", y_label="Rank-1 (%)", has_markers=True
            )
    return plots


def plot_sweep(sweep: list[dict[str, Any]]) -> dict[str, str]:
    plots, points_of_title = {}, defaultdict(list)
    for point in sorted((point for point in sweep if point["scale"]), key=lambda point: point["eye_distance"]):
        points_of_title[point["degradation"] + f", shifted by {point['shift']} px" * bool(point["shift"])].append(point)
    models = list(dict.fromkeys(name for point in sweep for name in point["results"]))
    for title, points in points_of_title.items():
        for metric in ("rank1", "psnr_y"):
            series = {}
            for model in models:
                supported = [point for point in points if model in point["results"]]
                values = [point["results"][model][metric] for point in supported]
                series[model] = [point["eye_distance"] for point in supported], values
            if any(value is not None for _, values in series.values() for value in values):
                label = METRIC_FORMATS[metric][0]
                plots[f"{label} against eye distance, {title}"] = plot_lines(
                    series, title=title, x_label="Eye distance of the input (px)", y_label=label, has_markers=True
                )
    return plots


class ExampleRenderer:
    """Chooses probes by the first recognizer's scores, and restores them again."""

    def __init__(self, evaluator: Evaluator, inputs: Inputs, candidates: Mapping[str, Candidate]) -> None:
        self.evaluator, self.protocol, self.inputs, self.candidates = evaluator, evaluator.protocol, inputs, candidates
        self.recognizer = next(iter(evaluator.recognizers))

    def render_probe(self, index: int, models: list[str]) -> list[tuple[str, str]]:
        with use_full_precision(self.evaluator.device):
            faces = [("input", self.inputs.read_inputs([index]))]
            faces += [(name, self.inputs.read_outputs([index], name, self.candidates[name])) for name in models]
        if self.protocol.has_originals:
            faces.append(("original", self.inputs.faces.read_faces([index], self.evaluator.device)))
        return [(caption, encode_image(face[0])) for caption, face in faces]

    def render_gallery_face(self, label: int) -> tuple[str, str]:
        gallery = self.protocol.gallery
        assert gallery
        index = gallery.subject_indices.tolist().index(label)
        face = gallery.read_faces([index], self.evaluator.device)[0]
        return f"gallery: {gallery.records[index].subject}", encode_image(face)

    def list_ranked_examples(self, model: str, scores: RowScores) -> list[Example]:
        recognition, examples = scores.recognition[self.recognizer], []
        measure, values = "identity similarity", recognition.similarities
        if values is None:
            assert recognition.comparison
            measure, values = "genuine score", recognition.comparison.genuine_scores[: len(self.protocol.probes)]
        order = np.argsort(values)
        for label, index in (("Best", order[-1]), ("Median", order[len(order) // 2]), ("Worst", order[0])):
            faces = self.render_probe(index, list(dict.fromkeys([BICUBIC, model])))
            if not self.protocol.has_originals:
                faces.append(self.render_gallery_face(self.protocol.probe_labels[index]))
            examples.append(
                (f"{label}: {self.protocol.probes.records[index].name}, {measure} {values[index]:.3f}", faces)
            )
        return examples

    def list_false_matches(self, model: str, scores: RowScores) -> list[Example]:
        comparison, threshold = (
            scores.recognition[self.recognizer].comparison,
            self.evaluator.match_thresholds[self.recognizer],
        )
        assert comparison
        examples = []
        for index in np.argsort(-comparison.top_impostor_scores[: len(self.protocol.probes)])[:FALSE_MATCH_COUNT]:
            score = comparison.top_impostor_scores[index]
            caption = f"{self.protocol.probes.records[index].name}: impostor score {score:.3f}"
            if threshold is not None:
                caption += f", {'a false match at' if score >= threshold else 'below'} the threshold {threshold:.3f}"
            impostor = self.render_gallery_face(comparison.top_impostor_labels[index])
            examples.append((caption, [*self.render_probe(index, [model]), impostor]))
        return examples


def build_report_section(
    evaluator: Evaluator,
    inputs: Inputs,
    candidates: Mapping[str, Candidate],
    rows: Mapping[str, RowScores],
    metrics: dict[str, Any],
) -> ReportSection:
    renderer = ExampleRenderer(evaluator, inputs, candidates)
    models = [name for name in candidates if name != BICUBIC] or [BICUBIC]
    plots = {
        "Curves": plot_recognition(evaluator, rows, metrics["results"]),
        "Sweep plots": plot_sweep(metrics.get("sweep", [])),
    }
    examples = {
        "Best, median and worst faces": {name: renderer.list_ranked_examples(name, rows[name]) for name in models},
        "Highest impostor scores": {
            name: renderer.list_false_matches(name, rows[name]) for name in models if evaluator.matchers
        },
    }
    return ReportSection(evaluator.protocol.name, metrics["protocol"], plots, examples)


def write_report(path: Path, metrics: dict[str, Any], sections: list[ReportSection]) -> None:
    write_page(path, "evaluation.html", tables=build_report_tables(metrics), sections=sections)
