"""Comparing probes with a gallery block by block, so that the matrix of scores never exists whole."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fsr.errors import InputError
from fsr.metrics.biometric import (
    ErrorCurve,
    compute_error_curve,
    compute_match_threshold,
    count_allowed_matches,
    list_corner_thresholds,
)
from fsr.metrics.bootstrap import compute_mean

ScoreFunction = Callable[[Tensor, Tensor], Tensor]  # (P, D) and (G, D) embeddings to (P, G) scores.

BLOCK_SCORE_COUNT = 2**24
MATE_BLOCK_SIZE = 32
BOOTSTRAP_CORNER_COUNT = 256
OPEN_SET_FPIR = 1e-2


def compute_dot_products(probes: Tensor, gallery: Tensor) -> Tensor:
    return probes @ gallery.T


def compute_pair_scores(first: Tensor, second: Tensor, compute_scores: ScoreFunction = compute_dot_products) -> Tensor:
    """Return the (N,) scores of corresponding rows of two (N, D) sets of embeddings."""
    blocks = zip(first.split(MATE_BLOCK_SIZE), second.split(MATE_BLOCK_SIZE), strict=True)
    return torch.cat([compute_scores(*block).diagonal() for block in blocks])


@dataclass(frozen=True)
class Comparison:
    """What the metrics need of the scores. Arrays have one entry a probe; a failed probe has infinite entries."""

    genuine_scores: np.ndarray
    ranks: np.ndarray  # From 1. An impostor that ties with the mate ranks above it.
    top_impostor_scores: np.ndarray
    top_impostor_labels: np.ndarray
    false_match_fractions: np.ndarray  # Of the probe's impostor scores. NaN without a `match_threshold`.
    curve: ErrorCurve
    bootstrap_fmr: np.ndarray  # (P, K), at `list_bootstrap_thresholds(genuine_scores)`.

    def compute_metrics(self, weights: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Return scalars, or (R,) values under (R, P) bootstrap `weights`. All but `auc` are in percent."""
        # Without its mate, a probe's search returns its top impostor.
        identified_scores = np.where(self.ranks == 1, self.genuine_scores, -np.inf)
        if weights is None:
            curve, open_set_curve = self.curve, compute_error_curve(identified_scores, self.top_impostor_scores)
        else:
            curve = resample_curve(self.genuine_scores, self.bootstrap_fmr, self.curve.impostor_count, weights)
            is_match = self.top_impostor_scores[:, None] >= list_bootstrap_thresholds(identified_scores)
            open_set_curve = resample_curve(identified_scores, is_match, len(self.ranks), weights)
        rates = {"rank1": self.ranks <= 1, "rank5": self.ranks <= 5, "false_match_rate": self.false_match_fractions}
        return {
            **{name: 100 * compute_mean(values, weights) for name, values in rates.items()},
            "fnir_at_fpir_1e-2": 100 - 100 * open_set_curve.compute_tar(OPEN_SET_FPIR),
            **curve.compute_metrics(),
        }


def list_bootstrap_thresholds(genuine: np.ndarray) -> np.ndarray:
    return list_corner_thresholds(np.sort(genuine), BOOTSTRAP_CORNER_COUNT)


def resample_curve(genuine: np.ndarray, probe_fmr: np.ndarray, impostor_count: int, weights: np.ndarray) -> ErrorCurve:
    thresholds = list_bootstrap_thresholds(genuine)
    fmr, fnmr = weights @ probe_fmr.astype(float), weights @ (genuine[:, None] < thresholds).astype(float)
    # A failed probe has no impostor scores, and every impostor score passes the first threshold.
    return ErrorCurve(thresholds, fmr / np.where(fmr[:, :1], fmr[:, :1], np.nan), fnmr, impostor_count)


