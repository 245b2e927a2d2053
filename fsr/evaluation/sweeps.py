"""Scoring every model over scales, degradations and misalignments."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from fsr.data.dataset import FaceDataset
from fsr.data.layout import FaceLayout
from fsr.evaluation.candidates import BICUBIC, HIGH_RESOLUTION, Candidate, create_bicubic_candidate
from fsr.evaluation.evaluator import Evaluator, RowScores
from fsr.evaluation.inputs import Inputs
from fsr.evaluation.model_sources import ModelSource, OutputsDirectory
from fsr.evaluation.settings import Condition, EvaluationSettings
from fsr.evaluation.summary import summarize_row
from fsr.faces.alignment import compute_eye_distance


@dataclass(frozen=True)
class ShiftedLayout(FaceLayout):
    """Moves each face `shift` pixels to the right, filling from the canvas's margin."""

    shift: int = 0

    def get_canvases(self, rows: Tensor) -> Tensor:
        return super().get_canvases(rows).roll(self.shift, 3)


def create_candidates(
    sources: Mapping[str, ModelSource], condition: Condition, subdirectory: str
) -> dict[str, Candidate]:
    """Return bicubic and each model that supports `condition`."""
    return {BICUBIC: create_bicubic_candidate(condition.degradation.image_size)} | {
        name: source.create_candidate(condition, subdirectory)
        for name, source in sources.items()
        if not source.explain_mismatch(condition.degradation)
    }


def run_sweep(
    dataset: FaceDataset,
    evaluator: Evaluator,
    sources: Mapping[str, ModelSource],
    conditions: Sequence[Condition],
    settings: EvaluationSettings,
    main_rows: Mapping[str, RowScores],
) -> Iterator[dict[str, Any]]:
    """Yield the first recognizer's results at each condition and shift. `main_rows` has those of `conditions[0]`."""
    protocol, seed, device = evaluator.protocol, settings.seed, evaluator.device
    originals = {0: summarize_row(main_rows[HIGH_RESOLUTION])}
    for condition in conditions:
        degradation, candidates = condition.degradation, create_candidates(sources, condition, "")
        gallery = (
            Inputs(protocol.gallery, degradation, seed, device)
            if protocol.gallery and settings.restore_gallery
            else None
        )
        for shift in dict.fromkeys((0, *settings.sweep.shifts)):
            layout = ShiftedLayout(dataset.layout.image_size, shift=shift)
            inputs = Inputs(replace(protocol.probes, layout=layout), degradation, seed, device)
            if shift not in originals:
                originals[shift] = summarize_row(evaluator.score_candidate(HIGH_RESOLUTION, None, inputs))
            results = {HIGH_RESOLUTION: originals[shift]}
            for name, candidate in candidates.items():
                if condition is conditions[0] and not shift:
                    results[name] = summarize_row(main_rows[name])
                elif not isinstance(sources.get(name), OutputsDirectory):
                    results[name] = summarize_row(evaluator.score_candidate(name, candidate, inputs, gallery))
            yield {
                "degradation": condition.config["name"],
                "scale": degradation.scale,
                "eye_distance": degradation.scale
                and compute_eye_distance(dataset.reference_landmarks) / degradation.scale,
                "shift": shift,
                "results": results,
            }
