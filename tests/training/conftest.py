import pytest

from fsr.cli.train import compose_new_config
from fsr.devices import CPU
from fsr.training.components import create_components
from fsr.training.settings import parse_settings

TINY_NETWORK = ("model.widths=[8,8,32]", "model.transformer_depth=1")


@pytest.fixture
def create_training_components():
    def create_from_overrides(*overrides):
        return create_components(parse_settings(compose_new_config(overrides, None)), CPU, None)

    return create_from_overrides


@pytest.fixture
def tiny_overrides(face_directory):
    """A run of about a second. It names no limit and no output directory."""
    data = ("data=image_directory", f"data.root={face_directory}", "data.alignment=none", "image_size=32", "scale=4")
    return (*data, *TINY_NETWORK, "batch_size=2", "device=cpu", "trainer.validation_count=2")
