"""The user's own 112×112 recognizer, as a TorchScript or ONNX file."""

import warnings
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from fsr.errors import InputError
from fsr.io.hashes import compute_sha256
from fsr.io.torchscript import load_torchscript
from fsr.recognition.base import Recognizer
from fsr.recognition.weights import check_weights_path
from fsr.serialization import RecognizerIdentity


class ExternalRecognizer(Recognizer):
    """The network gets `(pixels - input_mean) / input_std` of the ArcFace crop, with pixels in [0, 255]."""

    format_name: ClassVar[str]
    is_compilable: ClassVar[bool] = False
    has_intermediate_features: ClassVar[bool] = False
    terms: ClassVar[str] = "the user's own recognizer: its own terms"

    def __init__(
        self,
        *,
        reference_landmarks: np.ndarray,
        path: Path,
        input_mean: float = 127.5,
        input_std: PositiveFloat = 127.5,
        channel_order: Literal["rgb", "bgr"] = "rgb",
    ) -> None:
        self.path = check_weights_path(path)
        sha256 = compute_sha256(self.path)
        identity = RecognizerIdentity(name=self.format_name, family=sha256, weights_sha256=sha256)
        super().__init__(reference_landmarks=reference_landmarks, identity=identity)
        self.input_mean, self.input_std, self.is_bgr = input_mean, input_std, channel_order == "bgr"
        self.load_network()
        self.freeze_weights()
        try:
            with torch.no_grad():
                shape = self.extract_features(torch.zeros(2, 3, *self.crop_size))[-1].shape
        except Exception as error:  # Each runtime has exception classes of its own.
            reason = str(error).strip().splitlines()[-1]
            raise InputError(f"{path} must take a (B, 3, 112, 112) batch, but it failed: {reason}") from error
        if len(shape) != 2 or shape[0] != 2:
            raise InputError(f"{path} must return (B, D) embeddings, but returned {tuple(shape)} for B=2.")

    def load_network(self) -> None:
        raise NotImplementedError

    def run_network(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def extract_features(self, crops: Tensor) -> list[Tensor]:
        inputs = (255 * (crops.flip(1) if self.is_bgr else crops) - self.input_mean) / self.input_std
        return [self.run_network(inputs.contiguous())]


class TorchScriptRecognizer(ExternalRecognizer):
    format_name: ClassVar[str] = "torchscript"

    def load_network(self) -> None:
        self.network, _ = load_torchscript(self.path)

    def freeze_weights(self) -> None:
        for parameter in self.eval().parameters():  # Channels-last would break a `view` in the user's code.
            parameter.requires_grad_(False)

    def run_network(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):  # TorchScript caches the first autocast state.
            return self.network(inputs.float())


class OnnxRecognizer(ExternalRecognizer):
    """Scores with ONNX Runtime on the CPU. For the loss, `prepare_gradients` converts the graph to torch layers."""

    format_name: ClassVar[str] = "onnx"

    def load_network(self) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 3, torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch needs the same cores.
        try:
            self.session = onnxruntime.InferenceSession(self.path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's exceptions have no common base class.
            raise InputError(f"{self.path} is truncated or is not an ONNX file. Correct the path.") from error
        self.network: nn.Module | None = None

    def prepare_gradients(self) -> None:
        import onnx
        import onnx2torch

        crops = torch.rand(1, 3, *self.crop_size, generator=torch.Generator().manual_seed(0))
        expected = self.extract_features(crops)[-1]
        # onnx2torch indexes tensors with lists at every call.
        warnings.filterwarnings("ignore", message="Using a non-tuple sequence", module="onnx2torch")
        try:
            self.network = onnx2torch.convert(onnx.load(self.path)).eval()
            actual = self.extract_features(crops)[-1]
        except (NotImplementedError, RuntimeError, KeyError) as error:
            raise InputError(f"{self.path} cannot be converted for the loss ({error}). Use TorchScript.") from error
        if (actual - expected).norm() > 1e-3 * expected.norm():
            raise InputError(f"{self.path} gives other embeddings once converted for the loss. Use TorchScript.")
        self.freeze_weights()

    def run_network(self, inputs: Tensor) -> Tensor:
        if self.network is not None:
            return self.network(inputs)
        (input_node,) = self.session.get_inputs()
        chunks = inputs.cpu().split(1 if input_node.shape[0] == 1 else 16)
        outputs = [self.session.run(None, {input_node.name: chunk.numpy()})[0] for chunk in chunks]
        return torch.from_numpy(np.concatenate(outputs)).to(inputs.device)
