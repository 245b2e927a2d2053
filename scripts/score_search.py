"""Score `fsr search` on clips composed from LFW, with and without restoration.

    python scripts/score_search.py LFW_DIR WORK_DIR --split validation --recognizer compact [--write-thresholds]
    python scripts/score_search.py LFW_DIR WORK_DIR --split test --recognizer FILE.onnx

Each subject's first image is the query. Its other images appear in two tracks: one of 6 to 10 px between the eyes, and
one of 10 to 30 px. On validation subjects, the script compares the sizes up to which search could restore.
WORK_DIR keeps the clips and their tracked faces for the next run.
"""

import argparse
import json
import pickle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from benchmarks.search_clips import CELL_SIZE, Appearance, get_cell_index, write_clip

from fsr.data.dataset import FaceDataset
from fsr.data.settings import DataSettings
from fsr.devices import CPU, resolve_device
from fsr.evaluation.protocols import Protocol, create_split_protocol
from fsr.inference.pipeline import DEFAULT_MODEL
from fsr.inference.search.index import SearchModels
from fsr.inference.search.segments import Segment
from fsr.inference.search.thresholds import (
    FALSE_MATCH_RATE,
    THRESHOLDS_PATH,
    calibrate_threshold,
    read_shipped_threshold,
)
from fsr.inference.search.tracks import EmbeddedFace, link_segments, score_tracks
from fsr.io.atomic_write import write_file
from fsr.io.images import convert_to_pillow
from fsr.io.video import VideoReader
from fsr.metrics import compute_interval, compute_match_threshold, sample_bootstrap_weights
from fsr.models.loading import load_model
from fsr.ops.color import convert_to_uint8

CLIP_SIZE, CLIP_SECONDS = (640, 480), 1.9
FACES_PER_CLIP = CLIP_SIZE[0] * CLIP_SIZE[1] // CELL_SIZE**2
SIZE_RANGES = ((6, 10), (10, 30))
THRESHOLD_SIZE_RANGES = ((6, 10), (10, 16), (16, 30))
RESTORATION_LIMITS = (8, 10, 12, 14, 17, 20)


class Truth(NamedTuple):
    """One entry an appearance."""

    subjects: np.ndarray
    eye_distances: np.ndarray


def find_clip_segments(protocol: Protocol, models: SearchModels, directory: Path) -> tuple[Truth, list[list[Segment]]]:
    """Compose the clips, which show the appearances in order, one a cell, and track their faces."""
    rng, plan = np.random.default_rng(0), []
    for subject in np.unique(protocol.probe_labels):
        for probe_index, limits in zip(
            np.resize(np.flatnonzero(protocol.probe_labels == subject), 2), SIZE_RANGES, strict=True
        ):
            plan.append((subject, probe_index, np.exp(rng.uniform(*np.log(limits)))))
    plan, clip_segments = [plan[index] for index in rng.permutation(len(plan))], []
    for start in range(0, len(plan), FACES_PER_CLIP):
        if not (path := directory / f"{start:04}.pickle").exists():
            _, indices, sizes = zip(*plan[start : start + FACES_PER_CLIP], strict=True)
            faces = map(convert_to_pillow, convert_to_uint8(protocol.probes.read_faces(indices, CPU)))
            if not (clip_path := path.with_suffix(".mp4")).exists():
                write_clip(clip_path, [list(map(Appearance, faces, sizes))], CLIP_SIZE, CLIP_SECONDS, start)
            with VideoReader(clip_path) as reader:
                write_file(path, pickle.dumps(list(models.finder.find_video_segments(reader, []))), is_private=True)
        clip_segments.append(pickle.loads(path.read_bytes()))
    return Truth(np.array([row[0] for row in plan]), np.array([row[2] for row in plan])), clip_segments


