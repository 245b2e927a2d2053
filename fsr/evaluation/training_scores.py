"""What training needs of evaluation: validation scores during a run, and metrics.json after it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fsr.data.dataset import FaceDataset
from fsr.degradation.base import Degradation
from fsr.evaluation.candidates import (
    BICUBIC,
    HIGH_RESOLUTION,
    Candidate,
    create_bicubic_candidate,
    create_model_candidate,
)
from fsr.evaluation.evaluator import Evaluator, choose_batch_size, name_recognizers
from fsr.evaluation.fitting import fit_recognizers
from fsr.evaluation.inputs import create_probe_inputs
from fsr.evaluation.protocols import create_protocols, create_real_protocol, create_split_protocol
from fsr.evaluation.summary import combine_test_sets, describe_protocol, summarize_row, summarize_rows, write_metrics
from fsr.models.restoration_model import RestorationModel
from fsr.recognition.base import Recognizer
from fsr.reporting.results import format_results_table

__all__ = ["create_validator", "format_results_table", "score_trained_model", "write_metrics"]

RESAMPLE_COUNT = 1000


def create_validator(
    dataset: FaceDataset,
    degradation: Degradation,
    recognizer: Recognizer,
    *,
    seed: int,
    device: torch.device,
    training_image_hashes: frozenset[str],
    max_subject_count: int = 600,
) -> Callable[[Callable[[Tensor], Tensor]], dict[str, float | None]]:
    """Return a function that scores a map from `lr` to `sr` on validation subjects. Undefined metrics are None.

    With `data.gallery_directory` and `data.probe_directory`, the recognition rates come from those.
    """
    fit_recognizers([recognizer], dataset, seed=seed, device=device)
    faces, max_probe_count = dataset.get_split("validation"), dataset.settings.max_probes_per_subject
    protocols = [create_split_protocol("validation", faces, training_image_hashes, max_probe_count, max_subject_count)]
    protocols += filter(None, [create_real_protocol(dataset, training_image_hashes)])
    stages = [
        (
            Evaluator(protocol, name_recognizers([recognizer]), device, choose_batch_size(device), include_rgb=False),
            create_probe_inputs(dataset, protocol, degradation, seed, device),
        )
        for protocol in protocols
    ]

    def validate_model(restore_faces: Callable[[Tensor], Tensor]) -> dict[str, float | None]:
        candidate = Candidate(lambda lr, _: restore_faces(lr))
        rows = [
            summarize_row(evaluator.score_candidate("in training", candidate, inputs)) for evaluator, inputs in stages
        ]
        return {name: rows[0][name] for name in ("psnr_y", "ssim_y", "identity_similarity")} | {
            name: rows[-1][name] for name in ("rank1", "rank5", "eer")
        }

    return validate_model


def score_trained_model(
    model: RestorationModel,
    dataset: FaceDataset,
    degradation: Degradation,
    recognizers: Sequence[Recognizer],
    *,
    seed: int,
    device: torch.device,
    split: str = "test",
) -> dict[str, Any]:
    """Return the content of metrics.json for `model`, which is in eval mode. `recognizers[0]` gives the headline."""
    hashes = model.metadata.training_image_hashes | fit_recognizers(recognizers, dataset, seed=seed, device=device)
    candidates = {BICUBIC: create_bicubic_candidate(dataset.layout.image_size), "model": create_model_candidate(model)}
    test_sets = {}
    for protocol in create_protocols(dataset, split, hashes):
        evaluator = Evaluator(protocol, name_recognizers(recognizers), device, choose_batch_size(device))
        inputs = create_probe_inputs(dataset, protocol, degradation, seed, device)
        rows = {HIGH_RESOLUTION: evaluator.score_originals()}
        rows |= {name: evaluator.score_candidate(name, candidate, inputs) for name, candidate in candidates.items()}
        test_sets[protocol.name] = {
            "protocol": describe_protocol(dataset, evaluator, inputs, candidates, RESAMPLE_COUNT),
            "results": summarize_rows(evaluator, rows, candidates, seed=seed, resample_count=RESAMPLE_COUNT),
        }
    return combine_test_sets(test_sets)
