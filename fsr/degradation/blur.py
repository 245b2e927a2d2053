"""Anisotropic Gaussian and linear motion blur, with a kernel for each image."""

import math

import torch
import torch.nn.functional as F
from kornia.filters import get_gaussian_kernel1d
from pydantic import NonNegativeFloat
from scipy.fft import next_fast_len
from torch import Generator, Tensor, nn

from fsr.degradation.base import BicubicDegradation
from fsr.degradation.sampling import Parameters, sample_mask, sample_uniform
from fsr.ops.resize import Size
from fsr.ops.warp import build_similarity, warp_affine
from fsr.registry import Fraction


def build_blur_kernels(sigma: Tensor, motion_length: Tensor, angle: Tensor, shift: Tensor, radius: int) -> Tensor:
    """Return (B, 1, 2 radius + 1, 2 radius + 1) kernels that sum to 1. All lengths are in pixels.

    `sigma` (B, 2) holds the deviations along and across `angle` (B,). Where `motion_length` (B,) is above 1, a uniform
    line replaces the Gaussian along `angle`; kornia's motion kernel has one length a batch and waits for the host.
    The kernel is off centre by `shift` (B, 2), measured along and across `angle`.
    """
    size = 2 * radius + 1
    along, across = (get_gaussian_kernel1d(size, deviation[:, None]) for deviation in sigma.unbind(1))
    distances = (torch.arange(size, device=sigma.device) - radius).abs()
    line = (motion_length[:, None] / 2 + 0.5 - distances).clamp(0, 1)
    kernels = across[:, None, :, None] * torch.where(motion_length[:, None] > 1, line, along)[:, None, None, :]
    matrices = build_similarity(torch.ones_like(angle), -angle, -shift, (size, size), (size, size))
    kernels = warp_affine(kernels, matrices, (size, size), "bilinear", "zeros")
    return kernels / kernels.sum((2, 3), keepdim=True)


def convolve_images(images: Tensor, kernels: Tensor) -> Tensor:
    """Convolve (B, C, H, W) `images` with their own (B, 1, K, K) `kernels` by FFT, replicating the edges."""
    height, width = images.shape[2:]
    radius = kernels.shape[-1] // 2
    size = (get_fft_length(height + 2 * radius), get_fft_length(width + 2 * radius))
    padded = F.pad(images, (radius, size[1] - width - radius, radius, size[0] - height - radius), "replicate")
    spectrum = torch.fft.rfft2(padded) * torch.fft.rfft2(kernels, size)
    return torch.fft.irfft2(spectrum, size)[:, :, 2 * radius : 2 * radius + height, 2 * radius : 2 * radius + width]


@torch.compiler.assume_constant_result
def get_fft_length(min_length: int) -> int:
    return 2 * next_fast_len(-(-min_length // 2), real=True)


class RandomBlur(nn.Module):
    """Draws a Gaussian or a motion kernel for each image. Limits are in low-resolution pixels."""

    def __init__(
        self,
        *,
        max_scale: float,
        probability: float,
        max_sigma: float,
        motion_probability: float,
        max_motion_length: float,
        max_shift: float = 0,
    ) -> None:
        super().__init__()
        self.probability, self.max_sigma, self.max_shift = probability, max_sigma, max_shift
        self.motion_probability, self.max_motion_length = motion_probability, max_motion_length
        self.radius = math.ceil(max_scale * (max(2.5 * max_sigma, max_motion_length / 2) + max_shift)) + 1

    def sample_parameters(self, batch_size: int, generator: Generator) -> Parameters:
        is_blurred = sample_mask(batch_size, generator, self.probability)
        is_motion = is_blurred & sample_mask(batch_size, generator, self.motion_probability)
        major_sigma = self.max_sigma * sample_uniform(batch_size, generator) ** 1.5 * (is_blurred & ~is_motion)
        return {
            "blur_sigma": torch.stack([major_sigma, major_sigma * sample_uniform(batch_size, generator, 0.5, 1)], 1),
            "motion_length": is_motion * sample_uniform(batch_size, generator, 0, self.max_motion_length),
            "blur_angle": is_blurred * sample_uniform(batch_size, generator, 0, math.pi),
            "blur_shift": sample_uniform((batch_size, 2), generator, -self.max_shift, self.max_shift),
        }

    def build_kernels(self, parameters: Parameters, scale: Tensor | float) -> Tensor:
        """`scale`, a number or (B, 1), is the size of a low-resolution pixel."""
        sigma, shift = parameters["blur_sigma"] * scale, parameters["blur_shift"] * scale
        motion_length = (parameters["motion_length"][:, None] * scale)[:, 0]
        return build_blur_kernels(sigma, motion_length, parameters["blur_angle"], shift, self.radius)


class BlurDegradation(BicubicDegradation):
    """Gaussian or motion blur, then bicubic downsampling. Lengths are in low-resolution pixels."""

    def __init__(
        self,
        *,
        scale: int,
        image_size: Size,
        max_sigma: NonNegativeFloat = 0.8,
        motion_probability: Fraction = 0.4,
        max_motion_length: NonNegativeFloat = 3.0,
    ) -> None:
        super().__init__(scale=scale, image_size=image_size)
        self.pixel_size = scale
        self.blur = RandomBlur(
            max_scale=scale,
            probability=1,
            max_sigma=max_sigma,
            motion_probability=motion_probability,
            max_motion_length=max_motion_length,
        )

    def sample_parameters(self, batch_size: int, generator: Generator) -> Parameters:
        return self.blur.sample_parameters(batch_size, generator)

    def forward(self, hr: Tensor, parameters: Parameters) -> Tensor:
        return super().forward(convolve_images(hr, self.blur.build_kernels(parameters, self.pixel_size)), parameters)
