"""One run of `fsr evaluate`: every check first, then the scoring, then the files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fsr.data.dataset import FaceDataset
from fsr.evaluation.candidates import HIGH_RESOLUTION
from fsr.evaluation.complexity import measure_complexity
from fsr.evaluation.evaluator import Evaluator, choose_batch_size, name_recognizers
from fsr.evaluation.fitting import fit_recognizers
from fsr.evaluation.groups import Groups, summarize_groups
from fsr.evaluation.image_exchange import INPUT_DIRECTORY_NAME, list_stems, write_inputs
from fsr.evaluation.inputs import Inputs, create_probe_inputs
from fsr.evaluation.model_sources import ModelSource, OutputsDirectory
from fsr.evaluation.pairs import PairProtocol, read_pairs_file
from fsr.evaluation.probe_outputs import iterate_probe_rows, write_embeddings, write_probe_table, write_scores
from fsr.evaluation.protocols import Protocol, create_protocols, create_real_protocol
from fsr.evaluation.report import ReportSection, build_report_section, write_report
from fsr.evaluation.settings import Condition, EvaluationSettings
from fsr.evaluation.summary import combine_test_sets, describe_protocol, summarize_rows, write_metrics
from fsr.evaluation.sweeps import create_candidates, run_sweep
from fsr.io.atomic_write import write_file
from fsr.metrics.perceptual import create_lpips
from fsr.recognition.base import Recognizer
from fsr.reporting.results import METRIC_FORMATS, build_results_table
from fsr.reporting.tables import format_latex_table, format_markdown_table


class PreparedTestSet(NamedTuple):
    protocol: Protocol
    subdirectory: str  # Of its exchanged images, embeddings and scores. Empty where there is one test set.
    probe_inputs: Inputs
    gallery_inputs: Inputs | None
    probe_groups: list[str] | None
    pairs: PairProtocol | None
    pair_inputs: list[Inputs]
    degraded_inputs: list[Inputs]  # All that a model restores.


@dataclass
class EvaluationRun:
    dataset: FaceDataset
    sources: Mapping[str, ModelSource]
    recognizers: Sequence[Recognizer]
    conditions: Sequence[Condition]  # The first gives the main table; all of them give the sweep.
    settings: EvaluationSettings
    device: torch.device
    output_directory: Path
    probe_records: list[dict[str, Any]] = field(default_factory=list)
    report_sections: list[ReportSection] = field(default_factory=list)

    def prepare_test_sets(self) -> list[PreparedTestSet]:
        dataset, settings, degradation = self.dataset, self.settings, self.conditions[0].degradation
        groups = settings.groups_file and Groups(settings.groups_file)
        pair_list = read_pairs_file(settings.pairs_file, dataset) if settings.pairs_file else None
        hashes = fit_recognizers(self.recognizers, dataset, seed=settings.seed, device=self.device)
        hashes = hashes.union(*(source.get_training_image_hashes() for source in self.sources.values()))
        real_protocol = create_real_protocol(dataset, hashes)
        protocols = [real_protocol] if real_protocol else create_protocols(dataset, settings.split, hashes)
        test_sets: list[PreparedTestSet] = []
        for protocol in protocols:
            probe_inputs = create_probe_inputs(dataset, protocol, degradation, settings.seed, self.device)
            gallery_inputs = None
            if protocol.gallery and settings.restore_gallery:
                gallery_inputs = Inputs(protocol.gallery, degradation, settings.seed, self.device)
            pairs = PairProtocol(pair_list, dataset, hashes) if pair_list is not None and not test_sets else None
            pair_inputs = [
                Inputs(faces, degradation, settings.seed, self.device) for faces in (pairs.face_sets if pairs else [])
            ]
            degraded_inputs = [
                *filter(None, [probe_inputs, gallery_inputs]),
                *pair_inputs[not settings.restore_gallery :],
            ]
            subdirectory = protocol.name if len(protocols) > 1 else ""
            output_directories = [source for source in self.sources.values() if isinstance(source, OutputsDirectory)]
            stems = (
                list_stems(subdirectory, degraded_inputs) if output_directories or settings.save_degraded_probes else []
            )
            for source in output_directories:
                source.images.match_files(stems)
            probe_groups = groups.assign_groups(protocol.probe_subjects) if groups else None
            test_sets.append(
                PreparedTestSet(
                    protocol,
                    subdirectory,
                    probe_inputs,
                    gallery_inputs,
                    probe_groups,
                    pairs,
                    pair_inputs,
                    degraded_inputs,
                )
            )
        return test_sets

    def score_test_set(self, test_set: PreparedTestSet, evaluator: Evaluator) -> dict[str, Any]:
        settings, inputs, condition = self.settings, test_set.probe_inputs, self.conditions[0]
        candidates = create_candidates(self.sources, condition, test_set.subdirectory)
        rows = {HIGH_RESOLUTION: evaluator.score_originals()}
        for name, candidate in candidates.items():
            rows[name] = evaluator.score_candidate(name, candidate, inputs, test_set.gallery_inputs)
        bootstrap: dict[str, Any] = {"seed": settings.seed, "resample_count": settings.metrics.resample_count}
        results = summarize_rows(evaluator, rows, candidates, **bootstrap)
        protocol = describe_protocol(self.dataset, evaluator, inputs, candidates, settings.metrics.resample_count)
        protocol |= {"restore_gallery": bool(test_set.gallery_inputs), "device": str(self.device)}
        if protocol["degradation"] != "real":
            protocol |= {"degradation": condition.config["name"], "degradation_settings": condition.config}
        metrics: dict[str, Any] = {"protocol": protocol, "results": results}
        for name, candidate in candidates.items():
            if candidate.module is not None:
                lr = inputs.read_inputs(
                    next(inputs.faces.iterate_indices(evaluator.batch_size)), candidate.takes_any_size
                )
                results[name]["complexity"] = measure_complexity(candidate.module, lr)
        if pairs := test_set.pairs:
            protocol["pairs"] = pairs.describe_pairs()
            pair_results = pairs.score_candidates(evaluator, candidates, test_set.pair_inputs, settings.restore_gallery)
            for name, values_of_recognizer in pair_results.items():
                results[name] |= next(iter(values_of_recognizer.values()))
                for recognizer, values in values_of_recognizer.items():
                    results[name]["recognizers"][recognizer] |= values
        if test_set.probe_groups:
            metrics["groups"] = summarize_groups(evaluator, rows, candidates, test_set.probe_groups, **bootstrap)
        if len(self.conditions) > 1 or settings.sweep.shifts:
            metrics["sweep"] = list(run_sweep(self.dataset, evaluator, self.sources, self.conditions, settings, rows))
        self.probe_records += iterate_probe_rows(test_set.protocol, rows, test_set.probe_groups)
        self.report_sections.append(build_report_section(evaluator, inputs, candidates, rows, metrics))
        if settings.save_degraded_probes:
            write_inputs(self.output_directory / INPUT_DIRECTORY_NAME, test_set.subdirectory, test_set.degraded_inputs)
        if settings.save_embeddings:
            write_embeddings(self.output_directory / "embeddings" / test_set.subdirectory, test_set.protocol, rows)
        if settings.save_scores:
            write_scores(self.output_directory / "scores" / test_set.subdirectory, evaluator, rows)
        return metrics

    def evaluate_models(self) -> dict[str, Any]:
        """Write every output, and return the content of metrics.json."""
        settings, results = self.settings, {}
        compute_lpips = create_lpips(self.device) if settings.metrics.lpips else None
        for test_set in self.prepare_test_sets():
            evaluator = Evaluator(
                test_set.protocol,
                name_recognizers(self.recognizers),
                self.device,
                settings.batch_size or choose_batch_size(self.device),
                settings.metrics.crop_border,
                compute_lpips=compute_lpips,
            )
            results[test_set.protocol.name] = self.score_test_set(test_set, evaluator)
        metrics = combine_test_sets(results)
        write_metrics(self.output_directory / "metrics.json", metrics)
        write_probe_table(self.output_directory / "per_image.csv", self.probe_records)
        write_file(
            self.output_directory / "results.md",
            format_markdown_table(build_results_table(metrics, list(METRIC_FORMATS))),
        )
        write_file(self.output_directory / "results.tex", format_latex_table(build_results_table(metrics)))
        write_report(self.output_directory / "report.html", metrics, self.report_sections)
        return metrics
