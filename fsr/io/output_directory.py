"""Output directories that never hold two runs' files."""

import itertools
import time
from pathlib import Path

from fsr.errors import InputError

OUTPUT_ROOT = Path("outputs")


def create_output_directory(requested: Path | None, prefix: str) -> Path:
    """Return an empty directory: `requested`, or a new outputs/PREFIX-DATE-TIME."""
    if requested is not None:
        directory = requested.expanduser()
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            raise InputError(f"output_directory={requested} is occupied. Choose a new or empty directory.")
        directory.mkdir(parents=True, exist_ok=True)
        return directory
    OUTPUT_ROOT.mkdir(exist_ok=True)
    name = f"{prefix}-{time.strftime('%Y%m%d-%H%M%S')}"
    for number in itertools.count(1):
        directory = OUTPUT_ROOT / (name if number == 1 else f"{name}-{number}")
        try:
            directory.mkdir()
        except FileExistsError:
            continue
        break
    return directory
