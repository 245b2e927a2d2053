"""Building what a run trains and scores with from its settings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fsr.data.dataset import FaceDataset
from fsr.degradation.augmentation import Augmentation
from fsr.degradation.base import Degradation
from fsr.degradation.registry import DEGRADATIONS
from fsr.devices import has_fast_bfloat16
from fsr.errors import InputError
from fsr.losses.objective import Objective
from fsr.models.base import Restorer
from fsr.models.loading import resolve_model_path
from fsr.models.restoration_model import create_restorer
from fsr.ops.resize import convert_to_size
from fsr.recognition.base import Recognizer
from fsr.recognition.registry import choose_default_recognizer, create_recognizer
from fsr.registry import create_validated
from fsr.serialization import ModelMetadata, read_model_file
from fsr.training.checkpoint import Checkpoint
from fsr.training.settings import TrainingSettings
from fsr.training.step import BatchSynthesis, TrainingStep


@dataclass
class Components:
    dataset: FaceDataset
    step: TrainingStep
    metadata: ModelMetadata
    recognizers: list[Recognizer]  # For scoring. The first gives the headline metrics.

    @property
    def degradation(self) -> Degradation:
        return self.step.synthesis.degradation

    @property
    def is_trainable(self) -> bool:
        return is_trainable(self.step.restorer)


def is_trainable(restorer: Restorer) -> bool:
    return any(parameter.requires_grad for parameter in restorer.parameters())


def merge_unique(*lists: list[Any]) -> list[Any]:
    items = [item for items in lists for item in items]
    return [item for index, item in enumerate(items) if item and item not in items[:index]]


def load_initial_weights(restorer: Restorer, metadata: ModelMetadata, model: str) -> None:
    """Load `model` into `restorer`, and make `metadata` inherit everything that it derives from."""
    weights, initial = read_model_file(resolve_model_path(model))
    try:
        restorer.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"initial_weights={model} is {initial.model} for scale={initial.scale} and image_size="
            f"{list(initial.image_size)}, which does not fit this run's model. Use those settings."
        ) from error
    metadata.training_image_hashes = initial.training_image_hashes
    metadata.loss_recognizers, metadata.terms = initial.loss_recognizers, initial.terms
    metadata.training_data = initial.training_data


def create_scoring_recognizers(
    settings: TrainingSettings, dataset: FaceDataset, metadata: ModelMetadata
) -> list[Recognizer]:
    loss_families = {identity.family for identity in metadata.loss_recognizers}
    config = settings.evaluation_recognizer
    config = choose_default_recognizer(loss_families) if config["name"] == "auto" else config
    headline = create_recognizer(config, dataset.reference_landmarks, "evaluation_recognizer")
    if settings.monitor == "rank1" and headline.identity.family in loss_families:
        raise InputError(
            f"monitor=rank1 needs a recognizer outside the loss, but {headline.identity.name} is in it. "
            "Choose another evaluation_recognizer."
        )
    if settings.monitor == "rank1" and not (dataset.listing.has_identities or settings.data.probe_directory):
        raise InputError("monitor=rank1 needs identities. Use one directory a subject, or add data.identity_file=FILE.")
    return [headline, *(create_recognizer(extra, dataset.reference_landmarks) for extra in settings.extra_recognizers)]


def create_components(settings: TrainingSettings, device: torch.device, checkpoint: Checkpoint | None) -> Components:
    """Build everything on the CPU. Faces are prepared here only if their reference landmarks must be estimated."""
    image_size = convert_to_size(settings.image_size)
    degradation = DEGRADATIONS.create_instance(settings.degradation, scale=settings.scale, image_size=image_size)
    augmentation = create_validated(Augmentation, settings.augmentation | {"image_size": image_size}, "augmentation.")
    dataset = FaceDataset(settings.data, image_size=image_size, scale=settings.scale, device=device)
    dataset.check_degradation(settings.degradation["name"])

    torch.manual_seed(settings.seed % 2**63)
    if checkpoint:
        metadata = checkpoint.metadata
        dataset.reference_landmarks = np.array(metadata.reference_landmarks)
        restorer = create_restorer(metadata)
        restorer.load_state_dict(checkpoint.weights)
    else:
        metadata = ModelMetadata(
            model=settings.model,
            scale=degradation.scale,
            image_size=image_size,
            reference_landmarks=dataset.reference_landmarks.tolist(),
            degradation={"name": "paired"} if dataset.layout.low_resolution_size else settings.degradation,
        )
        restorer = create_restorer(metadata)
        if settings.initial_weights:
            load_initial_weights(restorer, metadata, settings.initial_weights)

    loss_configs = [settings.loss_recognizer, *settings.loss.extra_recognizers]
    loss_configs = loss_configs if settings.loss.identity_weights and is_trainable(restorer) else []
    loss_recognizers = [create_recognizer(one, dataset.reference_landmarks, "loss_recognizer") for one in loss_configs]
    metadata.loss_recognizers = merge_unique(metadata.loss_recognizers, [one.identity for one in loss_recognizers])
    metadata.terms = merge_unique(metadata.terms, [settings.data.terms], [one.terms for one in loss_recognizers])
    metadata.training_data = merge_unique(metadata.training_data, [settings.data.name])
    recognizers = create_scoring_recognizers(settings, dataset, metadata)
    recognizers += [one for one in loss_recognizers[:1] if all(one.identity != other.identity for other in recognizers)]

    precision = settings.trainer.precision
    use_bfloat16 = precision == "bf16" or (precision == "auto" and has_fast_bfloat16(device))
    synthesis = BatchSynthesis(dataset.layout, augmentation, degradation)
    step = TrainingStep(synthesis, restorer, Objective(settings.loss, loss_recognizers), use_bfloat16)
    return Components(dataset, step, metadata, recognizers)
