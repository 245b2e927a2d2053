"""The features of BRISQUE (Mittal et al. 2012) and NIQE (Mittal et al. 2013), on (B, 3, H, W) RGB images in [0, 1]."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fsr.errors import InputError
from fsr.ops.color import compute_luma
from fsr.ops.resize import resize_bicubic
from fsr.quality.distributions import convert_to_scale, fit_asymmetric_gaussian, fit_generalized_gaussian

BRISQUE_FEATURE_COUNT = 36
BLOCK_SIZE = 28  # A 112×112 face has 4×4 blocks.
MIN_BLOCK_SIZE = 8
CPU_CHUNK_PIXEL_COUNT = 2**18  # The intermediate maps of a chunk stay in the cache.
# Differences from the local mean below this many grey levels are rounding errors, whose signs would be counted.
ROUNDING_TOLERANCE = 1e-3


def check_images(images: Tensor, min_length: int) -> None:
    if images.ndim != 4 or images.shape[1] != 3 or min(images.shape[2:]) < min_length or not images.is_floating_point():
        raise InputError(
            f"Expected float RGB in [0, 1] of shape (B, 3, H, W), with H and W of at least {min_length}; "
            f"got {tuple(images.shape)} of {images.dtype}."
        )


def check_blocks(images: Tensor, block_size: int) -> None:
    if block_size < MIN_BLOCK_SIZE or block_size % 2:
        raise InputError(f"block_size={block_size} is invalid. Use an even number of at least {MIN_BLOCK_SIZE}.")
    check_images(images, block_size)


def filter_separable(images: Tensor, vertical_taps: Sequence[float], horizontal_taps: Sequence[float]) -> Tensor:
    """Correlate (B, C, H, W) `images` with two odd kernels of one length, replicating the edges.

    On a CPU, shifted sums are several times faster than a convolution over few channels.
    """
    filtered = F.pad(images, (len(vertical_taps) // 2,) * 4, "replicate")
    for dimension, taps in ((2, vertical_taps), (3, horizontal_taps)):
        windows = [filtered.narrow(dimension, offset, images.shape[dimension]) for offset in range(len(taps))]
        filtered = windows[0] * taps[0]
        for window, tap in zip(windows[1:], taps[1:], strict=True):
            filtered.add_(window, alpha=tap)
    return filtered


def normalize_contrast(luma: Tensor, window_size: int = 7) -> tuple[Tensor, Tensor]:
    """Return the mean-subtracted contrast-normalized coefficients of `luma` in [0, 255], and the local deviation."""
    window = np.exp(-0.5 * ((np.arange(window_size) - window_size // 2) / (window_size / 6)) ** 2)
    taps = (window / window.sum()).tolist()
    luma = luma - luma.mean((2, 3), keepdim=True)  # Centring limits cancellation in the variance.
    mean = filter_separable(luma, taps, taps)
    deviation = filter_separable(luma.square(), taps, taps).addcmul_(mean, mean, value=-1).abs_().sqrt_()
    return F.hardshrink(luma.sub_(mean), ROUNDING_TOLERANCE).div_(deviation + 1), deviation


def split_blocks(maps: Tensor, block_size: int) -> Tensor:
    """Map (B, C, H, W) to (B, blocks, C, block_size, block_size). Incomplete blocks are dropped."""
    return maps.unfold(2, block_size, block_size).unfold(3, block_size, block_size).movedim(1, 3).flatten(1, 2)


def compute_moment_maps(coefficients: Tensor) -> Tensor:
    """Map (..., N) to the (5, ..., N) terms of the sums that `fit_asymmetric_gaussian` takes."""
    maps = coefficients.new_empty(5, *coefficients.shape)
    torch.abs(coefficients, out=maps[0])
    torch.mul(coefficients, coefficients, out=maps[1])
    torch.mul(coefficients, maps[0], out=maps[2])
    torch.sign(coefficients, out=maps[4])
    torch.abs(maps[4], out=maps[3])
    return maps


def sum_neighbor_moments(coefficients: Tensor) -> Tensor:
    """Return (5, ..., 4) moment sums of the horizontal, vertical and diagonal products within (..., h, w) maps.

    Each moment of a product is the product of the moments, so each sum is one dot product of a map with its shift.
    """
    width = coefficients.shape[-1]
    maps = compute_moment_maps(F.pad(coefficients, (0, 1)).flatten(-2))  # The zero column separates the rows.
    rows = maps.flatten(0, -2)[:, None]
    sums = [rows[:, :, :-offset] @ rows[:, :, offset:].mT for offset in (1, width + 1, width + 2, width)]
    return torch.cat(sums, 2).view(*maps.shape[:-1], 4)


def compute_brisque_features(images: Tensor) -> Tensor:
    """Return (B, 36): 18 features of the luma at full size, then at half size.

    These are the shape and variance of the normalized coefficients, then the shape, mean, left variance and right
    variance of their horizontal, vertical, main-diagonal and antidiagonal products.
    """
    check_images(images, MIN_BLOCK_SIZE)
    height, width = images.shape[2:]
    chunk_size = max(1, CPU_CHUNK_PIXEL_COUNT // (height * width) if images.is_cpu else len(images))
    sizes, marginals, sums = ((height, width), (height // 2, width // 2)), [], []
    for chunk in images.split(chunk_size):
        luma = compute_luma(chunk.detach().float()).mul_(255)
        scales = [normalize_contrast(scale)[0][:, 0] for scale in (luma, resize_bicubic(luma, sizes[1]))]
        marginals.append(torch.stack([torch.stack(fit_generalized_gaussian(m.flatten(1)), 1) for m in scales], 1))
        sums.append(torch.stack([sum_neighbor_moments(coefficients) for coefficients in scales], 2))
    pixel_counts = images.new_tensor([[rows * columns] for rows, columns in sizes], dtype=torch.float32)
    products = torch.stack(fit_asymmetric_gaussian(torch.cat(sums, 1), pixel_counts), 3)  # (B, scales, 4, 4)
    return torch.cat([torch.cat(marginals), products.flatten(2)], 2).flatten(1)


def compute_block_features(luma: Tensor, block_size: int, window_size: int) -> tuple[Tensor, Tensor]:
    """Return NIQE's (B, blocks, 18) features of `luma` at one scale, and each block's mean local deviation."""
    coefficients, deviation = (
        split_blocks(maps, block_size)[:, :, 0] for maps in normalize_contrast(luma, window_size)
    )
    marginal_sums = compute_moment_maps(coefficients.flatten(2)).sum(3, keepdim=True)
    sums = torch.cat([marginal_sums, sum_neighbor_moments(coefficients)], 3)
    shape, mean, left_variance, right_variance = fit_asymmetric_gaussian(sums, block_size**2)
    left_scale, right_scale = convert_to_scale(left_variance, shape), convert_to_scale(right_variance, shape)
    marginal = torch.stack([shape, (left_scale + right_scale) / 2], 3)[:, :, 0]
    products = torch.stack([shape, mean, left_scale, right_scale], 3)[:, :, 1:].flatten(2)
    return torch.cat([marginal, products], 2), deviation.mean((2, 3))


def compute_niqe_features(images: Tensor, block_size: int = BLOCK_SIZE) -> tuple[Tensor, Tensor]:
    """Return (B, blocks, 36) features and (B, blocks) sharpness. The paper's `block_size`, for photos, is 96."""
    check_blocks(images, block_size)
    luma = 255 * compute_luma(images.detach().float())
    features, sharpness = compute_block_features(luma, block_size, 7)
    height, width = (length // block_size * block_size for length in luma.shape[2:])
    half = resize_bicubic(luma[:, :, :height, :width], (height // 2, width // 2))
    return torch.cat([features, compute_block_features(half, block_size // 2, 7)[0]], 2), sharpness
