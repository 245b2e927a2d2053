"""What discarding low-quality samples does to recognition errors. Higher quality is better throughout."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from fsr.errors import InputError

STARTING_FNMR = 0.05
MAX_DISCARD_FRACTION = 0.2


class DiscardCurve(NamedTuple):
    """A step function: from each of `discard_fractions` to the next, the remaining pairs have the rate `fnmr`."""

    discard_fractions: np.ndarray
    fnmr: np.ndarray

    def get_fnmr(self, discard_fraction: ArrayLike = MAX_DISCARD_FRACTION) -> np.ndarray:
        return self.fnmr[self.discard_fractions.searchsorted(np.add(discard_fraction, 1e-12), "right") - 1]

    def compute_area(self, max_fraction: float = MAX_DISCARD_FRACTION) -> float:
        return float(np.diff(self.discard_fractions.clip(max=max_fraction), append=max_fraction) @ self.fnmr)


def compute_discard_curve(
    genuine_scores: ArrayLike, pair_qualities: ArrayLike, starting_fnmr: float = STARTING_FNMR
) -> DiscardCurve:
    """Return the error-versus-discard curve (ISO/IEC 29794-1) of mated pairs.

    The threshold is fixed for `starting_fnmr`. Pairs are discarded from the lowest quality upward, ties together.
    """
    scores, qualities = np.asarray(genuine_scores, float), np.asarray(pair_qualities, float)
    if scores.ndim != 1 or not len(scores) or scores.shape != qualities.shape or np.isnan([scores, qualities]).any():
        raise InputError(
            f"genuine_scores and pair_qualities must be non-empty vectors of one length without NaN; "
            f"got shapes {scores.shape} and {qualities.shape}."
        )
    if not 0 <= starting_fnmr < 1:
        raise InputError(f"starting_fnmr={starting_fnmr} is not a rate. Give a fraction from 0 to below 1.")
    threshold = np.sort(scores)[int(starting_fnmr * len(scores) + 1e-9)]
    order = qualities.argsort()
    remaining_errors = (scores[order] < threshold)[::-1].cumsum()[::-1]
    starts = np.unique(qualities[order], return_index=True)[1]
    return DiscardCurve(starts / len(scores), remaining_errors[starts] / (len(scores) - starts))


def select_best_samples(qualities: np.ndarray, subject_indices: np.ndarray, kept_fraction: float) -> np.ndarray:
    """Return a mask of each subject's best `kept_fraction` of samples, at least one. Ties keep the earlier sample."""
    order = np.lexsort((-qualities, subject_indices))
    subjects = subject_indices[order]
    starts, ends = subjects.searchsorted(subjects), subjects.searchsorted(subjects, "right")
    is_kept = np.empty(len(order), bool)
    is_kept[order] = np.arange(len(order)) - starts < np.round(kept_fraction * (ends - starts)).clip(min=1)
    return is_kept


def compute_spearman(first: np.ndarray, second: np.ndarray) -> float | None:
    """Return Spearman's rank correlation, or None where either vector is constant or has a NaN."""
    if not len(first) or not (np.ptp(first) > 0 and np.ptp(second) > 0):
        return None
    return float(np.corrcoef(rankdata(first), rankdata(second))[0, 1])
