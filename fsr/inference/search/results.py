"""The files that a search writes."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

from fsr.errors import InputError
from fsr.inference.search.index import FileIndex
from fsr.inference.search.tracks import Track
from fsr.io.atomic_write import write_file
from fsr.io.tables import write_table
from fsr.paths import create_private_directory
from fsr.reporting.html import encode_data_uri, write_page

INDEX_NAME, MATCHES_NAME, TIMELINE_NAME, THUMBNAILS_NAME = "index", "matches.csv", "timeline.html", "thumbnails"
MAX_PICTURED_MATCH_COUNT = 500


class SearchedFile(NamedTuple):
    path: Path
    summary: FileIndex  # Without its tracks.


class Match(NamedTuple):
    file: SearchedFile
    start: float
    end: float
    score: float
    track: Track


def prepare_directory(directory: Path, query_paths: Sequence[Path]) -> Path:
    """Return the index directory. A search replaces the results of an earlier search, and no other file."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"-o {directory} is a file. Give a directory.")
    for name in (MATCHES_NAME, TIMELINE_NAME, THUMBNAILS_NAME):
        if (directory / name).exists() and not (directory / INDEX_NAME).is_dir():
            raise InputError(f"{directory / name} exists, and has no search index beside it. Choose another -o.")
    for path in query_paths:
        if path.resolve().parent == (directory / THUMBNAILS_NAME).resolve():
            raise InputError(f"This search would replace its query image {path}. Copy it to another directory.")
    return create_private_directory(directory / INDEX_NAME)


def format_clip_time(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"


def describe_match(rank: int, match: Match) -> dict[str, Any]:
    index, track = match.file.summary, match.track
    faces = {"as recorded": track.crop_jpeg, "restored: detail is invented": track.restored_jpeg}
    return {
        "rank": rank,
        "match": match,
        "period": f"{format_clip_time(match.start)} to {format_clip_time(match.end)}" if index.duration else None,
        "frame_time": format_clip_time(track.time),
        "recorded": index.recording_time
        and (index.recording_time + timedelta(seconds=match.start)).isoformat(" ", "seconds"),
        "faces": [(caption, encode_data_uri(jpeg, "image/jpeg")) for caption, jpeg in faces.items() if jpeg],
    }


def arrange_rows(entries: Sequence[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """Distribute one video's matches over rows in which none overlap."""
    rows: list[list[dict[str, Any]]] = []
    for entry in sorted(entries, key=lambda entry: entry["match"].start):
        if not (row := next((row for row in rows if row[-1]["match"].end <= entry["match"].start), [])):
            rows.append(row)
        row.append(entry)
    return rows or [[]]


def write_results(
    directory: Path,
    matches: Sequence[Match],
    files: Sequence[SearchedFile],
    queries: Sequence[tuple[Path, bytes]],
    settings: dict[str, Any],
    problems: Sequence[str],
) -> None:
    """`matches` are in rank order, and `queries` holds each query's path and its face as a JPEG."""
    rows = [
        (str(match.file.path), round(match.start, 2), round(match.end, 2), round(match.score, 4)) for match in matches
    ]
    write_table(directory / MATCHES_NAME, ("file", "start", "end", "score"), rows, is_private=True)
    thumbnail_directory = create_private_directory(directory / THUMBNAILS_NAME)
    for path in thumbnail_directory.glob("match-[0-9][0-9][0-9].jpg"):
        path.unlink()
    pictured = [describe_match(rank, match) for rank, match in enumerate(matches[:MAX_PICTURED_MATCH_COUNT], 1)]
    pictured_of_path: dict[Path, list[dict[str, Any]]] = {}
    for entry in pictured:
        match = entry["match"]
        write_file(thumbnail_directory / f"match-{entry['rank']:03}.jpg", match.track.crop_jpeg, is_private=True)
        pictured_of_path.setdefault(match.file.path, []).append(entry)
    write_page(
        directory / TIMELINE_NAME,
        "timeline.html",
        is_private=True,
        queries=[(path.name, encode_data_uri(jpeg, "image/jpeg")) for path, jpeg in queries],
        timelines=[
            (file, format_clip_time(file.summary.duration), arrange_rows(pictured_of_path.get(file.path, [])))
            for file in files
            if file.summary.duration
        ],
        candidates=pictured,
        match_count=len(matches),
        settings=settings,
        problems=problems,
    )
