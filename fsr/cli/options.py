"""Options that several commands share."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from fsr.errors import InputError


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda, cuda:N or mps")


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
