"""Options that several commands share."""

import argparse
import math
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from fsr.errors import InputError
from fsr.faces.detections import MIN_CONFIDENCE, MIN_EYE_DISTANCE


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda, cuda:N or mps")


def add_detection_options(parser: argparse.ArgumentParser, *, has_confidence: bool = True) -> None:
    help_text = "smallest face to search for (default: %(default)g)"
    parser.add_argument("--min-eye-distance", type=float, default=MIN_EYE_DISTANCE, metavar="PIXELS", help=help_text)
    if has_confidence:
        help_text = "skip less confident detections (default: %(default)g)"
        parser.add_argument("--min-confidence", type=float, default=MIN_CONFIDENCE, metavar="P", help=help_text)


def check_detection_options(options: argparse.Namespace) -> None:
    if "min_confidence" in options and not 0 <= options.min_confidence <= 1:
        raise InputError(f"--min-confidence is {options.min_confidence}. Use a probability from 0 to 1.")
    if not 3 <= options.min_eye_distance < math.inf:
        raise InputError(f"--min-eye-distance is {options.min_eye_distance}. Use at least 3 pixels.")


def add_plugin_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plugin", action="append", default=[], metavar="MODULE", help="import a model's module first")


def import_plugins(modules: Sequence[str]) -> None:
    """Import modules that the user named on this command line, looking in the working directory too."""
    if not isinstance(modules, list | tuple):
        raise InputError(f"plugins={modules} is not a list. Write plugins=[{modules}].")
    if modules and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    for module in modules:
        try:
            import_module(str(module))
        except (ImportError, TypeError) as error:
            raise InputError(
                f"The plugin {module} cannot be imported: {error}. Give a module name, without .py."
            ) from error
