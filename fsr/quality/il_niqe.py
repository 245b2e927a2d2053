"""The features of IL-NIQE (Zhang, Zhang and Bovik 2015).

The paper resizes a photo to 524×524 and uses 84-pixel blocks. A face crop keeps its size, with smaller blocks.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from fsr.ops.resize import Size, resize_bicubic
from fsr.quality.distributions import convert_to_scale, fit_generalized_gaussian, fit_weibull
from fsr.quality.scene_statistics import (
    BLOCK_SIZE,
    check_blocks,
    compute_block_features,
    filter_separable,
    split_blocks,
)

RGB_TO_OPPONENT = ((0.3, 0.04, -0.35), (0.34, -0.6, 0.17), (0.06, 0.63, 0.27))  # The last row is luminance.
LOG_RGB_TO_OPPONENT = np.array([[1, 1, 1], [1, 1, -2], [1, -1, 0]]) / np.sqrt([[3], [6], [2]])
DERIVATIVE_SIGMA = 1.66
MIN_WAVELENGTH, WAVELENGTH_FACTOR, WAVELENGTH_COUNT = 2.4, 1.31, 3
ORIENTATION_COUNT, RADIAL_RATIO, ANGULAR_RATIO = 4, 0.55, 1.10
# At half size, σ and the wavelengths are divided by 2 to these powers.
SIGMA_EXPONENT, WAVELENGTH_EXPONENT = 0.28, 0.87


def build_derivative_taps(scale: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the two factors of the unnormalized Gaussian derivative x exp(-(x² + y²) / 2σ²)."""
    sigma = DERIVATIVE_SIGMA / scale**SIGMA_EXPONENT
    offsets = np.arange(-math.ceil(3 * sigma), math.ceil(3 * sigma) + 1)
    window = np.exp(-0.5 * (offsets / sigma) ** 2)
    return window, offsets * window


@lru_cache(maxsize=4)
def build_log_gabor_bank(size: Size, scale: int, device: torch.device) -> Tensor:
    """Return (3, 12, H, W) frequency responses: the log-Gabor filters, then their x and y derivatives."""
    frequency_y, frequency_x = np.meshgrid(*map(np.fft.fftfreq, size), indexing="ij")
    radius = np.hypot(frequency_x, frequency_y)
    wavelengths = MIN_WAVELENGTH / scale**WAVELENGTH_EXPONENT * WAVELENGTH_FACTOR ** np.arange(WAVELENGTH_COUNT)
    log_ratios = np.log(radius.clip(min=1e-12) * wavelengths[:, None, None])  # The response at frequency 0 is 0.
    radial = np.exp(-0.5 * (log_ratios / math.log(RADIAL_RATIO)) ** 2)
    orientations = np.arange(ORIENTATION_COUNT)[:, None, None] * math.pi / ORIENTATION_COUNT
    angles = np.angle((frequency_x - 1j * frequency_y) * np.exp(-1j * orientations))
    angular = np.exp(-0.5 * (angles * ORIENTATION_COUNT * ANGULAR_RATIO / math.pi) ** 2)
    filters = (radial[:, None] * angular).reshape(-1, *size)
    taps = np.stack(build_derivative_taps(scale), 1)
    offsets = np.arange(len(taps)) - len(taps) // 2
    rows, columns = (np.exp(2j * math.pi * np.outer(np.fft.fftfreq(length), offsets)) @ taps for length in size)
    derivatives = np.stack([np.ones(size), np.outer(rows[:, 0], columns[:, 1]), np.outer(rows[:, 1], columns[:, 0])])
    return torch.from_numpy(derivatives[:, None] * filters).to(device, torch.complex64)


def fit_responses(responses: Tensor) -> Tensor:
    """Map (B, blocks, K, C, pixels), whose last two of K are x and y derivatives, to (B, blocks, 2 (K + 1) C)."""
    shape, variance = fit_generalized_gaussian(responses)
    gradient_x, gradient_y = responses[:, :, -2], responses[:, :, -1]
    magnitudes = gradient_x.square().addcmul_(gradient_y, gradient_y).sqrt_()
    return torch.cat(
        [part.flatten(2) for part in (shape, convert_to_scale(variance, shape), *fit_weibull(magnitudes))], 2
    )


def compute_scale_features(pixels: Tensor, block_size: int, scale: int) -> tuple[Tensor, Tensor]:
    """Return the (B, blocks, 234) features of RGB `pixels` in [0, 255], and each block's sharpness."""
    opponent = torch.einsum("oc,bchw->bohw", pixels.new_tensor(RGB_TO_OPPONENT), pixels)
    opponent = opponent - opponent.mean((2, 3), keepdim=True)
    contrast_features, sharpness = compute_block_features(opponent[:, 2:], block_size, 5)

    logs = (pixels.clamp(min=0) + 1e-5).log()
    logs = torch.einsum("oc,bchw->bohw", pixels.new_tensor(LOG_RGB_TO_OPPONENT), logs - logs.mean((2, 3), True))
    color_features = torch.cat(torch.var_mean(split_blocks(logs, block_size), (3, 4)), 2)

    window, derivative = (taps.tolist() for taps in build_derivative_taps(scale))
    gradients = [filter_separable(opponent, window, derivative), filter_separable(opponent, derivative, window)]
    gradient_features = fit_responses(torch.stack([split_blocks(part, block_size) for part in gradients], 2).flatten(4))

    bank = build_log_gabor_bank((pixels.shape[2], pixels.shape[3]), scale, pixels.device)
    responses = torch.fft.ifft2(torch.fft.fft2(opponent[:, 2:, None]) * bank)  # (B, 3, 12, H, W)
    blocks = torch.view_as_real(split_blocks(responses.flatten(1, 2), block_size).flatten(3))
    gabor_features = fit_responses(blocks.mT.reshape(*blocks.shape[:2], 3, -1, block_size**2))
    return torch.cat([contrast_features, color_features, gradient_features, gabor_features], 2), sharpness


def compute_il_niqe_features(images: Tensor, block_size: int = BLOCK_SIZE) -> tuple[Tensor, Tensor]:
    """Return (B, blocks, 468) features and (B, blocks) sharpness of (B, 3, H, W) RGB images in [0, 1]."""
    check_blocks(images, block_size)
    height, width = (length // block_size * block_size for length in images.shape[2:])
    features, sharpness = [], []
    # An image has 72 response maps, which on a CPU stay in the cache only for a small chunk.
    for pixels in (255 * images.detach()[:, :, :height, :width].float()).split(2 if images.is_cpu else 64):
        full_size = compute_scale_features(pixels, block_size, 1)
        half_size = compute_scale_features(resize_bicubic(pixels, (height // 2, width // 2)), block_size // 2, 2)
        features.append(torch.cat([full_size[0], half_size[0]], 2))
        sharpness.append(full_size[1])
    return torch.cat(features), torch.cat(sharpness)
