"""Files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def name_file_in_errors(path: Path, temporary_path: Path | None = None) -> Iterator[None]:
    """Make an `OSError` name `path` if it names no file, as a failed write does, or names `temporary_path`."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):
            error.filename = str(path)
        raise


@contextmanager
def write_atomically(path: Path, *, is_private: bool = False) -> Iterator[Path]:
    """Yield an empty sibling file with the suffix of `path`, and rename it to `path` if the block succeeds.

    With `is_private`, only the owner can read the file.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".partial-{secrets.token_hex(4)}{path.suffix}")
    try:
        with name_file_in_errors(path, temporary_path):
            temporary_path.touch(0o600 if is_private else 0o666, exist_ok=False)
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_file(path: Path, content: bytes | memoryview | str, *, is_private: bool = False) -> None:
    """Write `content` atomically. Text is encoded as UTF-8."""
    with write_atomically(path, is_private=is_private) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)


def remove_partial_files(directory: Path) -> None:
    """Delete what killed writers left in `directory`. The caller must be its only writer."""
    for path in directory.glob(".partial-*"):
        path.unlink()
