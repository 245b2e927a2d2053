"""The shipped recognizer: dense convolutions only, distilled from EdgeFace-XS."""

from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from fsr.errors import InputError
from fsr.io.hashes import compute_sha256
from fsr.paths import CHECKPOINT_DIRECTORY
from fsr.recognition.base import Recognizer
from fsr.recognition.weights import check_weights_path, load_weights
from fsr.serialization import RecognizerIdentity

FEATURE_LAYER_INDICES = (2, 6, 12)  # The last layers at 28×28, 14×14 and 7×7.


def build_conv_norm(input_width: int, width: int, kernel_size: int, stride: int = 1) -> nn.Sequential:
    padding = (kernel_size - stride + 1) // 2
    return nn.Sequential(nn.Conv2d(input_width, width, kernel_size, stride, padding, bias=False), nn.BatchNorm2d(width))


class InvertedBottleneck(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            build_conv_norm(width, 2 * width, 3), nn.SiLU(), build_conv_norm(2 * width, width, 1)
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features)


class CompactNetwork(nn.Module):
    """Maps the ArcFace crop in [0, 1] to intermediate features and, last, EdgeFace-XS's embedding space."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = [build_conv_norm(3, 32, 8, stride=4), nn.SiLU(), InvertedBottleneck(32)]
        for input_width, width, depth in ((32, 64, 3), (64, 128, 5), (128, 192, 1)):
            layers += [
                build_conv_norm(input_width, width, 3, stride=2),
                *(InvertedBottleneck(width) for _ in range(depth)),
            ]
        self.backbone = nn.Sequential(*layers, build_conv_norm(192, 768, 1), nn.SiLU())
        self.pooling = nn.Parameter(torch.full((768, 4, 4), 1 / 4))
        self.head = nn.Linear(768, 512)

    def forward(self, crops: Tensor) -> list[Tensor]:
        features, outputs = 2 * crops - 1, []
        for index, layer in enumerate(self.backbone):
            features = layer(features)
            if index in FEATURE_LAYER_INDICES:
                outputs.append(features)
        return [*outputs, self.head((features * self.pooling).sum((2, 3)))]

    def fold_batch_norms(self) -> None:
        for module in list(self.eval().modules()):
            if isinstance(module, nn.Sequential) and isinstance(module[-1], nn.BatchNorm2d):
                module[0] = fuse_conv_bn_eval(module[0], module.pop(-1))  # type: ignore[type-var, arg-type]


class CompactRecognizer(Recognizer):
    terms: ClassVar[str] = "compact recognizer (from EdgeFace, CelebA, IMDB-WIKI, APPA-REAL and LFW): research use only"

    def __init__(self, *, reference_landmarks: np.ndarray, path: Path | None = None) -> None:
        path = check_weights_path(path or CHECKPOINT_DIRECTORY / "compact.safetensors")
        identity = RecognizerIdentity(name="compact", family="edgeface", weights_sha256=compute_sha256(path))
        super().__init__(reference_landmarks=reference_landmarks, identity=identity)
        self.network = CompactNetwork()
        try:
            load_weights(self.network, load_file(path), path, "compact")
        except SafetensorError as error:
            raise InputError(f"{path} is truncated or is not a safetensors file. Correct the path.") from error
        self.network.fold_batch_norms()
        self.freeze_weights()

    def extract_features(self, crops: Tensor) -> list[Tensor]:
        return self.network(crops)

    def forward(self, faces: Tensor) -> Tensor:
        """Average the embeddings of each crop and its mirror image. A loss has one pass, by `extract_face_features`."""
        crops = self.crop_faces(faces).contiguous(memory_format=torch.channels_last)
        return F.normalize(self.network(crops)[-1].float() + self.network(crops.flip(3))[-1])
