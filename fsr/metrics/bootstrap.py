"""Percentile intervals from a bootstrap over subjects, whose images are not independent of each other."""

import numpy as np
from numpy.typing import ArrayLike


def sample_bootstrap_weights(subjects: ArrayLike, resample_count: int = 1000, seed: int = 0) -> np.ndarray:
    """Return (resample_count, N) weights of N images: how often the image's subject was drawn. Each row sums to 1.

    `weights @ values` is the mean of each resample. Using the same weights for two models pairs their results.
    """
    distinct, subject_indices = np.unique(np.asarray(subjects), return_inverse=True)
    probabilities = np.full(len(distinct), 1 / len(distinct))
    counts = np.random.default_rng(abs(seed)).multinomial(len(distinct), probabilities, resample_count)
    weights = counts.astype(np.float64)[:, subject_indices]
    weights /= weights.sum(1, keepdims=True)
    return weights


def compute_mean(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the mean of (N,) `values`, or the (R,) means under bootstrap `weights`."""
    with np.errstate(invalid="ignore"):  # An infinite value may have a weight of 0.
        return values.mean(dtype=float) if weights is None else weights @ values


def compute_interval(resampled_values: np.ndarray) -> list[float] | None:
    """Return the 95% interval of a statistic's (R,) resampled values, or None if any is undefined."""
    return np.percentile(resampled_values, [2.5, 97.5]).tolist() if np.isfinite(resampled_values).all() else None
