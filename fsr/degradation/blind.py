"""A camera of unknown scale, whose pixel grid is rotated against the face."""

import math
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat
from torch import Generator, Tensor

from fsr.degradation.base import Degradation
from fsr.degradation.blur import RandomBlur, convolve_images
from fsr.degradation.jpeg import MCU_SIZE
from fsr.degradation.realistic import JpegQuality
from fsr.degradation.sampling import Parameters, sample_mask, sample_uniform
from fsr.degradation.sensor import Sensor
from fsr.errors import InputError
from fsr.ops.resize import KERNELS, Size, apply_resampling_kernel
from fsr.ops.warp import build_similarity, invert_affine, warp_affine
from fsr.registry import Fraction

MAX_ROTATION = math.radians(25)


class BlindDegradation(Degradation):
    """`realistic` over a range of scales. The result is warped back to `image_size`, as a whole-image pipeline does.

    With `crop_probability`, the grid is that of an aligned crop downsampled by a power of two, and JPEG's blocks
    start at its corner. With `clean_probability`, the only degradation is bicubic downsampling. The `scale` argument
    has no effect.
    """

    def __init__(
        self,
        *,
        scale: int,
        image_size: Size,
        min_scale: Annotated[float, Field(ge=1)] = 1.4,
        max_scale: Annotated[float, Field(le=32)] = 10.0,
        crop_probability: Fraction = 0.4,
        clean_probability: Fraction = 0.25,
        probability: Fraction = 0.8,
        max_sigma: NonNegativeFloat = 0.6,
        motion_probability: Fraction = 0.12,
        max_motion_length: NonNegativeFloat = 2.5,
        max_shift: NonNegativeFloat = 0.0,
        max_noise: NonNegativeFloat = 10.0,
        min_jpeg_quality: JpegQuality = 35,
    ) -> None:
        super().__init__(scale=1, image_size=image_size)
        if min_scale > max_scale:
            raise InputError(f"degradation.min_scale={min_scale} exceeds max_scale={max_scale}. Swap them.")
        self.scale = None
        self.min_scale, self.max_scale = min_scale, max_scale
        self.crop_probability, self.clean_probability = crop_probability, clean_probability
        # The sensor holds the rotated or shifted face at the finest scale, in whole JPEG blocks.
        face_length = max(image_size) / min_scale
        self.sensor_size = (MCU_SIZE * math.ceil(max(1.25 * face_length, face_length + MCU_SIZE) / MCU_SIZE),) * 2
        self.blur = RandomBlur(
            max_scale=max_scale,
            probability=probability,
            max_sigma=max_sigma,
            motion_probability=motion_probability,
            max_motion_length=max_motion_length,
            max_shift=max_shift,
        )
        self.sensor = Sensor(
            size=self.sensor_size, probability=probability, max_noise=max_noise, min_jpeg_quality=min_jpeg_quality
        )

    def sample_parameters(self, batch_size: int, generator: Generator) -> Parameters:
        is_free = ~sample_mask(batch_size, generator, self.crop_probability)
        is_degraded = ~sample_mask(batch_size, generator, self.clean_probability)
        # The square root favours coarse grids, where there is more to learn.
        scale = self.min_scale * (self.max_scale / self.min_scale) ** sample_uniform(batch_size, generator).sqrt()
        crop_scale = scale.log2().round().exp2().clamp(self.min_scale, self.max_scale)
        margins = [(self.sensor_size[0] - length / crop_scale) / 2 for length in reversed(self.image_size)]
        crop_shift = torch.stack(margins, 1) % MCU_SIZE
        free_shift = sample_uniform((batch_size, 2), generator, -MCU_SIZE / 2, MCU_SIZE / 2)
        kernel_index = torch.randint(len(KERNELS), (batch_size,), generator=generator, device=generator.device)
        parameters = {
            "scale": torch.where(is_free, scale, crop_scale),
            "grid_angle": is_free * MAX_ROTATION * sample_uniform(batch_size, generator, -1, 1) ** 3,
            "grid_shift": torch.where(is_free[:, None], free_shift, crop_shift),
            "kernel_index": kernel_index * sample_mask(batch_size, generator, 0.6),  # Index 0 is bicubic.
            **self.blur.sample_parameters(batch_size, generator),
            **self.sensor.sample_parameters(batch_size, generator),
        }
        for name in ("kernel_index", "blur_sigma", "motion_length", "blur_angle", "noise_sigma", "is_compressed"):
            parameters[name] = parameters[name] * is_degraded.view(-1, *[1] * (parameters[name].ndim - 1))
        return parameters

    def forward(self, hr: Tensor, parameters: Parameters) -> Tensor:
        scale = parameters["scale"]
        blurred = convolve_images(hr, self.blur.build_kernels(parameters, scale[:, None]))
        blurred = apply_resampling_kernel(blurred, scale, parameters["kernel_index"])
        shift = parameters["grid_shift"] * scale[:, None]
        grid = build_similarity(scale, parameters["grid_angle"], shift, self.image_size, self.sensor_size)
        captured = self.sensor(warp_affine(blurred, grid, self.sensor_size), parameters)
        return warp_affine(captured, invert_affine(grid), self.image_size)
