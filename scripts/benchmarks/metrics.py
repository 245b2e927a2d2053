"""The metrics beside scikit-image and scikit-learn, and `fsr evaluate`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from benchmarks.harness import Context, Measurement, run_fsr, run_python, time_call
from fsr.metrics import compute_psnr, compute_ssim, compute_verification_metrics

LARGE_GALLERY_PROGRAM = """
import torch
from fsr.metrics import GalleryMatcher
gallery = torch.nn.functional.normalize(torch.randn(100_000, 512))
probes = torch.nn.functional.normalize(gallery[:10_000] + 0.2 * torch.randn(10_000, 512))
GalleryMatcher(gallery).compare_probes(probes, range(10_000)).compute_metrics()
"""


def measure_fidelity(context: Context) -> Iterator[Measurement]:
    from skimage.metrics import peak_signal_noise_ratio, structural_similarity

    def score_with_fsr(sr: torch.Tensor, hr: torch.Tensor) -> None:
        for pair in zip(sr.split(16), hr.split(16), strict=True):
            compute_psnr(*pair)
            compute_ssim(*pair)

    def score_with_skimage(sr: np.ndarray, hr: np.ndarray) -> None:
        for first, second in zip(sr[:, 0], hr[:, 0], strict=True):
            peak_signal_noise_ratio(first, second, data_range=1)
            structural_similarity(first, second, data_range=1, gaussian_weights=True, use_sample_covariance=False)

    for count in (16, 1024):
        sr, hr = torch.rand(2, count, 1, 128, 128)
        seconds = time_call(partial(score_with_fsr, sr.to(context.device), hr.to(context.device)))
        peer_seconds = time_call(partial(score_with_skimage, sr.numpy(), hr.numpy()))
        name = f"PSNR and SSIM, {count:,} luma images of 128×128"
        yield Measurement(name, count / seconds, "images/s", "scikit-image", count / peer_seconds, "3×")


def measure_verification(context: Context) -> Iterator[Measurement]:
    from sklearn.metrics import roc_auc_score, roc_curve

    def score_with_sklearn(labels: np.ndarray, scores: np.ndarray) -> None:
        roc_curve(labels, scores)
        roc_auc_score(labels, scores)

    rng = np.random.default_rng(0)
    for count in (6_000, 10_000_000):
        labels = rng.random(count) < 0.1
        scores = rng.standard_normal(count, np.float32) + 2 * labels.astype(np.float32)
        seconds = time_call(partial(compute_verification_metrics, scores[labels], scores[~labels]))
        peer_seconds = time_call(partial(score_with_sklearn, labels, scores), 1, warm_up=count < 1e6)
        name = f"EER, AUC and TAR, {count:,} scores"
        yield Measurement(name, count / seconds / 1e6, "M scores/s", "scikit-learn", count / peer_seconds / 1e6, "3×")


def measure_large_gallery(context: Context) -> Iterator[Measurement]:
    usage, name = run_python("-c", LARGE_GALLERY_PROGRAM), "10,000 probes against 100,000 embeddings"
    yield Measurement(f"{name}: peak memory", usage.peak_megabytes, "MB", target="under 2,000 MB")
    yield Measurement(f"{name}: every recognition metric", usage.seconds, "s")


def measure_evaluate_command(context: Context) -> Iterator[Measurement]:
    def time_evaluation(name: str, *overrides: str) -> float:
        directory = context.work_directory / name
        return run_fsr("evaluate", f"device={context.device}", f"output_directory={directory}", *overrides).seconds

    yield Measurement("`fsr evaluate`, embedded data", time_evaluation("orl"), "s")
    root = context.get_input("lfw")
    overrides = ("data=lfw", f"data.root={root}", f"data.landmarks_file={root / 'landmarks.tsv'}")
    seconds = time_evaluation("lfw", *overrides, "models=[face_unet_x8]", "evaluation_recognizer=compact")
    yield Measurement("`fsr evaluate`, LFW's 3,708 test images, given landmarks, empty cache", seconds, "s")
