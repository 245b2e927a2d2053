"""Face super-resolution for recognition. Public names are imported on first use, so the command starts quickly."""

from importlib import import_module
from typing import Any

_MODULE_OF_NAME = {
    "Restorer": "fsr.models.base",
    "align_face": "fsr.inference.api",
    "load_model": "fsr.models.loading",
    "register_model": "fsr.models.registry",
    "restore_image": "fsr.inference.api",
}
__all__ = ["Restorer", "align_face", "load_model", "metrics", "register_model", "restore_image"]


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module("fsr.metrics")
    if name in _MODULE_OF_NAME:
        return getattr(import_module(_MODULE_OF_NAME[name]), name)
    raise AttributeError(f"module 'fsr' has no attribute {name!r}")
