"""The validated settings of a training run. docs/configuration.md describes each."""

import re
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from fsr.data.settings import DataSettings, ImageLength, Scale
from fsr.errors import InputError
from fsr.losses.objective import LossSettings
from fsr.models.loading import resolve_model_path
from fsr.models.registry import read_method_config
from fsr.registry import create_validated
from fsr.serialization import read_model_file

SCRATCH_DEFAULTS = {"learning_rate": 3e-3, "identity_start": 0.5}
FINE_TUNING_DEFAULTS = {"learning_rate": 3e-4, "identity_start": 0.0}
FEATURE_WEIGHT_RATIO = 2  # Of loss.embedding_weight.


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    name: Literal["muon", "adamw"]
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    max_steps: NonNegativeInt | None
    max_time: str | None
    devices: PositiveInt
    num_nodes: PositiveInt
    validation_count: PositiveInt
    precision: Literal["auto", "bf16", "float32"]
    compile: Literal["auto"] | bool
    cuda_graphs: bool
    checkpoint_seconds: NonNegativeFloat

    def __post_init__(self) -> None:
        if self.max_time is not None and not re.fullmatch(r"\d+:\d+:\d+:\d+", self.max_time):
            raise InputError(f"trainer.max_time={self.max_time} is not DD:HH:MM:SS. Ten minutes is 00:00:10:00.")

    @property
    def max_seconds(self) -> int | None:
        if self.max_time is None:
            return None
        days, hours, minutes, seconds = map(int, self.max_time.split(":"))
        return ((24 * days + hours) * 60 + minutes) * 60 + seconds

    @property
    def world_size(self) -> int:
        return self.devices * self.num_nodes


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    model: dict[str, Any]
    data: DataSettings
    scale: Scale
    image_size: ImageLength | tuple[ImageLength, ImageLength]
    degradation: dict[str, Any]
    augmentation: dict[str, Any]
    loss: LossSettings
    loss_recognizer: dict[str, Any]
    evaluation_recognizer: dict[str, Any]
    extra_recognizers: list[str | dict[str, Any]]
    optimizer: OptimizerSettings
    trainer: TrainerSettings
    batch_size: PositiveInt
    monitor: Literal["loss", "psnr", "ssim", "rank1", "last"]
    ema_decay: Annotated[float, Field(gt=0, lt=1)] | None
    device: str
    seed: int
    plugins: list[str]
    initial_weights: str | None
    output_directory: Path | None
    resume_from: Path | None
    choices: dict[str, Any]  # The config groups that the command line selected.


def choose_feature_weight(config: dict[str, Any]) -> float:
    """`compact`'s embedding is trained to ignore blur, so as the only loss recognizer it needs the feature term too."""
    weight = config["loss"].get("embedding_weight")
    is_compact = config["loss_recognizer"]["name"] == "compact" and not config["loss"].get("extra_recognizers")
    return FEATURE_WEIGHT_RATIO * weight if is_compact and isinstance(weight, int | float) else 0.0


def inherit_model(model: dict[str, Any], initial_weights: str, overridden_keys: Container[str]) -> dict[str, Any]:
    """Return the `model=` settings of `initial_weights`, with those that this run sets itself on top."""
    inherited = dict(read_model_file(resolve_model_path(initial_weights))[1].model)
    # The ensemble would blur the output of a run whose degradation or faces are not symmetric.
    inherited.pop("mirror_ensemble", None)
    defaults = read_method_config(model["name"])
    if model["name"] != inherited["name"]:
        return inherited if model["name"] == "face_unet" and model == defaults else model
    is_set = {key: f"model.{key}" in overridden_keys or value != defaults.get(key) for key, value in model.items()}
    return inherited | {key: value for key, value in model.items() if is_set[key]}


def resolve_defaults(config: dict[str, Any], overridden_keys: Container[str]) -> dict[str, Any]:
    """Fill in the settings whose defaults depend on other settings, so that config.yaml records them."""
    defaults, model = SCRATCH_DEFAULTS, config["model"]
    if config["initial_weights"] is not None:
        defaults, model = FINE_TUNING_DEFAULTS, inherit_model(model, str(config["initial_weights"]), overridden_keys)
    resolved = config | {"model": model}
    defaults = defaults | {"feature_weight": choose_feature_weight(config)}
    for group, name in (("optimizer", "learning_rate"), ("loss", "identity_start"), ("loss", "feature_weight")):
        if config[group].get(name, 0) is None:
            resolved[group] = resolved[group] | {name: defaults[name]}
    return resolved


def parse_settings(config: dict[str, Any]) -> TrainingSettings:
    groups = {"data": DataSettings, "loss": LossSettings, "optimizer": OptimizerSettings, "trainer": TrainerSettings}
    parsed = {}
    for name, group in groups.items():
        if not isinstance(config.get(name), dict):
            raise InputError(f"The {name} settings are missing. Select a group, such as {name}=NAME.")
        parsed[name] = create_validated(group, config[name], f"{name}.")
    return create_validated(TrainingSettings, config | parsed)
