"""`fsr evaluate`."""

import logging
from typing import Any

import yaml

from fsr.cli.config import build_parser, compose_config, list_group_choices
from fsr.cli.options import import_plugins

logger = logging.getLogger(__name__)


def run_command(arguments: list[str]) -> int:
    parser = build_parser("evaluate", "Score models on fidelity and recognition: fsr evaluate data=... models=[A,B]")
    options = parser.parse_intermixed_args(arguments)

    from fsr.cli.plugins import register_plugin_configs  # It imports torch, which --help need not.

    register_plugin_configs(options.overrides)
    config = compose_config("evaluate", options.overrides, options.config_dir)
    import_plugins(config["plugins"])
    if options.cfg:
        print(yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
        return 0

    from fsr.evaluation.command import run_evaluation
    from fsr.evaluation.settings import parse_settings
    from fsr.reporting.results import format_results_table

    def read_degradation_config(name: str) -> dict[str, Any]:
        return compose_config("evaluate", [f"degradation={name}"], options.config_dir)["degradation"]

    if method := list_group_choices(options.overrides).get("model"):
        config["model"]["row_name"] = method
    directory, metrics = run_evaluation(parse_settings(config), read_degradation_config)
    if metrics:
        logger.info("%s", format_results_table(metrics))
    logger.info("Wrote %s", directory / "report.html")
    return 0
