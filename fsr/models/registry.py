"""The one table from which training, loading and resuming build a restorer."""

from collections.abc import Callable
from typing import Any, TypeVar

import yaml

from fsr.errors import InputError, check_choice
from fsr.models.base import Restorer
from fsr.paths import CONFIG_DIRECTORY
from fsr.registry import Registry

RestorerClass = TypeVar("RestorerClass", bound=type[Restorer])

MODELS: Registry[Restorer] = Registry(
    "model",
    {
        "bicubic": "fsr.models.bicubic:Bicubic",
        "face_unet": "fsr.models.face_unet:FaceUNet",
        "fuzzy_pca": "fsr.models.fuzzy_pca:FuzzyPca",
    },
)


def register_model(name: str) -> Callable[[RestorerClass], RestorerClass]:
    """Return a class decorator that makes a `Restorer` available as `model=NAME`."""

    def register_class(restorer_class: RestorerClass) -> RestorerClass:
        if not issubclass(restorer_class, Restorer):
            raise InputError(f"model {name!r} is not a Restorer. Derive {restorer_class.__name__} from fsr.Restorer.")
        MODELS.register_class(name, restorer_class)
        return restorer_class

    return register_class


def list_methods() -> list[str]:
    """Return every value of `model=`: the YAML files, and the registered classes that have none."""
    plugins = {name for name, entry in MODELS.entries.items() if not isinstance(entry, str)}
    return sorted({path.stem for path in (CONFIG_DIRECTORY / "model").glob("*.yaml")} | plugins)


def read_method_config(method: str) -> dict[str, Any]:
    """Return the settings of `model=METHOD`. Its YAML file is plain, with no Hydra syntax."""
    check_choice("model", method, list_methods())
    path = CONFIG_DIRECTORY / "model" / f"{method}.yaml"
    return yaml.safe_load(path.read_text(encoding="utf-8")) if path.exists() else {"name": method}
