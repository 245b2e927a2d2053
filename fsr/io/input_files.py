"""Expanding a command's INPUT... arguments into files."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fsr.errors import InputError
from fsr.io.images import IMAGE_SUFFIXES, list_files
from fsr.io.video import VIDEO_SUFFIXES


class InputFile(NamedTuple):
    path: Path
    name: str  # The POSIX path relative to the directory argument, or the file's own name.

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES


def expand_inputs(
    inputs: Sequence[Path], *, include_videos: bool = True, output_directory: Path | None = None
) -> list[InputFile]:
    """List each file once, in the order of `inputs`, scanning directories recursively for image and video suffixes.

    A scan ignores an `output_directory` that lies inside it. A path that is not a directory is listed without a check,
    so that reading it fails for that file alone.
    """
    suffixes = IMAGE_SUFFIXES | VIDEO_SUFFIXES if include_videos else IMAGE_SUFFIXES
    files: dict[Path, InputFile] = {}
    for path in (path.expanduser() for path in inputs):
        if not path.is_dir():
            files.setdefault(path.parent.resolve() / path.name, InputFile(path, path.name))
            continue
        root, names = path.resolve(), list_files(path, suffixes)
        if output_directory and root in (excluded := output_directory.resolve()).parents:
            names = [name for name in names if not (root / name).is_relative_to(excluded)]
        for name in names:
            files.setdefault(root / name, InputFile(path / name, name))
    if not files:
        kinds = "images or videos" if include_videos else "images"
        raise InputError(f"There are no {kinds} in {', '.join(map(str, inputs))}. Check the path.")
    return list(files.values())
