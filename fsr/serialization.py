"""The model file format: safetensors with JSON metadata. It knows no model class and holds no code."""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from torch import Tensor

from fsr.errors import InputError
from fsr.io.atomic_write import write_file
from fsr.io.hashes import CONTENT_HASH_BYTES

FORMAT_VERSION = 1
METADATA_KEY = "fsr"
HASHES_KEY = "fsr.training_image_hashes"


class RecognizerIdentity(BaseModel):
    """Which recognizer gave a loss or a score. Recognizers of one `family` are not independent of each other."""

    name: str
    family: str
    weights_sha256: str | None = None


class ModelMetadata(BaseModel):
    """What a model file says about its weights. It holds no path and no subject name."""

    model_config = ConfigDict(allow_inf_nan=False)

    format_version: int = FORMAT_VERSION
    model: dict[str, Any]  # `name`, and the constructor's own plain arguments.
    scale: int | None  # None: the model takes any input size.
    image_size: tuple[int, int]
    reference_landmarks: Annotated[list[tuple[float, float]], Field(min_length=5, max_length=5)]
    degradation: dict[str, Any] = {}
    loss_recognizers: list[RecognizerIdentity] = []
    training_data: list[str] = []
    terms: list[str] = []
    training_image_hashes: Annotated[frozenset[str], Field(exclude=True)] = frozenset()  # Stored as a tensor.


def check_format_version(version: object, path: Path) -> None:
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path} was not written by fsr: it has no format version.")
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, but this fsr reads up to {FORMAT_VERSION}. Upgrade fsr.")


def parse_metadata(text: str, path: Path) -> ModelMetadata:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        fields = None
    check_format_version(fields.get("format_version") if isinstance(fields, dict) else None, path)
    try:
        metadata = ModelMetadata.model_validate(fields)
    except ValidationError as error:
        detail = error.errors()[0]
        raise InputError(f"{path} has damaged metadata: {detail['loc'][0]}: {detail['msg']}.") from error
    if not isinstance(metadata.model.get("name"), str):
        raise InputError(f"{path} has damaged metadata: the model has no name.")
    return metadata


def write_model_file(path: Path, weights: dict[str, Tensor], metadata: ModelMetadata) -> None:
    hashes = np.frombuffer(bytearray.fromhex("".join(sorted(metadata.training_image_hashes))), np.uint8)
    tensors = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in weights.items()
    }
    tensors[HASHES_KEY] = torch.from_numpy(hashes)
    write_file(path, safetensors.torch.save(tensors, {METADATA_KEY: metadata.model_dump_json()}))


def read_model_file(path: Path) -> tuple[dict[str, Tensor], ModelMetadata]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = parse_metadata((file.metadata() or {}).get(METADATA_KEY, ""), path)
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is truncated or is not a model file. Use a model.safetensors from fsr.") from error
    digits = weights.pop(HASHES_KEY, torch.empty(0)).byte().numpy().tobytes().hex()
    step = 2 * CONTENT_HASH_BYTES
    metadata.training_image_hashes = frozenset(digits[start : start + step] for start in range(0, len(digits), step))
    return weights, metadata
