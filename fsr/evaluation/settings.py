"""The settings of `fsr evaluate`. docs/evaluation.md describes each one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, NonNegativeInt, PositiveInt

from fsr.data.settings import DataSettings, ImageLength, Scale
from fsr.degradation.base import Degradation
from fsr.errors import InputError
from fsr.registry import create_validated


@dataclass(frozen=True, kw_only=True)
class MetricSettings:
    crop_border: NonNegativeInt
    lpips: bool
    resample_count: Annotated[int, Field(ge=0, le=10_000)]


@dataclass(frozen=True, kw_only=True)
class SweepSettings:
    scales: tuple[Scale, ...]
    degradations: tuple[str, ...]
    shifts: tuple[PositiveInt, ...]


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings:
    data: DataSettings
    degradation: dict[str, Any]
    evaluation_recognizer: dict[str, Any]
    extra_recognizers: list[str | dict[str, Any]]
    models: list[str | dict[str, Any]] | None
    scale: Scale
    image_size: ImageLength | tuple[ImageLength, ImageLength]
    device: str
    seed: Annotated[int, Field(ge=0, lt=2**63)]
    output_directory: Path | None
    study: Literal["quality"] | None
    split: Literal["test", "validation", "all"]
    batch_size: PositiveInt | None
    restore_gallery: bool
    check_framing: bool
    groups_file: Path | None
    pairs_file: Path | None
    save_degraded_probes: bool
    save_embeddings: bool
    save_scores: bool
    metrics: MetricSettings
    sweep: SweepSettings


def parse_settings(config: dict[str, Any]) -> EvaluationSettings:
    """The `model=` group, if one is selected, joins `models`."""
    parsed = {key: value for key, value in config.items() if key not in ("model", "plugins")}
    for name, group in {"data": DataSettings, "metrics": MetricSettings, "sweep": SweepSettings}.items():
        if not isinstance(config.get(name), dict):
            raise InputError(f"{name}={config.get(name)} is not a setting. Write {name}.NAME=VALUE.")
        parsed[name] = create_validated(group, config[name], f"{name}.")
    if "model" in config:
        parsed["models"] = [*(config["models"] or []), config["model"]]
    return create_validated(EvaluationSettings, parsed)


class Condition(NamedTuple):
    """A degradation at one scale, with the settings that built it."""

    config: dict[str, Any]
    degradation: Degradation
