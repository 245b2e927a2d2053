"""Face super-resolution for recognition. Public names are imported on first use, so the command starts quickly."""

from importlib import import_module
from typing import Any

_MODULE_OF_NAME = {
    "Loss": "fsr.losses.base",
    "Recognizer": "fsr.recognition.base",
    "RecognizerIdentity": "fsr.serialization",
    "Restorer": "fsr.models.base",
    "align_face": "fsr.inference.api",
    "load_model": "fsr.models.loading",
    "register_loss": "fsr.losses.base",
    "register_model": "fsr.models.registry",
    "register_recognizer": "fsr.recognition.registry",
    "restore_image": "fsr.inference.api",
}
__all__ = ["metrics", *_MODULE_OF_NAME]


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module("fsr.metrics")
    if name in _MODULE_OF_NAME:
        return getattr(import_module(_MODULE_OF_NAME[name]), name)
    raise AttributeError(f"module 'fsr' has no attribute {name!r}")
