"""The one resolver of `MODEL`: a pretrained model's name, a model file or a training output directory."""

from pathlib import Path

import torch

from fsr.devices import resolve_device
from fsr.errors import InputError
from fsr.models.registry import MODELS
from fsr.models.restoration_model import RestorationModel, create_restorer
from fsr.paths import CHECKPOINT_DIRECTORY
from fsr.serialization import read_model_file

MODEL_FILE_NAME = "model.safetensors"
PRETRAINED_MODELS = ("face_unet_x8", "face_unet_blind")


def resolve_model_path(model: str | Path) -> Path:
    if model in PRETRAINED_MODELS:
        return CHECKPOINT_DIRECTORY / f"{model}.safetensors"
    path = Path(model).expanduser()
    if path.is_file():
        return path
    if (path / MODEL_FILE_NAME).is_file():
        return path / MODEL_FILE_NAME
    if (path / "last.ckpt").is_file():
        raise InputError(f"The run in {path} is unfinished. Finish it with: fsr train resume_from={path}")
    raise InputError(
        f"{model} is not a model. Give a .safetensors file, a training output directory, "
        f"or one of: {', '.join(PRETRAINED_MODELS)}."
    )


def load_model(model: str | Path, device: str | torch.device = "cpu") -> RestorationModel:
    """Load `model` for inference, in float32. No code that the file names is run."""
    path = resolve_model_path(model)
    weights, metadata = read_model_file(path)
    if (name := metadata.model["name"]) not in MODELS.entries:
        raise InputError(f"{path} holds the unregistered model {name!r}. Name its module with plugins= or --plugin.")
    restorer = create_restorer(metadata)
    try:
        restorer.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{path} is damaged: its weights do not fit the {name} that it describes.") from error
    return RestorationModel(restorer, metadata).eval().requires_grad_(False).to(resolve_device(device))
