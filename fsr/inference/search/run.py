"""One search: embed the queries, index each file, and rank the tracks."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from fsr.errors import InputError
from fsr.inference.search.index import SearchIndex, SearchModels
from fsr.inference.search.query import find_query_face
from fsr.inference.search.results import TIMELINE_NAME, Match, SearchedFile, prepare_directory, write_results
from fsr.inference.search.thresholds import FALSE_MATCH_RATE
from fsr.inference.search.time_window import TimeWindow
from fsr.inference.search.tracks import encode_jpeg, score_tracks
from fsr.io.input_files import InputFile
from fsr.io.video import VideoReader

logger = logging.getLogger(__name__)


class SearchResult(NamedTuple):
    matches: list[Match]
    problems: list[str]  # One message for each file that could not be searched in full.


def is_outside_window(file: InputFile, window: TimeWindow) -> bool:
    """Whether a video's header shows that it need not be decoded."""
    if not file.is_video or window == TimeWindow():
        return False
    with VideoReader(file.path) as reader:
        limits = window.convert_to_clip_times(reader.get_recording_time(), is_video=True)
        return limits is not None and (limits[1] < 0 or 0 < reader.duration < limits[0])


@torch.inference_mode()
def search_files(
    query_paths: Sequence[Path],
    files: Sequence[InputFile],
    directory: Path,
    models: SearchModels,
    window: TimeWindow,
    match_threshold: float | None = None,
) -> SearchResult:
    """Write the results into `directory`. With several query images, a track's score is the mean over them."""
    query_faces = [find_query_face(path, models.finder) for path in query_paths]
    queries = torch.stack([face.embedding for face in models.embedder.embed_faces(query_faces)])
    index, threshold_note = SearchIndex(prepare_directory(directory, query_paths), models), "set by --match-threshold"
    if match_threshold is None:
        match_threshold, source = index.default_threshold
        threshold_note = f"a false match rate of {FALSE_MATCH_RATE:.1%} for each track, on {source}"
    matches, searched, problems, scores, reused_count = [], [], [], [], 0
    for file in files:
        try:
            if is_outside_window(file, window):
                continue
            file_index, is_reused = index.get_file_index(file)
        except InputError as error:
            problems.append(str(error))
            continue
        if file_index.problem:
            problems.append(f"{file.path}{file_index.problem}")
        if (limits := window.convert_to_clip_times(file_index.recording_time, file.is_video)) is None:
            problems.append(f"{file.path} has no recording time, so it was left out. Give times into the clip instead.")
            continue
        searched.append(SearchedFile(file.path, file_index.model_copy(update={"tracks": []})))
        reused_count += is_reused
        tracks = [track for track in file_index.tracks if track.end >= limits[0] and track.start <= limits[1]]
        for track, score in zip(tracks, score_tracks(tracks, queries, models.recognizer).mean(1).tolist(), strict=True):
            scores.append(score)
            if score >= match_threshold:
                matches.append(
                    Match(searched[-1], max(track.start, limits[0]), min(track.end, limits[1]), score, track)
                )
    matches.sort(key=lambda match: -match.score)
    settings = {
        "files": len(searched),
        "tracks": len(scores),
        "match threshold": f"{match_threshold:.3f} ({threshold_note})",
        "start time": window.start,
        "end time": window.end,
        "recognizer": models.recognizer.identity.model_dump(exclude={"family"}),
        "restored for matching up to": f"{models.embedder.max_eye_distance:g} px between the eyes",
    }
    query_jpegs = [(path, encode_jpeg(face.crop)) for path, face in zip(query_paths, query_faces, strict=True)]
    write_results(directory, matches, searched, query_jpegs, settings, problems)
    logger.info("Files: %d (%d from the index). Tracks: %d.", len(searched), reused_count, len(scores))
    logger.info("Match threshold: %s.", settings["match threshold"])
    if scores and not matches:
        logger.info("The best score is %.3f. A lower --match-threshold lists weaker candidates.", max(scores))
    logger.info("Candidates to check: %d. See %s", len(matches), directory / TIMELINE_NAME)
    return SearchResult(matches, problems)
