"""Cutting one-channel images into overlapping patches, and averaging patches into images."""

import torch
from torch import Tensor, nn

from fsr.errors import InputError
from fsr.ops.resize import Size


def list_patch_starts(length: int, patch_length: int, stride: int) -> list[int]:
    """Return the first index of each patch along one axis. The last patch ends at the edge."""
    return [*range(0, length - patch_length, stride), length - patch_length]


def check_patch_layout(input_size: Size, patch_size: int, overlap: int) -> None:
    if patch_size > min(input_size):
        raise InputError(
            f"model.patch_size={patch_size} exceeds the {input_size[0]}×{input_size[1]} input. "
            "Lower it, or raise image_size."
        )
    if overlap >= patch_size:
        raise InputError(f"model.overlap={overlap} must be less than model.patch_size={patch_size}. Lower it.")


class PatchGrid(nn.Module):
    """The P patch positions of an image, in row-major order. Patches are (P, B, d): one matrix a position."""

    starts: Tensor  # (P, 2): row and column.
    pixel_indices: Tensor  # (P·d,)
    coverage: Tensor  # (H·W,): how many patches hold each pixel.

    def __init__(self, image_size: Size, patch_size: Size, stride: int) -> None:
        super().__init__()
        self.height, self.width = image_size
        self.pixel_count = patch_size[0] * patch_size[1]
        rows, columns = (torch.tensor(list_patch_starts(image_size[i], patch_size[i], stride)) for i in (0, 1))
        starts = torch.cartesian_prod(rows, columns)
        offsets = torch.arange(patch_size[0])[:, None] * self.width + torch.arange(patch_size[1])
        pixel_indices = ((starts[:, :1] * self.width + starts[:, 1:]) + offsets.flatten()).flatten()
        self.position_count = len(starts)
        self.register_buffer("starts", starts, persistent=False)
        self.register_buffer("pixel_indices", pixel_indices, persistent=False)
        coverage = torch.zeros(self.height * self.width).index_add(0, pixel_indices, torch.ones(len(pixel_indices)))
        self.register_buffer("coverage", coverage, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Map (B, 1, H, W) to (P, B, d)."""
        pixels = images.flatten(1).gather(1, self.pixel_indices.expand(images.shape[0], -1))
        return pixels.unflatten(1, (self.position_count, self.pixel_count)).transpose(0, 1)

    def merge_patches(self, patches: Tensor) -> Tensor:
        """Map (P, B, d) to (B, 1, H, W), averaging where patches overlap."""
        pixels = patches.transpose(0, 1).flatten(1)
        sums = pixels.new_zeros(pixels.shape[0], self.height * self.width)
        sums = sums.scatter_add(1, self.pixel_indices.expand(pixels.shape[0], -1), pixels)
        return (sums / self.coverage).unflatten(1, (1, self.height, self.width))


def create_grid_pair(input_size: Size, scale: int, patch_size: int | None, overlap: int) -> tuple[PatchGrid, PatchGrid]:
    """Return matching low-resolution and high-resolution grids. Sizes are in input pixels; None is the whole image."""
    if patch_size is not None:
        check_patch_layout(input_size, patch_size, overlap)
    (height, width), stride = ((patch_size, patch_size), patch_size - overlap) if patch_size else (input_size, 1)
    image_size = (scale * input_size[0], scale * input_size[1])
    return (
        PatchGrid(input_size, (height, width), stride),
        PatchGrid(image_size, (scale * height, scale * width), scale * stride),
    )


def remove_mean(patches: Tensor) -> Tensor:
    return patches - patches.mean(-1, keepdim=True)
