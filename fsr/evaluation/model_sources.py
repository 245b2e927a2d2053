"""The kinds of entry in `models=`: a model file, a method to fit, a TorchScript file, or another tool's outputs."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fsr.data.dataset import FaceDataset
from fsr.degradation.base import Degradation
from fsr.errors import InputError
from fsr.evaluation.candidates import BICUBIC, HIGH_RESOLUTION, Candidate, create_model_candidate, describe_metadata
from fsr.evaluation.evaluator import make_names_unique
from fsr.evaluation.fitting import fit_restorer
from fsr.evaluation.image_exchange import OutputImages
from fsr.evaluation.settings import Condition
from fsr.faces.alignment import compute_eye_distance
from fsr.io.hashes import compute_sha256
from fsr.io.torchscript import load_torchscript
from fsr.models.base import Restorer
from fsr.models.loading import MODEL_FILE_NAME, PRETRAINED_MODELS, load_model, resolve_model_path
from fsr.models.registry import MODELS, list_methods, read_method_config
from fsr.models.restoration_model import RestorationModel, create_restorer
from fsr.serialization import ModelMetadata, parse_metadata

logger = logging.getLogger(__name__)

MAX_FRAMING_DIFFERENCE = 0.1  # The mean landmark distance, in eye distances.


def format_size(size: Sequence[int]) -> str:
    return "×".join(map(str, size))


class ModelSource:
    metadata: ModelMetadata | None = None

    def get_training_image_hashes(self) -> frozenset[str]:
        return self.metadata.training_image_hashes if self.metadata else frozenset()

    def explain_mismatch(self, degradation: Degradation) -> str | None:
        """Return why the model cannot take the results of `degradation`, or None if it can."""
        assert self.metadata
        if (image_size := self.metadata.image_size) != degradation.image_size:
            return (
                f"it returns {format_size(image_size)} faces, which needs image_size=[{image_size[0]},{image_size[1]}]"
            )
        if self.metadata.scale not in (None, degradation.scale):
            return f"it needs scale={self.metadata.scale} and a degradation of fixed scale"
        return None

    def explain_framing(self, reference_landmarks: np.ndarray) -> str | None:
        """Return how the model's framing differs from the data's, or None if it suits."""
        if self.metadata is None:
            return None
        distance = np.linalg.norm(reference_landmarks - self.metadata.reference_landmarks, axis=1).mean()
        is_different = distance > MAX_FRAMING_DIFFERENCE * compute_eye_distance(reference_landmarks)
        return f"its landmarks lie {distance:.1f} px from the data's" if is_different else None

    def create_candidate(self, condition: Condition, subdirectory: str) -> Candidate:
        """`subdirectory` is where a directory of outputs holds the current test set."""
        raise NotImplementedError


class ModelFile(ModelSource):
    def __init__(self, path: Path, device: torch.device) -> None:
        model = load_model(path, device)
        self.metadata = model.metadata
        self.candidate = create_model_candidate(model, weights_sha256=compute_sha256(path))

    def create_candidate(self, condition: Condition, subdirectory: str) -> Candidate:
        return self.candidate


class TorchScriptFile(ModelSource):
    """A file from another tool has no metadata, so a trial input shows which sizes it takes."""

    def __init__(self, path: Path, device: torch.device) -> None:
        module, metadata_json = load_torchscript(path)
        self.module, self.device = module.to(device), device
        self.metadata = parse_metadata(metadata_json, path) if metadata_json else None
        self.description = {"weights_sha256": compute_sha256(path)}
        if not self.get_training_image_hashes():
            logger.info("%s records no training images, so subjects that it was trained on cannot be left out.", path)

    def explain_mismatch(self, degradation: Degradation) -> str | None:
        if self.metadata:
            return super().explain_mismatch(degradation)
        lr, expected = torch.zeros(2, 3, *degradation.input_size, device=self.device), (2, 3, *degradation.image_size)
        try:
            with torch.no_grad():
                sr = self.module(lr)
        except (RuntimeError, torch.jit.Error) as error:
            return f"it fails on a {tuple(lr.shape)} batch: {str(error).strip().splitlines()[-1]}"
        actual = tuple(sr.shape) if isinstance(sr, torch.Tensor) else type(sr).__name__
        return None if actual == expected else f"it maps {tuple(lr.shape)} to {actual}, not to {expected}"

    def create_candidate(self, condition: Condition, subdirectory: str) -> Candidate:
        candidate = Candidate(lambda lr, _: self.module(lr), module=self.module, description=self.description)
        return describe_metadata(candidate, self.metadata) if self.metadata else candidate


class Method(ModelSource):
    """A closed-form method, fitted on the training subjects for each condition."""

    def __init__(self, config: dict[str, Any], dataset: FaceDataset, seed: int, device: torch.device) -> None:
        self.config, self.dataset, self.seed, self.device = config, dataset, seed, device
        self.has_closed_form = MODELS.get_class(config["name"]).fit is not Restorer.fit
        self.needs_fitting = self.has_closed_form or bool(config.get("back_projection_steps"))
        self.fitted: tuple[Condition, Candidate] | None = None

    def get_training_image_hashes(self) -> frozenset[str]:
        records = self.dataset.get_split("train").records if self.needs_fitting else []
        return frozenset(record.content_hash for record in records)

    def create_metadata(self, degradation: Degradation) -> ModelMetadata:
        landmarks = self.dataset.reference_landmarks.tolist()
        return ModelMetadata(
            model=self.config, scale=degradation.scale, image_size=degradation.image_size, reference_landmarks=landmarks
        )

    def explain_mismatch(self, degradation: Degradation) -> str | None:
        try:
            restorer = create_restorer(self.create_metadata(degradation))
        except InputError as error:
            return str(error).rstrip(".")
        if not self.has_closed_form and any(parameter.requires_grad for parameter in restorer.parameters()):
            name = self.config["name"]
            raise InputError(
                f"{name} learns by gradient descent. Run fsr train model={name}, then evaluate its output."
            )
        return None

    def create_candidate(self, condition: Condition, subdirectory: str) -> Candidate:
        if self.fitted is None or self.fitted[0] is not condition:
            metadata = self.create_metadata(condition.degradation)
            metadata.degradation, metadata.training_image_hashes = condition.config, self.get_training_image_hashes()
            with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
                torch.manual_seed(self.seed)
                restorer = create_restorer(metadata).to(self.device)
                if self.needs_fitting:
                    faces = self.dataset.get_split("train")
                    logger.info("Fitting %s in closed form on %d images.", self.config["name"], len(faces))
                    fit_restorer(restorer, faces, condition.degradation, seed=self.seed, device=self.device)
            model = RestorationModel(restorer, metadata).eval()
            self.fitted = condition, create_model_candidate(model, fitting="closed form, with no gradient steps")
        return self.fitted[1]


class OutputsDirectory(ModelSource):
    """Another tool's outputs, which answer the inputs of one degradation only."""

    def __init__(self, directory: Path, degradation: Degradation) -> None:
        self.images, self.degradation = OutputImages(directory, degradation.image_size), degradation

    def explain_mismatch(self, degradation: Degradation) -> str | None:
        return None if degradation is self.degradation else "it holds the outputs for one degradation"

    def create_candidate(self, condition: Condition, subdirectory: str) -> Candidate:
        return Candidate(
            lambda lr, names: self.images.read_images(subdirectory, names).to(lr.device),
            description={"kind": "another tool's outputs"},
        )


