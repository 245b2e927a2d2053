"""Delimited text files, read as spreadsheets save them and written so that spreadsheets keep text as text."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fsr.errors import InputError
from fsr.io.atomic_write import write_file

FILE_COLUMN_NAMES = ("file", "filename", "path", "filepath", "image", "imageid", "imagename", "imagepath")
SUBJECT_COLUMN_NAMES = ("subject", "subjectid", "identity", "identityid", "person", "personid", "id", "label", "name")
MAX_TITLE_ROW_COUNT = 20


class Row(NamedTuple):
    line_number: int
    cells: list[str]


def unify_characters(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def normalize_text(text: str) -> str:
    """Unify accents and spaces, so that a name in a table equals the same name from any file system."""
    return unify_characters(text).strip()


def read_rows(path: Path) -> list[Row]:
    """Return the non-empty rows of a UTF-8 file delimited by tabs, semicolons, commas or spaces."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.")
    text = re.sub(r'\A"?sep=."?', "", text)
    lines = [line for line in re.sub(r'"[^"]*"', "x", text).split("\n") if line.strip()]
    delimiter = max("\t;,", key=lambda candidate: sum(candidate in line.strip(" ") for line in lines))
    if 2 * sum(delimiter in line for line in lines) < len(lines):
        delimiter = " "
    reader = csv.reader(io.StringIO(unify_characters(text)), delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        for raw_cells in reader:
            cells = list(map(str.strip, raw_cells))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(reader.line_num, cells))
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Check the quotation marks.") from error
    return rows


def read_table(path: Path, columns: Mapping[str, Sequence[str]]) -> list[Row]:
    """Return the data rows, with one cell for each of `columns`, which maps a column to its accepted headings.

    With a header, columns come in any order, and other columns and title rows are ignored. Without one, the file must
    have exactly `columns`, in order. Headings are compared in lower case, without spaces or punctuation.
    """
    rows = read_rows(path)
    expected = f"Expected the columns {', '.join(columns)}, in that order or under those headings"
    for row_index, header in enumerate(rows[:MAX_TITLE_ROW_COUNT]):
        headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in header.cells]
        matches = [[headings.index(name) for name in names if name in headings] for names in columns.values()]
        if all(matches):
            indices, max_cell_count = [match[0] for match in matches], len(headings)
            rows = [row for row in rows[row_index + 1 :] if row.cells != header.cells]
            break
    else:
        indices, max_cell_count = list(range(len(columns))), len(columns)
        title_count = next((i for i, row in enumerate(rows) if len(row.cells) >= len(columns)), 0)
        rows = rows[title_count:]
    if not rows:
        raise InputError(f"{path} has no data rows. {expected}.")
    for line_number, cells in rows:
        if not max(indices) < len(cells) <= max_cell_count or not all(cells[index] for index in indices):
            raise InputError(f"{path}, line {line_number}: cannot read {' | '.join(cells)[:200]!r}. {expected}.")
    return [Row(line_number, [cells[index] for index in indices]) for line_number, cells in rows]


def normalize_file_name(name: str) -> str:
    """Return a relative path as it is compared: composed accents, forward slashes and no leading `./`."""
    return normalize_text(name).replace("\\", "/").removeprefix("./")


def escape_formula(cell: object) -> object:
    is_formula = isinstance(cell, str) and (cell.lstrip().startswith(tuple("=+-@")) or cell.startswith(("\t", "\r")))
    return f"'{cell}" if is_formula else cell


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return CSV text. None is an empty cell, and text that would run as a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows([escape_formula(cell) for cell in row] for row in (header, *rows))
    return buffer.getvalue()


def write_table(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], *, is_private: bool = False
) -> None:
    write_file(path, format_table(header, rows).encode(errors="backslashreplace"), is_private=is_private)
