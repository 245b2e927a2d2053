"""Verification and identification metrics from scores (ISO/IEC 19795-1). A score at or above a threshold is a match."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fsr.errors import InputError

FAR_OF_METRIC = {"tar_at_far_1e-2": 1e-2, "tar_at_far_1e-3": 1e-3, "tar_at_far_1e-4": 1e-4}


def count_allowed_matches(impostor_count: int, far: float) -> int:
    return math.floor(far * impostor_count + 1e-9)


@dataclass(frozen=True)
class ErrorCurve:
    """The DET curve: false match and false non-match rates, as fractions, at ascending thresholds.

    The ROC curve is `1 - fnmr` against `fmr`. The rates are (K,), or (R, K) for R bootstrap resamples.
    """

    thresholds: np.ndarray
    fmr: np.ndarray
    fnmr: np.ndarray
    impostor_count: int

    def compute_eer(self) -> np.ndarray:
        """Return the rate at which the curve, joined by straight lines, has `fmr == fnmr`."""
        end = (self.fnmr >= self.fmr).argmax(-1)[..., None]
        fmr, fnmr = (np.take_along_axis(rates, end + np.array([-1, 0]), -1) for rates in (self.fmr, self.fnmr))
        gap = fnmr - fmr
        return (fnmr[..., 0] * gap[..., 1] - fnmr[..., 1] * gap[..., 0]) / (gap[..., 1] - gap[..., 0])

    def compute_auc(self) -> np.ndarray:
        return np.asarray(np.trapezoid(self.fnmr - 1, self.fmr))

    def compute_tar(self, far: float) -> np.ndarray:
        """Return the highest true accept rate with `fmr <= far`, or NaN with fewer than `1 / far` impostor scores."""
        index = (self.fmr <= far * (1 + 1e-9)).argmax(-1)[..., None]
        tar = 1 - np.take_along_axis(self.fnmr, index, -1)[..., 0]
        return tar if count_allowed_matches(self.impostor_count, far) else tar * np.nan

    def compute_metrics(self) -> dict[str, np.ndarray]:
        """Return `auc` as a fraction, and `eer` and the true accept rates in percent."""
        rates = {name: 100 * self.compute_tar(far) for name, far in FAR_OF_METRIC.items()}
        return {"eer": 100 * self.compute_eer(), "auc": self.compute_auc(), **rates}


def sort_scores(scores: ArrayLike, name: str) -> np.ndarray:
    """Minus infinity is valid: it stands for a comparison that failed."""
    values = np.asarray(scores)
    values = np.sort(values.astype(np.result_type(values, np.float32), copy=False), axis=None)
    if not len(values) or not values[-1] < np.inf:  # NaN sorts last.
        raise InputError(f"{name} must hold at least one score, and no NaN or positive infinity.")
    return values


def list_corner_thresholds(genuine: np.ndarray, max_count: int | None = None) -> np.ndarray:
    """Return thresholds at and just above each of the sorted `genuine` scores, or `max_count` quantiles of them.

    The curve is a straight line between these, so impostor scores need counting but no thresholds of their own.
    """
    if max_count and len(genuine) > max_count:
        genuine = genuine[np.linspace(0, len(genuine) - 1, max_count).round().astype(int)]
    distinct = genuine[np.append(True, genuine[1:] != genuine[:-1])]
    thresholds = np.empty(2 * len(distinct) + 2, genuine.dtype)
    thresholds[[0, -1]] = -np.inf, np.inf
    thresholds[1:-1:2], thresholds[2:-1:2] = distinct, np.nextafter(distinct, np.inf)
    return thresholds


def compute_error_curve(genuine: ArrayLike, impostor: ArrayLike, thresholds: ArrayLike | None = None) -> ErrorCurve:
    """Return the exact curve of two arrays of scores, at its corners or at the ascending `thresholds`."""
    genuine, impostor = sort_scores(genuine, "genuine"), sort_scores(impostor, "impostor")
    if thresholds is None:
        thresholds = list_corner_thresholds(genuine.astype(np.result_type(genuine, impostor), copy=False))
    thresholds = np.asarray(thresholds)
    fmr = (len(impostor) - impostor.searchsorted(thresholds)) / len(impostor)
    return ErrorCurve(thresholds, fmr, genuine.searchsorted(thresholds) / len(genuine), len(impostor))


def convert_to_optional(value: ArrayLike) -> float | None:
    """Return a scalar as a float, or None if it is not finite."""
    number = float(np.asarray(value))
    return number if math.isfinite(number) else None


def compute_verification_metrics(genuine: ArrayLike, impostor: ArrayLike) -> dict[str, float | None]:
    """Return `ErrorCurve.compute_metrics` as floats, with None where there are too few impostor scores."""
    metrics = compute_error_curve(genuine, impostor).compute_metrics()
    return {name: convert_to_optional(value) for name, value in metrics.items()}


def compute_match_threshold(impostor: ArrayLike, far: float, impostor_count: int | None = None) -> float | None:
    """Return the lowest threshold with a false match rate of at most `far`, or None with too few scores.

    With `impostor_count`, `impostor` need hold only the highest `far * impostor_count + 1` of the scores.
    """
    if not 0 < far < 1:
        raise InputError(f"far={far} is not a rate. Give a fraction between 0 and 1.")
    impostor = sort_scores(impostor, "impostor")
    allowed_count = count_allowed_matches(impostor_count or len(impostor), far)
    return float(np.nextafter(impostor[-allowed_count - 1], np.inf)) if allowed_count else None


def compute_cmc_curve(ranks: ArrayLike, max_rank: int) -> np.ndarray:
    """Return the (max_rank,) fractions of the 1-based `ranks` that are at most 1, 2 and so on."""
    ranks = np.sort(np.asarray(ranks))
    return ranks.searchsorted(np.arange(1, max_rank + 1), "right") / len(ranks)


def compute_fold_accuracies(scores: np.ndarray, is_genuine: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return each fold's accuracy, as a fraction, at the threshold that is best on the other folds (LFW's protocol)."""
    accuracies = []
    for fold in np.unique(folds):
        is_tested = folds == fold
        genuine, impostor = np.sort(scores[~is_tested & is_genuine]), np.sort(scores[~is_tested & ~is_genuine])
        distinct = np.unique(scores[~is_tested & np.isfinite(scores)]).astype(float)
        thresholds = np.concatenate([[np.finfo(float).min], (distinct[1:] + distinct[:-1]) / 2, [np.inf]])
        threshold = thresholds[(impostor.searchsorted(thresholds) - genuine.searchsorted(thresholds)).argmax()]
        accuracies.append(np.mean((scores[is_tested] >= threshold) == is_genuine[is_tested]))
    return np.array(accuracies)
