"""The degradation contract, and plain bicubic downsampling."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Tensor, nn

from fsr.degradation.sampling import Parameters, derive_seed
from fsr.ops.color import quantize_images
from fsr.ops.resize import Resize, Size, compute_input_size


class Degradation(nn.Module):
    """Maps `hr`, (B, 3, H, W) in [0, 1], to 8-bit-valued `lr`.

    `forward` is pure, static in shape and, in training mode, never waits for the host.
    """

    def __init__(self, *, scale: int, image_size: Size) -> None:
        super().__init__()
        self.scale: int | None = scale  # None: the result suits only a model that takes any input size.
        self.image_size, self.input_size = image_size, compute_input_size(image_size, scale)

    def sample_parameters(self, batch_size: int, generator: Generator) -> Parameters:
        return {}

    def forward(self, hr: Tensor, parameters: Parameters) -> Tensor:
        raise NotImplementedError

    def sample_fixed_parameters(self, image_keys: Sequence[Any], seed: int, device: torch.device) -> Parameters:
        """Return parameters that depend on each image's key and `seed`, and not on the batch or the device."""
        draws = [self.sample_parameters(1, Generator().manual_seed(derive_seed(seed, key))) for key in image_keys]
        return {name: torch.cat([draw[name] for draw in draws]).to(device) for name in draws[0]}

    def degrade_fixed(self, hr: Tensor, image_keys: Sequence[Any], seed: int) -> Tensor:
        """Degrade validation, test or dictionary faces reproducibly, in evaluation mode."""
        was_training = self.training
        try:
            return self.eval()(hr, self.sample_fixed_parameters(image_keys, seed, hr.device))
        finally:
            self.train(was_training)


class BicubicDegradation(Degradation):
    def __init__(self, *, scale: int, image_size: Size) -> None:
        super().__init__(scale=scale, image_size=image_size)
        self.downsample = Resize(image_size, self.input_size)

    def forward(self, hr: Tensor, parameters: Parameters) -> Tensor:
        return quantize_images(self.downsample(hr))
