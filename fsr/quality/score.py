"""The learned quality score: a small network that predicts a face's genuine score under EdgeFace-XS."""

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from fsr.paths import CHECKPOINT_DIRECTORY
from fsr.recognition.base import Recognizer
from fsr.serialization import RecognizerIdentity

WEIGHTS_PATH = CHECKPOINT_DIRECTORY / "quality.safetensors"
# Each convolution's input width, output width, kernel size and stride.
CONVOLUTIONS = ((3, 24, 6, 4), (24, 48, 3, 2), (48, 48, 3, 1), (48, 64, 3, 2), (64, 64, 3, 1), (64, 96, 3, 2))


class QualityNetwork(nn.Module):
    """Maps (B, 3, 112, 112) ArcFace crops in [0, 1] to (B,) predicted cosine similarities in (0, 1)."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential()
        for convolution in CONVOLUTIONS:
            self.backbone.extend([nn.Conv2d(*convolution, 1, bias=False), nn.BatchNorm2d(convolution[1]), nn.SiLU()])
        self.head = nn.Linear(CONVOLUTIONS[-1][1], 1)

    def forward(self, crops: Tensor) -> Tensor:
        features = self.backbone((2 * crops - 1).contiguous(memory_format=torch.channels_last))
        return self.head(features.mean((2, 3)))[:, 0].float().sigmoid()


class QualityModel(nn.Module):
    """Maps (B, 3, H, W) faces in [0, 1], with their landmarks at `reference_landmarks`, to (B,) scores on 0..100.

    A score is 100 times the expected cosine similarity between the face and a clean image of the same subject.
    """

    def __init__(self, reference_landmarks: np.ndarray) -> None:
        super().__init__()
        identity = RecognizerIdentity(name="quality", family="edgeface")
        self.cropper = Recognizer(reference_landmarks=np.asarray(reference_landmarks), identity=identity)
        self.network = QualityNetwork()
        self.network.load_state_dict(load_file(WEIGHTS_PATH))
        self.eval().requires_grad_(False).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def score_crops(self, crops: Tensor) -> Tensor:
        return 100 * self.network.eval()(crops)

    def forward(self, faces: Tensor) -> Tensor:
        return self.score_crops(self.cropper.crop_faces(faces))
