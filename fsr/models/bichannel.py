"""The bi-channel CNN (Zhou et al. 2015)."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from fsr.models.base import ExampleBatch, Restorer
from fsr.ops.resize import Resize, Size
from fsr.ops.subspace import compute_pca, solve_ridge_regression
from fsr.ops.transforms import build_dct_matrix

WORKING_SIZE = (48, 48)
FEATURE_COUNT = 128 * 4 * 4
INITIAL_FUSION_WEIGHT = 0.9
FIT_FACE_COUNT = 8192
RIDGE_FACE_COUNT = 2000  # The prior of the initial regression weighs as much as this many faces.
ACTIVATION_DEVIATION = 0.3  # Initial inputs of each tanh stay in its linear range.


class Bichannel(Restorer):
    """Fuses bicubic upsampling U with an image I from fully connected layers: α·U + (1 − α)·I, one α a face.

    The layers are the paper's, with the last sized to `image_size`. Unlike the paper's, the standardized input and I
    pass through no tanh, which would saturate: I must exceed the pixel range to contribute detail at α near 1.
    """

    learning_rate_factors: ClassVar[dict[str, float]] = {"features": 0.3, "hidden": 0.02, "head": 0.05, "fusion": 0.01}

    def __init__(self, *, scale: int | None, image_size: Size, hidden_width: PositiveInt = 2000) -> None:
        super().__init__(scale=scale, image_size=image_size)
        self.upsample, self.resize_input = Resize(self.input_size, image_size), Resize(self.input_size, WORKING_SIZE)
        self.features = nn.Sequential(
            *(
                nn.Sequential(nn.Conv2d(*shape), nn.MaxPool2d(2), nn.Tanh())  # The two commute; this order is cheaper.
                for shape in ((3, 32, 5), (32, 64, 3), (64, 128, 3))
            )
        )
        self.hidden = nn.Linear(FEATURE_COUNT, hidden_width)
        self.head = nn.Linear(hidden_width, 3 * math.prod(image_size))
        fusion_output = nn.Linear(100, 1)
        nn.init.zeros_(fusion_output.weight)
        nn.init.constant_(fusion_output.bias, math.atanh(2 * INITIAL_FUSION_WEIGHT - 1))
        self.fusion = nn.Sequential(nn.Linear(FEATURE_COUNT, 100), nn.Tanh(), fusion_output)

    def compute_statistics(self, lr: Tensor) -> tuple[Tensor, Tensor]:
        """Return each channel's mean and deviation. The constant keeps a flat image finite."""
        mean = lr.mean((2, 3), keepdim=True)
        return mean, ((lr - mean).square().mean((2, 3), keepdim=True) + 1e-4).sqrt()

    def standardize_input(self, lr: Tensor) -> Tensor:
        mean, deviation = self.compute_statistics(lr)
        return self.resize_input((lr - mean) / deviation)

    def extract_features(self, lr: Tensor) -> Tensor:
        return self.features(self.standardize_input(lr)).flatten(1)

    def compute_fusion_weights(self, features: Tensor) -> Tensor:
        """Return α, (B, 1, 1, 1)."""
        return (0.5 + 0.5 * self.fusion(features).float().tanh())[:, :, None, None]

    def forward(self, lr: Tensor) -> Tensor:
        features, upsampled = self.extract_features(lr), self.upsample(lr)
        mean, deviation = self.compute_statistics(lr)
        image = mean + deviation * self.head(self.hidden(features).tanh()).float().reshape(upsampled.shape)
        return image + self.compute_fusion_weights(features) * (upsampled - image)

    def fit_convolutions(self, lr: Tensor) -> None:
        """Use half-whitened principal components in ± pairs. The pooled maxima of a pair keep the linear response."""
        images = self.standardize_input(lr)
        for block in self.features:
            (layer,) = (layer for layer in block.modules() if isinstance(layer, nn.Conv2d))
            patches = F.unfold(images, layer.kernel_size).mT.flatten(0, 1)
            mean, basis, variances = compute_pca(patches, layer.out_channels // 2)
            deviations = (variances[:, None] + 1e-8).sqrt()
            filters = ACTIVATION_DEVIATION * basis / (deviations * deviations.mean()).sqrt()
            filters = torch.cat([filters, -filters])
            layer.weight[: len(filters)] = filters.unflatten(1, layer.weight.shape[1:])
            layer.get_parameter("bias")[: len(filters)] = -filters @ mean
            images = block(images)

    def compute_target_image(self, lr: Tensor, hr: Tensor) -> Tensor:
        """Return the output of `head` that restores `hr` at the initial α."""
        mean, deviation = self.compute_statistics(lr)
        return ((hr - INITIAL_FUSION_WEIGHT * self.upsample(lr)) / (1 - INITIAL_FUSION_WEIGHT) - mean) / deviation

    @torch.no_grad()
    def fit(self, batches: Iterable[ExampleBatch]) -> None:
        """Give each hidden unit one of the target's strongest DCT terms, and regress that term on the features."""
        lr, hr, _ = next(iter(batches))
        self.fit_convolutions(lr)
        colors, rows, columns = (build_dct_matrix(length).to(lr) for length in hr.shape[1:])

        def compute_terms(lr: Tensor, hr: Tensor) -> Tensor:
            return (colors @ (rows @ self.compute_target_image(lr, hr) @ columns.T).flatten(2)).flatten(1)

        energies, indices = compute_terms(lr, hr).square().mean(0).topk(min(self.hidden.out_features, hr[0].numel()))
        gains = (energies + 1e-6).sqrt() / ACTIVATION_DEVIATION
        color, row, column = torch.unravel_index(indices, hr.shape[1:])
        planes = rows[row].T[:, None] * columns[column].T * gains  # (H, W, units)
        self.head.weight.zero_()[:, : len(indices)] = (colors[color].T[:, None, None] * planes).flatten(0, 2)
        self.head.bias.zero_()

        pairs = [
            (self.extract_features(batch.lr), compute_terms(batch.lr, batch.hr)[:, indices] / gains)
            for batch in islice(batches, math.ceil(FIT_FACE_COUNT / len(lr)))
        ]
        features, terms = map(torch.cat, zip(*pairs, strict=True))
        ridge = RIDGE_FACE_COUNT / len(features)
        weights = solve_ridge_regression(features - features.mean(0), terms, ridge)
        self.hidden.weight[: len(indices)] = weights.T
        self.hidden.bias[: len(indices)] = terms.mean(0) - features.mean(0) @ weights

    def get_diagnostics(self, lr: Tensor) -> dict[str, Tensor]:
        return {"fusion_weight": self.compute_fusion_weights(self.extract_features(lr)).mean()}
