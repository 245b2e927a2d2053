"""The quality study's eight distortions. The five levels are fsr's own choice, for faces of about 128 pixels."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from fsr.degradation.blur import build_blur_kernels, convolve_images
from fsr.degradation.jpeg import JpegCompression
from fsr.degradation.sampling import expand_to_images, sample_uniform
from fsr.ops.color import quantize_images

LEVEL_COUNT = 5
BLUR_RADIUS = 15  # Three times the largest σ.


def scale_contrast(faces: Tensor, gain: Tensor, generator: Generator) -> Tensor:
    return 0.5 + expand_to_images(gain) * (faces - 0.5)


def shift_luminance(faces: Tensor, offset: Tensor, generator: Generator) -> Tensor:
    return faces + expand_to_images(offset)


def apply_gaussian_blur(faces: Tensor, sigma: Tensor, generator: Generator) -> Tensor:
    zeros = sigma.new_zeros(len(faces), 2)
    kernels = build_blur_kernels(sigma[:, None] + zeros, zeros[:, 0], zeros[:, 0], zeros, BLUR_RADIUS)
    return convolve_images(faces, kernels)


def apply_motion_blur(faces: Tensor, length: Tensor, generator: Generator) -> Tensor:
    zeros, angle = length.new_zeros(len(faces), 2), sample_uniform(len(faces), generator, 0, math.pi)
    return convolve_images(faces, build_blur_kernels(zeros, length, angle.to(faces.device), zeros, BLUR_RADIUS))


def add_poisson_noise(faces: Tensor, photon_count: Tensor, generator: Generator) -> Tensor:
    rates = faces * expand_to_images(photon_count)
    return torch.poisson(rates.to(generator.device), generator).to(faces.device) / expand_to_images(photon_count)


def compress_jpeg(faces: Tensor, quality: Tensor, generator: Generator) -> Tensor:
    return JpegCompression().eval()(faces, quality)


class Distortion(NamedTuple):
    function: Callable[[Tensor, Tensor, Generator], Tensor]
    parameter_values: tuple[float, ...]  # At levels 1 to 5.


DISTORTIONS = {
    "low_contrast": Distortion(scale_contrast, (0.8, 0.6, 0.45, 0.3, 0.15)),
    "high_contrast": Distortion(scale_contrast, (1.3, 1.7, 2.2, 3, 4.5)),
    "low_luminance": Distortion(shift_luminance, (-0.1, -0.2, -0.3, -0.4, -0.5)),
    "high_luminance": Distortion(shift_luminance, (0.1, 0.2, 0.3, 0.4, 0.5)),
    "gaussian_blur": Distortion(apply_gaussian_blur, (0.75, 1.5, 2.5, 3.5, 5)),
    "motion_blur": Distortion(apply_motion_blur, (3, 6, 10, 15, 21)),
    "poisson_noise": Distortion(add_poisson_noise, (500, 150, 50, 20, 8)),
    "jpeg": Distortion(compress_jpeg, (50, 30, 15, 8, 3)),
}


def distort_faces(faces: Tensor, name: str, levels: Tensor, generator: Generator) -> Tensor:
    """Return 8-bit-valued copies of (B, 3, H, W) `faces` in [0, 1], under the distortion `name`.

    `levels`, (B,) in [1, 5], may be fractional: the parameter is interpolated linearly.
    """
    function, parameter_values = DISTORTIONS[name]
    weights = (1 - (levels[:, None] - torch.arange(1, LEVEL_COUNT + 1, device=levels.device)).abs()).clamp(min=0)
    parameters = (weights * torch.tensor(parameter_values, device=levels.device)).sum(1).float()
    return quantize_images(function(faces, parameters.to(faces.device), generator))
