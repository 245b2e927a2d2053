"""facenet-pytorch's InceptionResnetV1."""

from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from torch import Tensor

from fsr.io.hashes import compute_sha256
from fsr.ops.resize import Size
from fsr.recognition.base import Recognizer
from fsr.recognition.weights import PublishedWeights, load_weights, read_state_dict
from fsr.serialization import RecognizerIdentity

RELEASE_URL = "https://github.com/timesler/facenet-pytorch/releases/download/v2.2.9"
WEIGHTS = {
    "vggface2": PublishedWeights(
        f"{RELEASE_URL}/20180402-114759-vggface2.pt", "281cebca8662831adb987a874bdcb36e73f5b1c6dc5ee5878f305e985625d99b"
    ),
    "casia-webface": PublishedWeights(
        f"{RELEASE_URL}/20180408-102900-casia-webface.pt",
        "7a67afdbbc995fce5e10128675e318799a70698c2f433ba75dd7eb9a2f096e7d",
    ),
}
FEATURE_LAYER_NAMES = ("conv2d_4a", "repeat_1", "repeat_2")


class FaceNetRecognizer(Recognizer):
    """Its crop is the ArcFace crop with 2 more rows above and 14 below, resized to 160×160."""

    crop_size: ClassVar[Size] = (160, 160)
    crop_to_arcface: ClassVar[list[list[float]]] = [[0.7, 0, -0.15], [0, 0.8, -2.1]]
    terms: ClassVar[str] = "FaceNet (trained on VGGFace2 or CASIA-WebFace): the terms of that data set"

    def __init__(
        self,
        *,
        reference_landmarks: np.ndarray,
        weights: Literal["vggface2", "casia-webface"] = "vggface2",
        path: Path | None = None,
    ) -> None:
        from facenet_pytorch import InceptionResnetV1  # Slow to import, and the default recognizer only reads WEIGHTS.

        path = WEIGHTS[weights].resolve_path(path)
        identity = RecognizerIdentity(name="facenet", family="facenet", weights_sha256=compute_sha256(path))
        super().__init__(reference_landmarks=reference_landmarks, identity=identity)
        self.network = InceptionResnetV1()
        state = {key: value for key, value in read_state_dict(path).items() if not key.startswith("logits.")}
        load_weights(self.network, state, path, "facenet")
        self.freeze_weights()

    def extract_features(self, crops: Tensor) -> list[Tensor]:
        features, outputs = (255 * crops - 127.5) / 128, []
        for name, layer in self.network.named_children():
            features = layer(features.flatten(1) if name == "last_linear" else features)
            if name in FEATURE_LAYER_NAMES:
                outputs.append(features)
        return [*outputs, features]
