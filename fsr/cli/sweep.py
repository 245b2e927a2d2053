"""`--multirun`: each combination of overrides in a process of its own, then a table of the runs."""

import itertools
import json
import logging
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from fsr.cli.config import PATH_KEY_PATTERN, compose_config, quote_paths
from fsr.errors import InputError
from fsr.io.output_directory import create_output_directory
from fsr.io.tables import write_table
from fsr.reporting.tables import Table, format_text_table

logger = logging.getLogger(__name__)

METRIC_NAMES = ("psnr_y", "ssim_y", "identity_similarity", "rank1", "eer")


def expand_sweep(overrides: Sequence[str]) -> list[list[str]]:
    """Return each run's overrides. In a path, a comma separates values unless that whole path exists."""
    parser, axes = OverridesParser.create(), []
    for override in overrides:
        key, _, value = override.partition("=")
        if PATH_KEY_PATTERN.search(key):
            is_single = Path(value).expanduser().exists() or value.startswith(("'", '"'))
            axes.append([override] if is_single else [f"{key}={item}" for item in value.split(",")])
            continue
        try:
            parsed = parser.parse_override(quote_paths(override))
        except HydraException as error:
            raise InputError(f"{override} is not an override. Write KEY=VALUE or KEY=A,B.") from error
        values = parsed.sweep_string_iterator() if parsed.is_sweep_override() else [value]
        axes.append([f"{key}={item}" for item in values] if "=" in override else [override])
    return [list(combination) for combination in itertools.product(*axes)]


def run_sweep(overrides: Sequence[str], config_directory: Path | None) -> int:
    """Run the sweep in numbered subdirectories of `output_directory`. A failed run does not stop the rest."""
    directories = [item.partition("=")[2] for item in overrides if item.startswith("output_directory=")]
    runs = expand_sweep([item for item in overrides if not item.startswith("output_directory=")])
    for run in runs:
        if compose_config("train", run, config_directory)["resume_from"]:
            raise InputError("--multirun cannot take resume_from. Resume each run by itself.")
    root = create_output_directory(Path(directories[-1]) if directories else None, "sweep")
    options = ["--config-dir", str(config_directory)] if config_directory else []
    rows: list[list[object]] = []
    for index, run in enumerate(runs):
        label = " ".join(item for item in run if not all(item in other for other in runs))
        logger.info("Run %d of %d: %s", index + 1, len(runs), label)
        command = [sys.executable, "-m", "fsr", "train", *options, *run, f"output_directory={root / str(index)}"]
        status = subprocess.run(command, check=False).returncode
        results = {} if status else json.loads((root / str(index) / "metrics.json").read_bytes())["results"]["model"]
        rows.append([index, label, "failed" if status else "finished", *map(results.get, METRIC_NAMES)])
    header = ["run", "overrides", "status", *METRIC_NAMES]
    write_table(root / "sweep.csv", header, rows)
    table = Table(header, [list(map(format_cell, row)) for row in rows], text_column_count=3)
    logger.info("\n%s\n\nWrote %s", format_text_table(table), root / "sweep.csv")
    return int(any(row[2] == "failed" for row in rows))


def format_cell(cell: object) -> str:
    return "–" if cell is None else f"{cell:.4g}" if isinstance(cell, float) else str(cell)
