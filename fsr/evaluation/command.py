"""Building what `fsr evaluate` needs from its settings, and refusing what cannot work before any scoring."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from fsr.data.dataset import FaceDataset
from fsr.data.settings import DataSettings
from fsr.degradation.registry import DEGRADATIONS
from fsr.devices import resolve_device
from fsr.errors import InputError
from fsr.evaluation.fitting import fit_recognizers
from fsr.evaluation.model_sources import ModelSource, open_model_sources
from fsr.evaluation.run import EvaluationRun
from fsr.evaluation.settings import Condition, EvaluationSettings
from fsr.io.output_directory import create_output_directory
from fsr.metrics.fidelity import SSIM_WINDOW_SIZE
from fsr.metrics.perceptual import MIN_LPIPS_LENGTH
from fsr.ops.resize import convert_to_size
from fsr.recognition.base import Recognizer
from fsr.recognition.registry import choose_default_recognizer, create_recognizer


def choose_data_root(data: DataSettings) -> DataSettings:
    """Without `data.root`, the gallery or the first test set stands in for it, and so gives the framing."""
    directory = data.gallery_directory or next(iter(data.test_roots.values()), None)
    needs_root = data.name == "image_directory" or (data.name == "orl" and data.alignment == "none")
    return replace(data, name="image_directory", root=directory) if directory and needs_root and not data.root else data


def create_conditions(
    settings: EvaluationSettings, dataset: FaceDataset, read_degradation_config: Callable[[str], dict[str, Any]]
) -> list[Condition]:
    """Return the main condition, and then the sweep's others."""
    main, conditions = settings.degradation, dict[tuple[str, int | None], Condition]()
    configs = [main if name == main["name"] else read_degradation_config(name) for name in settings.sweep.degradations]
    for config, scale in [
        (main, settings.scale),
        *product(configs or [main], settings.sweep.scales or [settings.scale]),
    ]:
        degradation = DEGRADATIONS.create_instance(config, scale=scale, image_size=dataset.layout.image_size)
        conditions.setdefault((config["name"], degradation.scale), Condition(config, degradation.to(dataset.device)))
    return list(conditions.values())


def check_settings(dataset: FaceDataset, settings: EvaluationSettings, conditions: Sequence[Condition]) -> None:
    layout, crop_border = dataset.layout, settings.metrics.crop_border
    if min(layout.image_size) - 2 * crop_border < SSIM_WINDOW_SIZE:
        raise InputError(f"metrics.crop_border={crop_border} leaves under {SSIM_WINDOW_SIZE} px for SSIM. Lower it.")
    if settings.metrics.lpips and min(layout.image_size) < MIN_LPIPS_LENGTH:
        raise InputError(f"metrics.lpips=true needs an image_size of at least {MIN_LPIPS_LENGTH}. Raise it.")
    if max(settings.sweep.shifts, default=0) > layout.margin:
        raise InputError(
            f"sweep.shifts={list(settings.sweep.shifts)} exceeds the faces' margin. Use up to {layout.margin}."
        )
    if (len(conditions) > 1 or settings.sweep.shifts) and (
        layout.low_resolution_size or dataset.settings.probe_directory
    ):
        raise InputError("A sweep degrades originals, but these inputs are real images. Remove the sweep settings.")
    dataset.check_degradation(settings.degradation["name"])


def create_recognizers(
    settings: EvaluationSettings, dataset: FaceDataset, sources: Mapping[str, ModelSource]
) -> list[Recognizer]:
    """`auto` is outside every model's loss, with the shipped recognizer beside it if that was in one."""
    in_loss = [
        identity for source in sources.values() if source.metadata for identity in source.metadata.loss_recognizers
    ]
    config, extras = settings.evaluation_recognizer, settings.extra_recognizers
    if config["name"] == "auto":
        config = choose_default_recognizer({identity.family for identity in in_loss})
        if any(identity.name == "compact" for identity in in_loss) and "compact" not in (config["name"], *extras):
            extras = [*extras, "compact"]
    headline = create_recognizer(config, dataset.reference_landmarks, "evaluation_recognizer")
    others = [create_recognizer(extra, dataset.reference_landmarks, "extra_recognizers") for extra in extras]
    return [recognizer.to(dataset.device) for recognizer in (headline, *others)]


def run_evaluation(
    settings: EvaluationSettings, read_degradation_config: Callable[[str], dict[str, Any]]
) -> tuple[Path, dict[str, Any] | None]:
    """Return the output directory and, except for a study, the content of metrics.json."""
    device, seed = resolve_device(settings.device), settings.seed
    dataset = FaceDataset(
        choose_data_root(settings.data),
        image_size=convert_to_size(settings.image_size),
        scale=settings.scale,
        device=device,
    )
    if settings.study == "quality":
        from fsr.evaluation.quality_study import run_quality_study

        recognizers = create_recognizers(settings, dataset, {})
        directory = create_output_directory(settings.output_directory, "quality")
        hashes = fit_recognizers(recognizers, dataset, seed=seed, device=device)
        run_quality_study(
            dataset,
            recognizers,
            directory,
            seed=seed,
            device=device,
            split=settings.split,
            training_image_hashes=hashes,
        )
        return directory, None
    conditions = create_conditions(settings, dataset, read_degradation_config)
    check_settings(dataset, settings, conditions)
    sources = open_model_sources(
        settings.models, dataset, conditions, seed=seed, device=device, check_framing=settings.check_framing
    )
    recognizers = create_recognizers(settings, dataset, sources)
    directory = create_output_directory(settings.output_directory, "evaluate")
    run = EvaluationRun(dataset, sources, recognizers, conditions, settings, device, directory)
    try:
        return directory, run.evaluate_models()
    finally:
        if settings.output_directory is None and not any(directory.iterdir()):
            directory.rmdir()
