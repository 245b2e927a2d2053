"""The recognizers that `loss_recognizer=` and `evaluation_recognizer=` can name."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fsr.recognition import facenet
from fsr.recognition.base import Recognizer
from fsr.registry import Registry, create_validated

logger = logging.getLogger(__name__)

RECOGNIZERS: Registry[Recognizer] = Registry(
    "recognizer",
    {
        "compact": "fsr.recognition.compact:CompactRecognizer",
        "edgeface": "fsr.recognition.edgeface:EdgeFaceRecognizer",
        "elastic_graph_matching": "fsr.recognition.elastic_graph:ElasticGraphRecognizer",
        "facenet": "fsr.recognition.facenet:FaceNetRecognizer",
        "gabor_kfa": "fsr.recognition.gabor_kfa:GaborKfaRecognizer",
        "lbp": "fsr.recognition.lbp:LbpRecognizer",
        "onnx": "fsr.recognition.external:OnnxRecognizer",
        "torchscript": "fsr.recognition.external:TorchScriptRecognizer",
    },
)
NAME_OF_SUFFIX = {".onnx": "onnx", ".pt": "torchscript"}


def register_recognizer(name: str) -> Callable[[Any], Any]:
    """Return a class decorator that makes a `Recognizer` available under `name`."""
    return RECOGNIZERS.create_decorator(name, Recognizer)


def parse_recognizer(recognizer: str | dict[str, Any]) -> dict[str, Any]:
    """Return the settings for a name, `NAME:FILE`, an .onnx file or a TorchScript .pt file. Settings pass through."""
    if isinstance(recognizer, dict):
        return recognizer
    name, _, path = recognizer.partition(":")
    if name in RECOGNIZERS.entries and path:
        return {"name": name, "path": path}
    if (suffix := Path(recognizer).suffix.lower()) in NAME_OF_SUFFIX:
        return {"name": NAME_OF_SUFFIX[suffix], "path": recognizer}
    return {"name": recognizer}


def choose_default_recognizer(loss_families: set[str]) -> dict[str, Any]:
    """Return the settings of `evaluation_recognizer=auto`: outside the loss, and without a download."""
    if "facenet" in loss_families:
        return {"name": "lbp" if "edgeface" in loss_families else "compact"}
    for name, weights in facenet.WEIGHTS.items():
        if weights.get_path().is_file():
            return {"name": "facenet", "weights": name}
    logger.info("Scoring with lbp, a weak recognizer. evaluation_recognizer=facenet downloads a strong one, once.")
    return {"name": "lbp"}


def create_recognizer(
    recognizer: str | dict[str, Any], reference_landmarks: np.ndarray, group: str = "recognizer"
) -> Recognizer:
    """Build a recognizer, on the CPU, for faces framed by `reference_landmarks`. Errors name settings under `group`."""
    arguments = {key: value for key, value in parse_recognizer(recognizer).items() if value is not None}
    recognizer_class = RECOGNIZERS.get_class(arguments.pop("name", None))
    return create_validated(recognizer_class, arguments | {"reference_landmarks": reference_landmarks}, f"{group}.")
