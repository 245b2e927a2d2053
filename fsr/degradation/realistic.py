"""A camera at a fixed scale."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat
from torch import Generator, Tensor

from fsr.degradation.base import Degradation
from fsr.degradation.blur import RandomBlur, convolve_images
from fsr.degradation.sampling import Parameters
from fsr.degradation.sensor import Sensor
from fsr.ops.resize import KERNELS, Size, compute_resize_matrix
from fsr.registry import Fraction

JpegQuality = Annotated[int, Field(ge=1, le=98)]


class RealisticDegradation(Degradation):
    """Blur, misalignment, one of four resampling kernels, noise and JPEG. Lengths are in low-resolution pixels.

    Blur, noise and JPEG each apply with `probability`.
    """

    row_matrices: Tensor
    column_matrices: Tensor

    def __init__(
        self,
        *,
        scale: int,
        image_size: Size,
        probability: Fraction = 0.8,
        max_sigma: NonNegativeFloat = 0.6,
        motion_probability: Fraction = 0.2,
        max_motion_length: NonNegativeFloat = 2.5,
        max_shift: NonNegativeFloat = 0.1,
        max_noise: NonNegativeFloat = 10.0,
        min_jpeg_quality: JpegQuality = 40,
    ) -> None:
        super().__init__(scale=scale, image_size=image_size)
        self.pixel_size = scale
        self.blur = RandomBlur(
            max_scale=scale,
            probability=probability,
            max_sigma=max_sigma,
            motion_probability=motion_probability,
            max_motion_length=max_motion_length,
            max_shift=max_shift,
        )
        self.sensor = Sensor(
            size=self.input_size, probability=probability, max_noise=max_noise, min_jpeg_quality=min_jpeg_quality
        )
        for name, length in zip(("row", "column"), image_size, strict=True):
            matrices = [compute_resize_matrix(length, length // scale, kernel) for kernel in KERNELS]
            self.register_buffer(f"{name}_matrices", torch.stack(matrices)[:, None], persistent=False)

    def sample_parameters(self, batch_size: int, generator: Generator) -> Parameters:
        kernel_index = torch.randint(len(KERNELS), (batch_size,), generator=generator, device=generator.device)
        blur, sensor = (stage.sample_parameters(batch_size, generator) for stage in (self.blur, self.sensor))
        return {"kernel_index": kernel_index, **blur, **sensor}

    def forward(self, hr: Tensor, parameters: Parameters) -> Tensor:
        blurred = convolve_images(hr, self.blur.build_kernels(parameters, self.pixel_size))
        index = parameters["kernel_index"]
        return self.sensor(self.row_matrices[index] @ blurred @ self.column_matrices[index].mT, parameters)
