"""Making the classes that plugins register selectable as Hydra config groups, without a YAML file."""

from collections.abc import Sequence

from hydra.core.config_store import ConfigStore

from fsr.cli.config import parse_override_values
from fsr.cli.options import import_plugins
from fsr.models.registry import MODELS
from fsr.recognition.registry import RECOGNIZERS
from fsr.registry import get_named_parameters

REGISTRY_OF_GROUP = {"model": MODELS, "loss_recognizer": RECOGNIZERS, "evaluation_recognizer": RECOGNIZERS}
SUPPLIED_ARGUMENTS = ("scale", "image_size", "reference_landmarks")


def register_plugin_configs(overrides: Sequence[str]) -> None:
    """Import the modules of a `plugins=` override. Each class's constructor defaults become its settings."""
    modules = parse_override_values([item for item in overrides if item.startswith("plugins=")]).get("plugins", [])
    import_plugins(modules)
    for group, registry in REGISTRY_OF_GROUP.items():
        for name, entry in registry.entries.items():  # type: ignore[attr-defined]
            if not isinstance(entry, str):
                settings = {
                    key: None if parameter.default is parameter.empty else parameter.default
                    for key, parameter in get_named_parameters(entry).items()
                    if key not in SUPPLIED_ARGUMENTS
                }
                ConfigStore.instance().store(name, {"name": name, **settings}, group)
