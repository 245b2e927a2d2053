import pytest
import torch

from fsr.degradation.base import BicubicDegradation
from fsr.devices import CPU
from fsr.models.base import ExampleBatch
from fsr.models.registry import build_restorer, read_method_config
from fsr.ops.resize import resize_bicubic

# Smaller than the defaults, where those take seconds to fit.
SMALL_SETTINGS = {
    "bichannel": {"hidden_width": 64},
    "sparse_coding": {"atom_count": 32, "sample_count": 1000},
    "scsr": {"atom_count": 32, "sample_count": 1000, "component_count": 8},
}


@pytest.fixture(scope="session")
def create_examples(orl_dataset):
    """Return a factory of the ORL faces at `indices` as an `ExampleBatch`. A subject has ten faces."""

    def create(indices, scale=4, image_size=(48, 40), device=CPU):
        faces = orl_dataset.all_faces
        hr = resize_bicubic(faces.read_faces(indices, CPU), image_size).clamp(0, 1)
        lr = BicubicDegradation(scale=scale, image_size=image_size)(hr, {})
        return ExampleBatch(lr.to(device), hr.to(device), faces.subject_indices[list(indices)].to(device))

    return create


@pytest.fixture(scope="session")
def read_small_config():
    return lambda method: read_method_config(method) | SMALL_SETTINGS.get(method, {})


@pytest.fixture(scope="session")
def fit_method(read_small_config):
    """Return a function that fits `model=METHOD` on one `ExampleBatch`, split into several."""

    @torch.no_grad()
    def fit(method, examples, **settings):
        config = read_small_config(method) | settings
        scale, image_size = examples.hr.shape[2] // examples.lr.shape[2], tuple(examples.hr.shape[2:])
        restorer = build_restorer(config, scale=scale, image_size=image_size).to(examples.hr.device)
        restorer.fit([ExampleBatch(*parts) for parts in zip(*(part.split(16) for part in examples), strict=True)])
        return restorer

    return fit
