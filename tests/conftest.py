import logging
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import hypothesis
import pytest
import torch

from fsr.cli.main import main
from fsr.data.dataset import FaceDataset
from fsr.data.preprocessing import load_detector
from fsr.data.settings import DataSettings
from fsr.devices import CPU
from fsr.inference.api import load_pretrained_model
from fsr.inference.pipeline import get_detector
from fsr.models.registry import MODELS
from fsr.paths import ASSET_DIRECTORY
from fsr.recognition.registry import RECOGNIZERS
from tests.simulated_cuda import simulate_cuda

SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"

hypothesis.settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


def pytest_configure():
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def isolate_user_directories(tmp_path_factory):
    os.environ["FSR_CACHE_DIRECTORY"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["FSR_WEIGHTS_DIRECTORY"] = str(tmp_path_factory.mktemp("weights"))


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", "simulated_cuda", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param != "simulated_cuda":
        yield torch.device(request.param)
        return
    if request.node.get_closest_marker("not_simulated"):
        pytest.skip("the simulated device cannot run this")
    with simulate_cuda(monkeypatch):
        yield torch.device("cuda:0")
    for cached_function in (load_detector, get_detector, load_pretrained_model):  # A real cuda:0 must not get these.
        cached_function.cache_clear()


@pytest.fixture(scope="session")
def shared_data_directory():
    if not (SHARED_DIRECTORY / "data").is_dir():
        pytest.skip("needs the research data beside the checkout")
    return SHARED_DIRECTORY / "data"


@pytest.fixture(scope="session")
def orl_dataset(isolate_user_directories):
    return FaceDataset(DataSettings(name="orl", test_fraction=0.2), image_size=(128, 128), scale=8, device=CPU)


@pytest.fixture(scope="session")
def orl_faces(orl_dataset):
    """(40, 3, 128, 128) in [0, 1]: ten consecutive faces for each of four subjects."""
    return orl_dataset.all_faces.read_faces(range(40), CPU)


@pytest.fixture
def face_directory(tmp_path):
    """Three 92×112 photos for each of eight subjects, as s01/01.png and so on."""
    for path in (ASSET_DIRECTORY / "orl").glob("s0[1-8]/0[1-3].png"):
        (tmp_path / "faces" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "faces" / path.parent.name)
    return tmp_path / "faces"


@pytest.fixture
def isolate_registries(monkeypatch):
    """Forget the models and recognizers that a test's plugins register."""
    for registry in (MODELS, RECOGNIZERS):
        monkeypatch.setattr(registry, "entries", dict(registry.entries))


class CommandResult(NamedTuple):
    status: int
    output: str
    error_output: str


@pytest.fixture
def run_fsr(capsys, tmp_path, monkeypatch):
    """Run an `fsr` command in this process, in a temporary working directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        status = main([str(argument) for argument in arguments])
        return CommandResult(status, *capsys.readouterr())

    yield run_command
    logging.getLogger("fsr").handlers.clear()  # They hold the captured stream, which is closing.
