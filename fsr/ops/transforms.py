"""Orthonormal bases of image blocks."""

import math

import torch
from torch import Tensor

from fsr.ops.resize import Size


def build_dct_matrix(length: int) -> Tensor:
    """Return the orthonormal DCT-II, one frequency a row."""
    frequencies = torch.arange(length, dtype=torch.float64)
    matrix = torch.cos(math.pi * frequencies[:, None] * (frequencies + 0.5) / length)
    return torch.nn.functional.normalize(matrix, dim=1).float()


def build_dct_basis(size: Size, term_count: int) -> Tensor:
    """Return the lowest `term_count` DCT basis images, (K, H·W), diagonal by diagonal. The first is constant."""
    height, width = size
    order = (width * torch.arange(height)[:, None] + height * torch.arange(width)).flatten().argsort(stable=True)
    rows, columns = order[:term_count] // width, order[:term_count] % width
    return (build_dct_matrix(height)[rows, :, None] * build_dct_matrix(width)[columns, None]).flatten(1)


def build_haar_packet_basis(level_count: int) -> Tensor:
    """Return the (4^levels, 4^levels) Haar wavelet packets of a square block. The first row is the approximation."""
    matrix = torch.ones(1, 1)
    for _ in range(level_count):
        matrix = torch.kron(matrix, torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2))
    return torch.kron(matrix, matrix)
