"""Random draws, one an image, on the generator's device."""

import hashlib

import torch
from torch import Generator, Tensor

Parameters = dict[str, Tensor]  # The first dimension of every tensor is the batch.


def derive_seed(*keys: object) -> int:
    """Return a seed that depends on `keys` alone, such as (seed, step, rank)."""
    return int.from_bytes(hashlib.sha256(repr(keys).encode()).digest()[:8]) >> 1


def sample_uniform(shape: int | tuple[int, ...], generator: Generator, low: float = 0, high: float = 1) -> Tensor:
    return torch.empty(shape, device=generator.device).uniform_(low, high, generator=generator)


def sample_mask(batch_size: int, generator: Generator, probability: float) -> Tensor:
    return sample_uniform(batch_size, generator) < probability


def expand_to_images(values: Tensor) -> Tensor:
    """Reshape (B,) or (B, C) so that it broadcasts over (B, C, H, W)."""
    return values.view(len(values), -1, 1, 1)
