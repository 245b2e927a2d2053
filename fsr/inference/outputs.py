"""Where each result goes. Every conflict is found before any work starts."""

import os
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from fsr.errors import InputError
from fsr.io.image_writing import MAX_WEBP_SIDE, WRITABLE_IMAGE_SUFFIXES
from fsr.io.images import IMAGE_SUFFIXES
from fsr.io.input_files import InputFile, expand_inputs
from fsr.io.video import VIDEO_SUFFIXES
from fsr.io.video_writing import VIDEO_FORMATS


class Job(NamedTuple):
    source: InputFile
    output_path: Path
    crop_directory: Path | None
    comparison_path: Path | None


def append_to_name(path: Path, ending: str) -> Path:
    return path.with_name(path.name + ending)


def get_file_identity(path: Path) -> tuple[int, int] | None:
    """Return what all the names of one file share, through links and case-insensitive file systems."""
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


def check_outputs(outputs: Iterable[tuple[Path, object]], input_paths: Sequence[Path], overwrite: bool) -> None:
    """Refuse (path, source) `outputs` that collide, replace an input or, without `overwrite`, exist."""
    sources: dict[str, object] = {}
    parents: set[Path] = set()
    existing = []
    for path, source in outputs:
        is_case_sensitive = sys.platform not in ("darwin", "win32")
        key = str(path) if is_case_sensitive else unicodedata.normalize("NFC", str(path)).casefold()
        if key in sources:
            raise InputError(
                f"{sources[key]} and {source} would both be written to {path}. "
                "Rename one, give their common parent directory, or use separate runs."
            )
        sources[key] = source
        parents.add(path.parent)
        existing += [path] if os.path.lexists(path) else []
    for parent in parents.union(*(parent.parents for parent in parents)):
        if str(parent) in sources or (os.path.lexists(parent) and not parent.is_dir()):
            raise InputError(f"{parent} would have to be both a file and a directory. Use another output path.")
    if not existing:
        return
    input_directories = {parent for path in input_paths for parent in path.resolve().parents}
    protected = {get_file_identity(path) for path in (*input_paths, *input_directories)} - {None}
    for path in existing:
        if get_file_identity(path) in protected:
            raise InputError(f"{path} would replace an input, which is never overwritten. Use another output path.")
    if not overwrite:
        others = f", like {len(existing) - 1} other outputs" if len(existing) > 1 else ""
        raise InputError(f"{existing[0]} exists{others}. Add --overwrite, or use another output path.")


def check_suffix(path: Path, suffixes: Iterable[str], kind: str) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{kind} cannot be written as {path.name}. Use one of: {', '.join(sorted(suffixes))}.")


def choose_output_name(source: InputFile, upscale_factor: int) -> Path:
    """Keep the input's relative path and format. A format that cannot hold the result becomes PNG or MP4."""
    name, suffix = Path(source.name), source.path.suffix.lower()
    if source.is_video:
        return name if suffix in VIDEO_FORMATS else name.with_suffix(".mp4")
    if suffix == ".webp":
        with suppress(OSError), Image.open(source.path) as image:
            if max(image.size) * upscale_factor > MAX_WEBP_SIDE:
                return name.with_suffix(".png")
    if suffix in WRITABLE_IMAGE_SUFFIXES:
        return name
    return name.with_suffix(".png") if suffix in IMAGE_SUFFIXES else append_to_name(name, ".png")


def plan_jobs(
    inputs: Sequence[Path],
    output: Path,
    *,
    upscale_factor: int,
    save_crops: bool,
    save_comparison: bool,
    overwrite: bool,
) -> tuple[list[Job], Path]:
    """Return a job for each input file, and the path of the run's record."""
    sources = expand_inputs(inputs, output_directory=output)
    if output.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES and not output.is_dir():
        if len(sources) > 1:
            raise InputError(f"{output} names one file, but there are {len(sources)} inputs. Give a directory.")
        if sources[0].is_video:
            check_suffix(output, VIDEO_FORMATS, "A video")
        else:
            check_suffix(output, WRITABLE_IMAGE_SUFFIXES, "An image")
        output_paths, record_path = [output], append_to_name(output, ".json")
    else:
        output_paths = [output / choose_output_name(source, upscale_factor) for source in sources]
        # A directory may collect several runs, and each keeps its record.
        record_paths = (output / ("faces.json" if number == 1 else f"faces-{number}.json") for number in count(1))
        record_path = next(path for path in record_paths if overwrite or not os.path.lexists(path))
    jobs = [
        Job(
            source,
            path,
            append_to_name(path, ".crops") if save_crops else None,
            append_to_name(path, ".comparison.png") if save_comparison else None,
        )
        for source, path in zip(sources, output_paths, strict=True)
    ]
    outputs: list[tuple[Path, object]] = [(path, job.source.path) for job in jobs for path in job[1:] if path]
    check_outputs([*outputs, (record_path, "the record")], [source.path for source in sources], overwrite)
    return jobs, record_path
