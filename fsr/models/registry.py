"""The one table from which training, loading and resuming build a restorer."""

from collections.abc import Callable
from typing import Any, TypeVar

import yaml

from fsr.errors import check_choice
from fsr.models.back_projection import BackProjection
from fsr.models.base import Restorer
from fsr.ops.resize import Size
from fsr.paths import CONFIG_DIRECTORY
from fsr.registry import Registry, create_validated

RestorerClass = TypeVar("RestorerClass", bound=type[Restorer])

MODELS: Registry[Restorer] = Registry(
    "model",
    {
        "bicubic": "fsr.models.bicubic:Bicubic",
        "srcnn": "fsr.models.srcnn:Srcnn",
        "bichannel": "fsr.models.bichannel:Bichannel",
        "position_patch": "fsr.models.position_patch:PositionPatch",
        "sparse_coding": "fsr.models.sparse_coding:SparseCoding",
        "face_unet": "fsr.models.face_unet:FaceUNet",
        "fuzzy_pca": "fsr.models.fuzzy_pca:FuzzyPca",
        "interpolation": "fsr.models.interpolation:Interpolation",
        "lcr": "fsr.models.classical.locality:Lcr",
        "iterative_neighbor_embedding": "fsr.models.classical.locality:IterativeNeighborEmbedding",
        "dct": "fsr.models.classical.locality:DctEmbedding",
        "lm_css": "fsr.models.classical.lm_css:LmCss",
        "tlcr": "fsr.models.classical.tlcr:Tlcr",
        "position_patch_sparse": "fsr.models.classical.sparse_priors:SparsePositionPatch",
        "position_patch_cauchy": "fsr.models.classical.sparse_priors:CauchyPositionPatch",
        "wasr": "fsr.models.classical.sparse_priors:Wasr",
        "scsr": "fsr.models.classical.scsr:Scsr",
        "eigentransformation": "fsr.models.classical.subspace:Eigentransformation",
        "wavelet": "fsr.models.classical.subspace:WaveletEigentransformation",
        "global_local": "fsr.models.classical.global_local:GlobalLocal",
    },
)


def register_model(name: str) -> Callable[[RestorerClass], RestorerClass]:
    """Return a class decorator that makes a `Restorer` available as `model=NAME`."""
    return MODELS.create_decorator(name, Restorer)


def build_restorer(config: dict[str, Any], *, scale: int | None, image_size: Size) -> Restorer:
    """Build the unfitted restorer of a `model=` config. Every model takes the setting `back_projection_steps`."""
    settings = dict(config)
    step_count = settings.pop("back_projection_steps", 0)
    restorer = MODELS.create_instance(settings, scale=scale, image_size=image_size)
    if not step_count:
        return restorer
    return create_validated(BackProjection, {"restorer": restorer, "back_projection_steps": step_count}, "model.")


def list_methods() -> list[str]:
    """Return every value of `model=`: the YAML files, and the registered classes that have none."""
    plugins = {name for name, entry in MODELS.entries.items() if not isinstance(entry, str)}
    return sorted({path.stem for path in (CONFIG_DIRECTORY / "model").glob("*.yaml")} | plugins)


def read_method_config(method: str) -> dict[str, Any]:
    """Return the settings of `model=METHOD`. Its YAML file is plain, with no Hydra syntax."""
    check_choice("model", method, list_methods())
    path = CONFIG_DIRECTORY / "model" / f"{method}.yaml"
    return yaml.safe_load(path.read_text(encoding="utf-8")) if path.exists() else {"name": method}
