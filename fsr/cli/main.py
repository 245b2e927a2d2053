"""The `fsr` command. Only the chosen command's module is imported, and it defines `run_command(arguments) -> int`."""

import argparse
import logging
import sys
from importlib import import_module

from fsr.errors import InputError

COMMANDS = {
    "train": "train a model, with Hydra overrides",
    "evaluate": "score models on fidelity and recognition, with Hydra overrides",
    "restore": "restore the faces in images and videos",
    "export": "write a model as TorchScript, torch.export or ONNX",
    "fuse-frames": "fuse several frames of one face",
    "assess-quality": "score faces for recognition, without a reference",
    "search": "find a person in videos and images",
}
INTERRUPTED_STATUS = 130


def configure_logging() -> None:
    """Print fsr's log messages as plain lines on standard output."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logger = logging.getLogger("fsr")
    logger.handlers, logger.propagate = [logging.StreamHandler(sys.stdout)], False
    logger.setLevel(logging.INFO)


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(prog="fsr", description="Face super-resolution for recognition.")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, description in COMMANDS.items():
        subparsers.add_parser(name, help=description)
    command = parser.parse_args(arguments[:1]).command
    configure_logging()
    try:
        return import_module(f"fsr.cli.{command.replace('-', '_')}").run_command(arguments[1:])
    except KeyboardInterrupt:
        return INTERRUPTED_STATUS
    except InputError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename and error.strerror else str(error)
    print(f"fsr {command}: error: {message}", file=sys.stderr)
    return 1
