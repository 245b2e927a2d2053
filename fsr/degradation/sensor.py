"""What follows the optics in a camera: noise, 8-bit quantization and JPEG."""

import torch
from torch import Generator, Tensor, nn

from fsr.degradation.jpeg import JpegCompression
from fsr.degradation.sampling import Parameters, expand_to_images, sample_mask, sample_uniform
from fsr.ops.color import quantize_images
from fsr.ops.resize import Size

GREY_NOISE_PROBABILITY = 0.25
POISSON_NOISE_PROBABILITY = 0.3
MAX_JPEG_QUALITY = 98


class Sensor(nn.Module):
    """Noise and JPEG each apply with `probability`. `max_noise` is the deviation at mid-grey, in 8-bit levels."""

    def __init__(self, *, size: Size, probability: float, max_noise: float, min_jpeg_quality: int) -> None:
        super().__init__()
        self.size, self.probability = size, probability
        self.max_noise, self.min_jpeg_quality = max_noise, min_jpeg_quality
        self.compress_jpeg = JpegCompression()

    def sample_parameters(self, batch_size: int, generator: Generator) -> Parameters:
        noise_level, compression = sample_uniform((2, batch_size), generator) ** 1.5
        return {
            "noise": torch.randn(batch_size, 3, *self.size, generator=generator, device=generator.device),
            "noise_sigma": sample_mask(batch_size, generator, self.probability) * noise_level * (self.max_noise / 255),
            "is_grey_noise": sample_mask(batch_size, generator, GREY_NOISE_PROBABILITY),
            "is_poisson_noise": sample_mask(batch_size, generator, POISSON_NOISE_PROBABILITY),
            "is_compressed": sample_mask(batch_size, generator, self.probability),
            "jpeg_quality": (MAX_JPEG_QUALITY - (MAX_JPEG_QUALITY - self.min_jpeg_quality) * compression).round(),
        }

    def forward(self, images: Tensor, parameters: Parameters) -> Tensor:
        noise = parameters["noise"]
        noise = torch.where(expand_to_images(parameters["is_grey_noise"]), noise[:, :1], noise)
        # Poisson noise in its Gaussian limit: the variance is proportional to the signal.
        shot_noise = noise * (2 * images.clamp(0, 1)).sqrt()
        noise = torch.where(expand_to_images(parameters["is_poisson_noise"]), shot_noise, noise)
        images = quantize_images(images + noise * expand_to_images(parameters["noise_sigma"]))
        compressed = self.compress_jpeg(images, parameters["jpeg_quality"])
        return torch.where(expand_to_images(parameters["is_compressed"]), compressed, images)
