"""Score `fsr search` on clips composed from LFW, with and without restoration.

    python scripts/score_search.py LFW_DIR WORK_DIR [--recognizer compact] [--write-defaults]

Each subject's first image is the query. Its other images appear in two tracks: one of 6 to 10 px between the eyes, and
one of 10 to 30 px. With --write-defaults, the script first chooses on validation subjects the largest size to restore
and the match threshold, and ships both. It then scores the defaults on test subjects.
WORK_DIR keeps the clips and their tracked faces for the next run.
"""

import argparse
import json
import pickle
from collections.abc import Sequence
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
    DEFAULTS_PATH,
    FALSE_MATCH_RATE,
    ShippedDefaults,
    calibrate_threshold,
    read_shipped_defaults,
)
from fsr.inference.search.tracks import link_segments, score_tracks
from fsr.io.atomic_write import write_file
from fsr.io.images import convert_to_pillow
from fsr.io.video import VideoReader
from fsr.metrics import compute_interval, compute_match_threshold, sample_bootstrap_weights
from fsr.models.loading import load_model
from fsr.ops.color import convert_to_uint8

MAP_TOLERANCE = 0.5  # In points of mAP. Restoring takes time, so a larger limit must gain more than this.
CLIP_SIZE, CLIP_SECONDS = (640, 480), 1.9
FACES_PER_CLIP = CLIP_SIZE[0] * CLIP_SIZE[1] // CELL_SIZE**2
SIZE_RANGES = ((6, 10), (10, 30))
THRESHOLD_SIZE_RANGES = ((6, 10), (10, 16), (16, 30))
RESTORATION_LIMITS = (0, 8, 10, 12, 14, 17)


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


def write_defaults(weights_key: str, defaults: ShippedDefaults) -> None:
    entries = {key: entry for key, entry in read_shipped_defaults().items() if entry.name != defaults.name}
    content = {key: entry.model_dump() for key, entry in (entries | {weights_key: defaults}).items()}
    write_file(DEFAULTS_PATH, json.dumps(content, indent=2) + "\n")


class ClipSet:
    """One split's clips, with every segment embedded as it is and, up to `max_limit` pixels, restored."""

    def __init__(self, arguments: argparse.Namespace, split: str, models: SearchModels, max_limit: float) -> None:
        device, self.models = models.finder.device, models
        settings = DataSettings(name="lfw", root=arguments.lfw_directory, validation_fraction=0.15)
        faces = FaceDataset(settings, image_size=(128, 128), scale=1, device=device).get_split(split)
        hashes = load_model(arguments.model).metadata.training_image_hashes
        protocol = create_split_protocol(split, faces, hashes, 2, arguments.subject_count)
        if not protocol.gallery or len(set(protocol.probe_subjects)) < len(protocol.gallery):
            raise SystemExit(
                f"Only {len(set(protocol.probe_subjects))} subjects have two images. Lower --subject-count."
            )
        batches = protocol.gallery.iterate_indices(16)
        self.queries = torch.cat(
            [models.recognizer(protocol.gallery.read_faces(indices, device)) for indices in batches]
        )
        directory = arguments.work_directory / f"{split}-{arguments.subject_count}-{protocol.seen_subject_count}"
        directory.mkdir(parents=True, exist_ok=True)
        self.truth, clips = find_clip_segments(protocol, models, directory)
        self.plain_embedder = models.embedder._replace(pipeline=None)
        self.plain = [list(self.plain_embedder.embed_segments(segments)) for segments in clips]
        small = [segment for segments in clips for segment in segments if segment.best.eye_distance <= max_limit]
        restored = models.embedder._replace(max_eye_distance=max_limit).embed_segments(small)
        self.restored = {id(segment): face for segment, face in restored}

    def score_tracks(self, limit: float, min_link_score: float) -> tuple[np.ndarray, np.ndarray]:
        """Restore up to `limit` pixels. Return the (T, Q) scores of all tracks, and each track's appearance."""
        tracks, appearances = [], []
        for clip_index, pairs in enumerate(self.plain):
            chosen = [(one, self.restored[id(one)] if one.best.eye_distance <= limit else face) for one, face in pairs]
            for track in link_segments(chosen, self.plain_embedder, min_link_score):
                x, y = np.reshape(track.box, (2, 2)).mean(0)
                tracks.append(track)
                appearances.append(clip_index * FACES_PER_CLIP + get_cell_index(x, y, CLIP_SIZE[0]))
        return score_tracks(tracks, self.queries, self.models.recognizer), np.array(appearances)

    def compare_limits(self, limits: Sequence[float], min_link_score: float) -> float:
        """Print the mean average precisions, and return the smallest of `limits` near the best. The first is 0."""
        print("\n| Restored up to | mAP % | Gain | mAP %, under 10 px | Gain |\n|---|---|---|---|---|")
        precisions = {}
        for limit in limits:
            scores = self.score_tracks(limit, min_link_score)
            precisions[limit] = [compute_average_precisions(*scores, self.truth, size) for size in (np.inf, 10)]
            pairs = zip(precisions[limit], precisions[0], strict=True)
            cells = [f"{format_mean(new)} | {format_mean(new - old) if limit else ''}" for new, old in pairs]
            print(f"| {limit:g} px | {' | '.join(cells)} |")
        means = {limit: values[0].mean() for limit, values in precisions.items()}
        return min(limit for limit in limits if means[limit] >= max(means.values()) - MAP_TOLERANCE)


def choose_defaults(arguments: argparse.Namespace, models: SearchModels) -> None:
    print("Validation subjects")
    clips = ClipSet(arguments, "validation", models, max(RESTORATION_LIMITS))
    limit = clips.compare_limits(RESTORATION_LIMITS, -np.inf)
    scores_of_size = split_scores_by_size(*clips.score_tracks(limit, -np.inf), clips.truth)
    thresholds = [compute_match_threshold(impostor, FALSE_MATCH_RATE) for _, impostor in scores_of_size.values()]
    name = f"{Path(arguments.recognizer.partition(':')[0]).stem} with {Path(arguments.model).stem}"
    threshold = max(value for value in thresholds if value is not None)
    write_defaults(models.weights_key, ShippedDefaults(name=name, max_eye_distance=limit, threshold=threshold))


def score_defaults(arguments: argparse.Namespace, models: SearchModels) -> None:
    limit, threshold = models.embedder.max_eye_distance, models.shipped_threshold
    if threshold is None:
        threshold = calibrate_threshold(models.finder, models.embedder).value
    clips = ClipSet(arguments, "test", models, limit)
    scores, appearances = clips.score_tracks(limit, threshold)
    is_found = np.isin(np.arange(len(clips.truth.subjects)), appearances)
    print(
        f"\n{len(clips.queries)} test subjects: {is_found.sum()} of {len(is_found)} appearances in {len(scores)} tracks"
    )
    clips.compare_limits((0, limit), threshold)
    print(f"\n| At the threshold {threshold:.3f} | False match rate % | Tracks found % |\n|---|---|---|")
    for size, (genuine, impostor) in split_scores_by_size(scores, appearances, clips.truth).items():
        print(f"| {size} | {100 * (impostor >= threshold).mean():.3f} | {100 * (genuine >= threshold).mean():.1f} |")


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lfw_directory", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--recognizer", default="compact")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--subject-count", type=int, default=150)
    parser.add_argument("--write-defaults", action="store_true")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    for step in [choose_defaults, score_defaults] if arguments.write_defaults else [score_defaults]:
        step(arguments, SearchModels(arguments.recognizer, arguments.model, resolve_device(arguments.device)))


if __name__ == "__main__":
    main()