class GalleryMatcher:
    """A gallery of (G, D) embeddings with (G,) `labels` from 0 to S - 1. A subject scores as its best image."""

    def __init__(
        self, embeddings: Tensor, labels: ArrayLike | None = None, compute_scores: ScoreFunction = compute_dot_products
    ) -> None:
        labels = np.arange(len(embeddings)) if labels is None else np.asarray(labels)
        self.subject_count = len(np.unique(labels))
        if self.subject_count < 2 or len(labels) != len(embeddings) or labels.max() != self.subject_count - 1:
            raise InputError("labels must give each gallery embedding a subject from 0 to S - 1, with S of at least 2.")
        self.embeddings, self.compute_scores = embeddings, compute_scores
        self.labels = torch.as_tensor(labels, dtype=torch.int64, device=embeddings.device)
        self.has_one_column_per_subject = np.array_equal(labels, np.arange(len(labels)))

    def iterate_score_blocks(self, probes: Tensor) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield a slice of `probes` and its (B, S) scores."""
        row_count = max(1, BLOCK_SCORE_COUNT // len(self.embeddings))
        for start in range(0, len(probes), row_count):
            scores = self.compute_scores(probes[start : start + row_count], self.embeddings).float()
            if not scores.sum().isfinite():
                raise InputError("The scores are not finite. Check the recognizer and its embeddings.")
            if not self.has_one_column_per_subject:
                best = scores.new_full((len(scores), self.subject_count), -np.inf)
                scores = best.scatter_reduce_(1, self.labels.expand_as(scores), scores, "amax")
            yield slice(start, start + len(scores)), scores.cpu().numpy()

    def compute_genuine_scores(self, probes: Tensor, probe_labels: np.ndarray) -> np.ndarray:
        if len(probe_labels) != len(probes) or not np.isin(probe_labels, np.arange(self.subject_count)).all():
            raise InputError(
                f"probe_labels must give each probe a gallery subject, from 0 to {self.subject_count - 1}."
            )
        all_labels = torch.as_tensor(probe_labels, dtype=torch.int64, device=probes.device)
        genuine = []
        for block, labels in zip(probes.split(MATE_BLOCK_SIZE), all_labels.split(MATE_BLOCK_SIZE), strict=True):
            is_mate = torch.isin(self.labels, labels)
            scores = self.compute_scores(block, self.embeddings[is_mate]).float()
            genuine.append(scores.masked_fill(self.labels[is_mate] != labels[:, None], -np.inf).amax(1))
        return torch.cat(genuine).cpu().numpy()

    def compute_threshold(self, probes: Tensor, probe_labels: ArrayLike, far: float) -> float | None:
        """Return the lowest threshold at which `probes` have a false match rate of at most `far`."""
        impostor_count = len(probes) * (self.subject_count - 1)
        kept_count, highest = count_allowed_matches(impostor_count, far) + 1, np.empty(0, np.float32)
        for rows, scores in self.iterate_score_blocks(probes):
            scores[np.arange(len(scores)), np.asarray(probe_labels)[rows]] = -np.inf
            highest = np.append(highest, scores)
            highest.partition(max(0, len(highest) - kept_count))
            highest = highest[-kept_count:]
        return compute_match_threshold(highest, far, impostor_count)

    def compare_probes(
        self, probes: Tensor, probe_labels: ArrayLike, *, match_threshold: float | None = None, failure_count: int = 0
    ) -> Comparison:
        """Search for (P, D) `probes`. `failure_count` more probes, which gave no embedding, are appended as misses."""
        labels, probe_count = np.asarray(probe_labels), len(probes) + failure_count
        genuine, top_scores = np.full((2, probe_count), -np.inf, np.float32)
        if len(probes):
            genuine[: len(probes)] = self.compute_genuine_scores(probes, labels)
        thresholds, probe_thresholds = list_corner_thresholds(np.sort(genuine)), list_bootstrap_thresholds(genuine)
        probe_thresholds = np.append(probe_thresholds, np.float32(match_threshold or 0))
        ranks, top_labels = np.full(probe_count, np.inf), np.full(probe_count, -1)
        match_counts = np.zeros(len(thresholds), np.int64)
        probe_fmr = np.zeros((probe_count, len(probe_thresholds)), np.float32)
        for rows, scores in self.iterate_score_blocks(probes):
            mates = np.arange(len(scores)), labels[rows]
            mate_scores, scores[mates] = scores[mates], -np.inf
            top_labels[rows] = scores.argmax(1)
            scores.sort(1)
            impostors = scores[:, 1:]
            top_scores[rows] = impostors[:, -1]
            for index, (row, mate_score) in enumerate(zip(impostors, mate_scores, strict=True), rows.start):
                ranks[index] = 1 + len(row) - row.searchsorted(mate_score)
                probe_fmr[index] = 1 - row.searchsorted(probe_thresholds) / len(row)
            match_counts += impostors.size - np.sort(impostors, axis=None).searchsorted(thresholds)
        impostor_count = len(probes) * (self.subject_count - 1)
        fmr = match_counts / (impostor_count or np.nan)
        curve = ErrorCurve(thresholds, fmr, np.sort(genuine).searchsorted(thresholds) / probe_count, impostor_count)
        false_match_fractions = probe_fmr[:, -1] * (np.nan if match_threshold is None else 1)
        return Comparison(genuine, ranks, top_scores, top_labels, false_match_fractions, curve, probe_fmr[:, :-1])
