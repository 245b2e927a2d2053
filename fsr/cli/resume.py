"""Restoring a run's settings for `resume_from=`, and the command that resumes it."""

import copy
import logging
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fsr.cli.config import PATH_KEY_PATTERN, iterate_settings, parse_override_values
from fsr.errors import InputError
from fsr.models.loading import PRETRAINED_MODELS
from fsr.recognition.registry import parse_recognizer
from fsr.training.run_directory import RunDirectory

logger = logging.getLogger(__name__)

RECOGNIZER_LIST_KEYS = ("extra_recognizers", "loss.extra_recognizers")
# A resume applies changes to these, and refuses the rest.
CHANGEABLE_KEYS = frozenset(
    {"device", "plugins", "batch_size", "optimizer.learning_rate", "data.root", "data.landmarks_file"}
    | {"data.identity_file", "loss_recognizer.path", "evaluation_recognizer.path", "extra_recognizers"}
    | {f"trainer.{name}" for name in ("max_steps", "max_time", "devices", "num_nodes", "validation_count")}
    | {f"trainer.{name}" for name in ("precision", "compile", "cuda_graphs", "checkpoint_seconds")}
)


def make_absolute(key: str, value: Any) -> Any:
    """Return the setting's value with its paths absolute, so that a resume works from any directory."""
    if key in RECOGNIZER_LIST_KEYS and isinstance(value, list):
        recognizers = [parse_recognizer(item if isinstance(item, dict) else str(item)) for item in value]
        return [{name: make_absolute(f".{name}", item) for name, item in one.items()} for one in recognizers]
    is_path = PATH_KEY_PATTERN.search(key) and not key.endswith("subdirectory") and value not in PRETRAINED_MODELS
    return os.path.abspath(Path(value).expanduser()) if is_path and isinstance(value, str) else value  # noqa: PTH100


def set_setting(config: dict[str, Any], key: str, value: Any) -> None:
    *groups, name = key.split(".")
    for group in groups:
        config = config[group]
    config[name] = value


def make_paths_absolute(config: dict[str, Any]) -> dict[str, Any]:
    config = copy.deepcopy(config)
    for key, value in list(iterate_settings(config)):
        if (absolute := make_absolute(key, value)) != value:
            set_setting(config, key, absolute)
    return config


def list_program_overrides(config: dict[str, Any]) -> dict[str, str]:
    """Return, by key, the overrides that name code: plugins and TorchScript files. A file must not supply those."""
    settings, overrides = dict(iterate_settings(config)), {}
    if settings.get("plugins"):
        overrides["plugins"] = f"[{','.join(map(str, settings['plugins']))}]"
    for group in ("loss_recognizer", "evaluation_recognizer"):
        if settings.get(f"{group}.name") == "torchscript":
            overrides[f"{group}.path"] = str(settings.get(f"{group}.path"))
    for key in RECOGNIZER_LIST_KEYS:
        recognizers = make_absolute(key, settings.get(key) or [])
        if any(one.get("name") == "torchscript" for one in recognizers):
            items = [",".join(f"{name}:'{value}'" for name, value in one.items()) for one in recognizers]
            overrides[key] = f"[{','.join(f'{{{item}}}' for item in items)}]"
    return {key: f"{key}={value}" for key, value in overrides.items()}


def format_resume_command(directory: Path, config: dict[str, Any]) -> str:
    program = Path(sys.argv[0])
    launcher = (
        [sys.executable, str(program.absolute())]
        if program.name == "train.py"
        else [sys.executable, "-m", "fsr", "train"]
    )
    return shlex.join([*launcher, f"resume_from={directory.absolute()}", *list_program_overrides(config).values()])


def restore_config(overrides: Sequence[str]) -> dict[str, Any]:
    """Return the stored settings of the run that `overrides` resumes, with the changes that a resume can apply."""
    given = {key: make_absolute(key, value) for key, value in parse_override_values(overrides).items()}
    directory = Path(given.pop("resume_from"))
    config = RunDirectory(directory).read_config()
    if list_program_overrides(config).keys() - given.keys():
        raise InputError(
            "This run loads plugins or TorchScript files, which are programs. If you trust them, name them: "
            + format_resume_command(directory, config)
        )
    stored = dict(iterate_settings(config)) | {"output_directory": str(directory)}
    stored |= {key.removesuffix(".name"): value for key, value in stored.items() if key.endswith(".name")}
    stored |= config.get("choices", {})
    for key, value in given.items():
        if key in stored and value == stored[key]:
            continue
        if key not in CHANGEABLE_KEYS or key not in stored:
            raise InputError(
                f"{key}={value} differs from the run's {stored.get(key, 'settings')}, and a resume cannot change it. "
                "Remove it, or start a new run with initial_weights=."
            )
        logger.info("Changing %s from %s to %s.", key, stored[key], value)
        set_setting(config, key, value)
    return config | {"resume_from": str(directory)}
