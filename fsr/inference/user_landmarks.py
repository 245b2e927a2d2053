"""Matching the rows of a landmarks file to a run's images."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fsr.errors import InputError
from fsr.faces.detections import Detections, create_detections
from fsr.faces.landmarks_file import read_landmarks_file
from fsr.io.input_files import InputFile
from fsr.io.tables import normalize_file_name


def read_user_detections(path: Path, sources: Sequence[InputFile]) -> dict[Path, Detections]:
    """Return the faces that `path` lists for each source. An image with no row has no faces.

    A row names an image by its path, relative to its input directory, the working directory or the landmarks file, or
    by its file name alone where only one image has it.
    """
    landmarks = read_landmarks_file(path)
    name_counts = Counter(source.path.name for source in sources)
    detections = {}
    for source in sources:
        names = [source.name, str(source.path), str(source.path.absolute())]
        names += [os.path.relpath(source.path, start) for start in (os.curdir, path.parent)]
        names += [source.path.name] if name_counts[source.path.name] == 1 else []
        matches = (landmarks[name] for name in map(normalize_file_name, names) if name in landmarks)
        detections[source.path] = create_detections(next(matches, []))
    if not any(detections.values()):
        raise InputError(
            f"{path} lists none of the input images. It names {next(iter(landmarks))}, "
            f"where a name such as {sources[0].name} is expected."
        )
    return detections
