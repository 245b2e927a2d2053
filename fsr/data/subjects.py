"""Which subject each image shows: from an identity file, or from the directory layout."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from fsr.errors import InputError
from fsr.io.tables import FILE_COLUMN_NAMES, SUBJECT_COLUMN_NAMES, normalize_file_name, normalize_text, read_table

Value = TypeVar("Value")
SPLIT_OF_DIRECTORY = {
    "train": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
}


def get_directory_split(name: str) -> str | None:
    """Return the split that the first directory of the relative path `name` stands for, if any."""
    directory, separator, _ = name.partition("/")
    return SPLIT_OF_DIRECTORY.get(directory.lower()) if separator else None


def match_file_names(names: Sequence[str], table: dict[str, Value], path: Path) -> list[Value | None]:
    """Look up relative paths in the `table` read from `path`. A bare file name matches if only one image has it."""
    keys = [normalize_file_name(name) for name in names]
    if not any(key in table for key in keys):
        keys = [key.rpartition("/")[2] for key in keys]
        if len(set(keys)) < len(keys) or not any(key in table for key in keys):
            raise InputError(f"{path} names none of the images. Use paths relative to data.root, such as {names[0]}.")
    return [table.get(key) for key in keys]


def read_identity_file(path: Path) -> dict[str, str]:
    """Map each normalized file name to its subject. CelebA's list and a CSV file both work."""
    subjects: dict[str, str] = {}
    for line_number, (name, subject) in read_table(path, {"file": FILE_COLUMN_NAMES, "subject": SUBJECT_COLUMN_NAMES}):
        if (earlier := subjects.setdefault(normalize_file_name(name), subject)) != subject:
            raise InputError(f"{path}, line {line_number}: {name} is both {earlier!r} and {subject!r}. Keep one row.")
    return subjects


def infer_subject_depth(names: Sequence[str]) -> int:
    """Return 1 for one directory a subject, and 0 for images without identities."""
    directories = {name.rpartition("/")[0] for name in names}
    if len(directories) == 1 or all(directory.lower() in SPLIT_OF_DIRECTORY for directory in directories):
        return 0
    if all(directory and "/" not in directory for directory in directories):
        return 1
    example = max(names, key=lambda name: name.count("/"))
    raise InputError(
        f"It is unclear which directory of {example} names the subject. Add data.subject_depth=1 for the first, "
        "2 for the second, or 0 if none does."
    )


def find_subjects(names: Sequence[str], identity_file: Path | None, depth: int | None) -> list[str | None] | None:
    """Return each image's subject, or None for one that has none. Data without identities gives None."""
    if identity_file:
        return match_file_names(names, read_identity_file(identity_file.expanduser()), identity_file)
    if not (depth := infer_subject_depth(names) if depth is None else depth):
        return None
    if all(name.count("/") < depth for name in names):
        raise InputError(f"data.subject_depth={depth} is deeper than every image, such as {names[0]}. Lower it.")
    return [normalize_text(name.split("/")[depth - 1]) if name.count("/") >= depth else None for name in names]
