"""`fsr train`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from fsr.cli.config import build_parser, compose_config, list_group_choices, parse_override_values
from fsr.cli.options import import_plugins
from fsr.cli.sweep import run_sweep

logger = logging.getLogger(__name__)


def compose_new_config(overrides: Sequence[str], config_directory: Path | None) -> dict[str, Any]:
    from fsr.cli.plugins import register_plugin_configs
    from fsr.cli.resume import make_paths_absolute
    from fsr.training.settings import resolve_defaults

    register_plugin_configs(overrides)
    config = compose_config("train", overrides, config_directory)
    import_plugins(config["plugins"])
    config = resolve_defaults(config, parse_override_values(overrides))
    return make_paths_absolute(config) | {"choices": list_group_choices(overrides)}


def run_command(arguments: list[str]) -> int:
    parser = build_parser("train", "Train a face super-resolution model.")
    parser.add_argument("-m", "--multirun", action="store_true", help="run every combination of KEY=A,B overrides")
    options = parser.parse_intermixed_args(arguments)
    if options.multirun:
        return run_sweep(options.overrides, options.config_dir)

    from fsr.cli.resume import format_resume_command, restore_config  # These import torch, which --help need not.

    if any(item.startswith("resume_from=") and item != "resume_from=null" for item in options.overrides):
        config = restore_config(options.overrides)
        import_plugins(config["plugins"])
    else:
        config = compose_new_config(options.overrides, options.config_dir)
    if options.cfg:
        print(yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
        return 0

    from fsr.training.run import run_training

    directory, signal_number = run_training(config)
    if directory and signal_number:
        logger.info("Interrupted and saved. Resume with:\n%s", format_resume_command(directory, config))
        return 128 + signal_number
    return 0
