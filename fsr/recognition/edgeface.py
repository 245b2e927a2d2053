"""EdgeFace-XS (George et al., IEEE T-BIOM 2024), from its maker's dynamically quantized file."""

from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
import timm
from torch import Tensor, nn

from fsr.io.hashes import compute_sha256
from fsr.recognition.base import Recognizer
from fsr.recognition.weights import PublishedWeights, load_weights, read_state_dict
from fsr.serialization import RecognizerIdentity

WEIGHTS = PublishedWeights(
    "https://gitlab.idiap.ch/bob/bob.paper.tbiom2023_edgeface/-/raw/master/checkpoints/edgeface_xs_q.pt",
    "a31314377876ab9fa2a75e5638bc528efe79fd17d5c9c0a228fb7f846d7581a6",
)
PACKED_SUFFIX = "._packed_params._packed_params"


class ConstantEncoding(nn.Module):
    """Replaces timm's Fourier position encoding, which copies from the host at each call."""

    encoding: Tensor

    def __init__(self, encoding: Tensor) -> None:
        super().__init__()
        self.register_buffer("encoding", encoding.detach(), persistent=False)

    def forward(self, shape: tuple[int, int, int]) -> Tensor:
        return self.encoding.expand(shape[0], -1, -1, -1)


def dequantize_weights(quantized: dict[str, Any]) -> dict[str, Tensor]:
    weights = {}
    for key, value in quantized.items():
        name = key.removeprefix("model.").removesuffix(PACKED_SUFFIX)
        if key.endswith(PACKED_SUFFIX):
            weights[f"{name}.weight"], weights[f"{name}.bias"] = value[0].dequantize(), value[1]
        elif not key.endswith((".scale", ".zero_point", ".dtype")):
            weights[name] = value
    return weights


class EdgeFaceRecognizer(Recognizer):
    terms: ClassVar[str] = "EdgeFace (trained on WebFace260M): academic research only"

    def __init__(self, *, reference_landmarks: np.ndarray, path: Path | None = None) -> None:
        path = WEIGHTS.resolve_path(path)
        identity = RecognizerIdentity(name="edgeface", family="edgeface", weights_sha256=compute_sha256(path))
        super().__init__(reference_landmarks=reference_landmarks, identity=identity)
        self.network = cast(Any, timm.create_model("edgenext_x_small", num_classes=512))
        load_weights(self.network, dequantize_weights(read_state_dict(path)), path, "edgeface")
        block = self.network.stages[1].blocks[-1]
        block.pos_embd = ConstantEncoding(block.pos_embd((1, 14, 14)))
        self.freeze_weights()

    def extract_features(self, crops: Tensor) -> list[Tensor]:
        features = [self.network.stem(2 * crops - 1)]
        for stage in self.network.stages:
            features.append(stage(features[-1]))
        return [*features[1:-1], self.network.forward_head(self.network.norm_pre(features[-1]))]