def open_model_source(
    entry: str | dict[str, Any], dataset: FaceDataset, degradation: Degradation, seed: int, device: torch.device
) -> tuple[str, ModelSource]:
    """Return the row name and the source. A name means the method or pretrained model; `./NAME` means the path."""
    if isinstance(entry, dict) or entry in list_methods():
        config = dict(entry) if isinstance(entry, dict) else read_method_config(entry) | {"row_name": entry}
        return config.pop("row_name", config["name"]), Method(config, dataset, seed, device)
    path = Path(entry).expanduser()
    if entry not in PRETRAINED_MODELS:
        if not path.exists():
            raise InputError(
                f"{entry} is not a model. Give a model file, a training output directory, a TorchScript .pt file, a "
                f"directory of outputs, or one of: {', '.join([*PRETRAINED_MODELS, *list_methods()])}."
            )
        if path.is_dir() and not any((path / name).exists() for name in (MODEL_FILE_NAME, "last.ckpt")):
            return path.resolve().name, OutputsDirectory(path, degradation)
    path = resolve_model_path(entry)
    name = path.resolve().parent.name if path.stem == "model" else path.stem
    if path.suffix.lower() in (".pt", ".ts", ".torchscript"):
        return name + path.suffix, TorchScriptFile(path, device)
    return name, ModelFile(path, device)


def explain_refusal(
    source: ModelSource, dataset: FaceDataset, conditions: Sequence[Condition], check_framing: bool
) -> str | None:
    reasons = [source.explain_mismatch(condition.degradation) for condition in conditions]
    if all(reasons):
        sizes = dict.fromkeys(format_size(condition.degradation.input_size) for condition in conditions)
        return f"supports none of the requested scales (inputs of {', '.join(sizes)}): {reasons[0]}."
    if check_framing and (reason := source.explain_framing(dataset.reference_landmarks)):
        return (
            f"was trained on another framing: {reason}. Use the data.alignment of its training, or add "
            "check_framing=false to score it on this framing."
        )
    return None


def open_model_sources(
    entries: Sequence[str | dict[str, Any]] | None,
    dataset: FaceDataset,
    conditions: Sequence[Condition],
    *,
    seed: int,
    device: torch.device,
    check_framing: bool = True,
) -> dict[str, ModelSource]:
    """Open `entries`, refusing one that suits no condition. None selects the pretrained models that suit one."""
    names, sources = [], []
    for entry in PRETRAINED_MODELS if entries is None else entries:
        if entry in (BICUBIC, {"name": BICUBIC, "row_name": BICUBIC}):  # Every table has this row.
            continue
        name, source = open_model_source(entry, dataset, conditions[0].degradation, seed, device)
        if not (reason := explain_refusal(source, dataset, conditions, check_framing)):
            names.append(name)
            sources.append(source)
        elif entries is not None:
            raise InputError(f"The model {name} {reason}")
    return dict(zip(make_names_unique(names, (HIGH_RESOLUTION, BICUBIC)), sources, strict=True))
