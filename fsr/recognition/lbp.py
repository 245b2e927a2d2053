"""Local binary pattern histograms (Ahonen et al. 2006). They need no weights and give no gradient."""

from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fsr.recognition.base import Recognizer
from fsr.recognition.grey_levels import GreyNormalization, normalize_grey_levels
from fsr.serialization import RecognizerIdentity

RADIUS = 2
NEIGHBOR_DIRECTIONS = ((-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1))
BLOCK_COUNT = 7  # On each axis.
BIN_COUNT = 59


def build_uniform_pattern_table() -> Tensor:
    """Map each 8-bit code to a bin: its own if it has at most two transitions, else the last."""
    is_uniform = torch.tensor([(code ^ (code >> 1 | (code & 1) << 7)).bit_count() <= 2 for code in range(256)])
    return torch.where(is_uniform, is_uniform.cumsum(0) - 1, BIN_COUNT - 1)


class LbpRecognizer(Recognizer):
    """The embedding is the square root of 7×7 block histograms, so the cosine is their Bhattacharyya coefficient."""

    is_differentiable: ClassVar[bool] = False
    bin_of_code: Tensor

    def __init__(self, *, reference_landmarks: np.ndarray, grey_normalization: GreyNormalization = "none") -> None:
        super().__init__(reference_landmarks=reference_landmarks, identity=RecognizerIdentity(name="lbp", family="lbp"))
        self.grey_normalization = grey_normalization
        self.register_buffer("bin_of_code", build_uniform_pattern_table(), persistent=False)
        self.freeze_weights()

    def extract_features(self, crops: Tensor) -> list[Tensor]:
        size = self.crop_size[0]
        grey = (255 * normalize_grey_levels(crops, self.grey_normalization)).round()
        padded = F.pad(grey, (RADIUS,) * 4, "replicate").byte()
        codes = torch.zeros_like(grey, dtype=torch.uint8)
        for bit, direction in enumerate(NEIGHBOR_DIRECTIONS):
            top, left = (RADIUS * (1 + offset) for offset in direction)
            codes |= (padded[:, :, top : top + size, left : left + size] >= grey.byte()).byte() << bit
        bins = F.pixel_unshuffle(self.bin_of_code[codes.int()], size // BLOCK_COUNT).flatten(2)  # (B, pixels, blocks)
        histograms = grey.new_zeros(len(crops), BIN_COUNT, BLOCK_COUNT**2)
        return [histograms.scatter_add_(1, bins, grey.new_ones(()).expand_as(bins)).sqrt().flatten(1)]
