"""Fidelity and biometric metrics. docs/evaluation.md defines each one."""

from fsr.metrics.biometric import (
    ErrorCurve,
    compute_cmc_curve,
    compute_error_curve,
    compute_fold_accuracies,
    compute_match_threshold,
    compute_verification_metrics,
)
from fsr.metrics.bootstrap import compute_interval, sample_bootstrap_weights
from fsr.metrics.comparison import Comparison, GalleryMatcher, compute_pair_scores
from fsr.metrics.fidelity import compute_fidelity_metrics, compute_psnr, compute_ssim, convert_to_scored_luma
from fsr.metrics.perceptual import create_lpips

__all__ = [
    "Comparison",
    "ErrorCurve",
    "GalleryMatcher",
    "compute_cmc_curve",
    "compute_error_curve",
    "compute_fidelity_metrics",
    "compute_fold_accuracies",
    "compute_interval",
    "compute_match_threshold",
    "compute_pair_scores",
    "compute_psnr",
    "compute_ssim",
    "compute_verification_metrics",
    "convert_to_scored_luma",
    "create_lpips",
    "sample_bootstrap_weights",
]