def score_clips(
    clips: list[list[tuple[Segment, EmbeddedFace]]], queries: torch.Tensor, models: SearchModels, min_link_score: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (T, Q) scores of all tracks, and each track's appearance."""
    tracks, appearances = [], []
    for clip_index, segments in enumerate(clips):
        for track in link_segments(segments, models.recognizer, min_link_score):
            x, y = np.reshape(track.box, (2, 2)).mean(0)
            tracks.append(track)
            appearances.append(clip_index * FACES_PER_CLIP + get_cell_index(x, y, CLIP_SIZE[0]))
    return score_tracks(tracks, queries, models.recognizer), np.array(appearances)


def compute_average_precisions(
    scores: np.ndarray, appearances: np.ndarray, truth: Truth, max_size: float
) -> np.ndarray:
    """Return each query's average precision, in percent, over its appearances under `max_size`.

    Every other subject's track is a distractor. An appearance counts by its best track, and as 0 if it has none.
    """
    precisions = []
    for subject, column in enumerate(scores.T):
        distractors = column[~np.isin(appearances, np.flatnonzero(truth.subjects == subject))]
        relevant = np.flatnonzero((truth.subjects == subject) & (truth.eye_distances < max_size))
        found = sorted((column[appearances == index].max() for index in relevant if index in appearances), reverse=True)
        hits = [rank / (rank + (distractors >= score).sum()) for rank, score in enumerate(found, 1)]
        precisions.append(100 * sum(hits) / len(relevant))
    return np.array(precisions)


def split_scores_by_size(
    scores: np.ndarray, appearances: np.ndarray, truth: Truth
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return the genuine and the impostor scores of each range of sizes."""
    is_known, split = appearances < len(truth.subjects), {}
    scores, sizes = scores[is_known], truth.eye_distances[appearances[is_known]]
    is_mated = truth.subjects[appearances[is_known], None] == np.arange(scores.shape[1])
    for low, high in THRESHOLD_SIZE_RANGES:
        is_in_range = ((low <= sizes) & (sizes < high))[:, None]
        split[f"{low} to {high} px"] = scores[is_in_range & is_mated], scores[is_in_range & ~is_mated]
    return split


def format_mean(values: np.ndarray) -> str:
    low, high = compute_interval(sample_bootstrap_weights(np.arange(len(values))) @ values) or (np.nan, np.nan)
    return f"{values.mean():.1f} ({low:.1f} to {high:.1f})"


def write_threshold(embedder_key: str, name: str, scores_of_size: dict[str, tuple[np.ndarray, np.ndarray]]) -> None:
    by_size = {
        size: compute_match_threshold(impostor, FALSE_MATCH_RATE) or 0 for size, (_, impostor) in scores_of_size.items()
    }
    entries = {key: entry for key, entry in json.loads(THRESHOLDS_PATH.read_bytes()).items() if entry["name"] != name}
    entries[embedder_key] = {"name": name, "threshold": max(by_size.values()), "by_eye_distance": by_size}
    write_file(THRESHOLDS_PATH, json.dumps(entries, indent=2) + "\n")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lfw_directory", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--split", choices=["validation", "test"], required=True)
    parser.add_argument("--recognizer", default="compact")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--subject-count", type=int, default=150)
    parser.add_argument("--write-thresholds", action="store_true", help="ship the threshold of this recognizer")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    if arguments.write_thresholds and arguments.split != "validation":
        parser.error("--write-thresholds needs --split validation")
    return arguments


@torch.inference_mode()
def main() -> None:
    arguments = parse_arguments()
    device = resolve_device(arguments.device)
    models = SearchModels(arguments.recognizer, arguments.model, device)
    settings = DataSettings(name="lfw", root=arguments.lfw_directory, validation_fraction=0.15)
    faces = FaceDataset(settings, image_size=(128, 128), scale=1, device=device).get_split(arguments.split)
    hashes = load_model(arguments.model).metadata.training_image_hashes
    protocol = create_split_protocol(arguments.split, faces, hashes, 2, arguments.subject_count)
    if not protocol.gallery or len(set(protocol.probe_subjects)) < len(protocol.gallery):
        raise SystemExit(f"Only {len(set(protocol.probe_subjects))} subjects have two images. Lower --subject-count.")
    batches = protocol.gallery.iterate_indices(16)
    queries = torch.cat([models.recognizer(protocol.gallery.read_faces(indices, device)) for indices in batches])
    directory = arguments.work_directory / f"{arguments.split}-{arguments.subject_count}-{protocol.seen_subject_count}"
    directory.mkdir(parents=True, exist_ok=True)
    truth, clip_segments = find_clip_segments(protocol, models, directory)

    default_limit = models.embedder.max_eye_distance
    limits = sorted({default_limit, *(RESTORATION_LIMITS if arguments.split == "validation" else ())})
    plain = [list(models.embedder._replace(pipeline=None).embed_segments(segments)) for segments in clip_segments]
    small = [segment for segments in clip_segments for segment in segments if segment.best.eye_distance <= limits[-1]]
    restored = {
        id(pair[0]): pair for pair in models.embedder._replace(max_eye_distance=limits[-1]).embed_segments(small)
    }

    def score_limit(limit: float, min_link_score: float) -> tuple[np.ndarray, np.ndarray]:
        clips = [
            [restored[id(pair[0])] if pair[0].best.eye_distance <= limit else pair for pair in clip] for clip in plain
        ]
        return score_clips(clips, queries, models, min_link_score)

    if arguments.write_thresholds:
        name = f"{Path(arguments.recognizer.partition(':')[0]).stem} with {Path(arguments.model).stem}"
        write_threshold(models.embedder_key, name, split_scores_by_size(*score_limit(default_limit, -np.inf), truth))
    threshold = (
        read_shipped_threshold(models.embedder_key) or calibrate_threshold(models.finder, models.embedder)
    ).value
    scores, appearances = score_limit(0, threshold)
    found_count = np.isin(np.arange(len(truth.subjects)), appearances).sum()
    print(
        f"{len(queries)} subjects; {found_count} of {len(truth.subjects)} appearances found, in {len(scores)} tracks\n"
    )
    print("| Restored up to | mAP % | Gain | mAP %, under 10 px | Gain |\n|---|---|---|---|---|")
    baselines = [compute_average_precisions(scores, appearances, truth, size) for size in (np.inf, 10)]
    print(f"| none | {format_mean(baselines[0])} | | {format_mean(baselines[1])} | |")
    for limit in limits:
        precisions = [compute_average_precisions(*score_limit(limit, threshold), truth, size) for size in (np.inf, 10)]
        cells = [
            f"{format_mean(new)} | {format_mean(new - old)}" for new, old in zip(precisions, baselines, strict=True)
        ]
        print(f"| {limit:g} px | {' | '.join(cells)} |")
    print(f"\n| At the threshold {threshold:.3f} | False match rate % | Tracks found % |\n|---|---|---|")
    for size, (genuine, impostor) in split_scores_by_size(*score_limit(default_limit, threshold), truth).items():
        print(f"| {size} | {100 * (impostor >= threshold).mean():.3f} | {100 * (genuine >= threshold).mean():.1f} |")


if __name__ == "__main__":
    main()
