"""Reading the user's own five-point landmarks."""

import re
from itertools import dropwhile
from pathlib import Path, PurePosixPath

import numpy as np

from fsr.errors import InputError
from fsr.faces.alignment import compute_eye_distance
from fsr.io.images import IMAGE_SUFFIXES
from fsr.io.tables import FILE_COLUMN_NAMES, normalize_file_name, read_table

POINT_NAMES = ("left_eye", "right_eye", "nose", "left_mouth", "right_mouth")  # Left and right as seen in the image.
COLUMNS = {"file": FILE_COLUMN_NAMES} | {
    f"{point}_{axis}": (f"{point.replace('_', '')}{axis}", f"{axis}{number}")
    for number, point in enumerate(POINT_NAMES, 1)
    for axis in "xy"
}
MAX_COORDINATE = 1e6


def read_landmarks_file(path: Path) -> dict[str, list[np.ndarray]]:
    """Map each normalized file name to the (5, 2) landmarks of its faces. A row is a file, then x and y five times."""
    rows = read_table(path, COLUMNS)
    rows = list(dropwhile(lambda row: PurePosixPath(row.cells[0]).suffix.lower() not in IMAGE_SUFFIXES, rows))
    if not rows:
        raise InputError(f"{path} names no image file. Its first column must hold paths such as alice/1.jpg.")
    has_decimal_point = any("." in cell for row in rows for cell in row.cells[1:])
    faces: dict[str, list[np.ndarray]] = {}
    for line_number, (name, *cells) in rows:
        try:
            values = [float(cell if has_decimal_point else cell.replace(",", ".")) for cell in cells]
        except ValueError as error:
            cell = re.sub("^.*?: ", "", str(error))
            raise InputError(f"{path}, line {line_number}: {cell} is not a number such as 1234.5.") from error
        landmarks = np.array(values).reshape(5, 2)
        if not (np.abs(landmarks) < MAX_COORDINATE).all() or compute_eye_distance(landmarks) < 1:
            raise InputError(
                f"{path}, line {line_number}: {values} are not a face's landmarks. "
                "Give pixel coordinates, with the eyes at least 1 pixel apart."
            )
        faces.setdefault(normalize_file_name(name), []).append(landmarks)
    return faces
