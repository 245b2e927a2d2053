import runpy
import sys

import pytest
import torch

import fsr
from fsr.cli.train import compose_new_config
from fsr.io.hashes import compute_content_hash
from fsr.paths import CHECKPOINT_DIRECTORY, CONFIG_DIRECTORY
from fsr.serialization import read_model_file, write_model_file
from fsr.training.settings import parse_settings


@pytest.mark.parametrize("name", ["face_unet_x8", "face_unet_blind"])
def test_recipe_matches_the_shipped_file(name):
    path = CHECKPOINT_DIRECTORY / f"{name}.safetensors"
    metadata = read_model_file(path)[1]
    overrides = [f"experiment={name}", "data.root=faces", "initial_weights=null"]
    settings = parse_settings(compose_new_config(overrides, None))
    assert (settings.model, settings.degradation) == (metadata.model, metadata.degradation)
    recognizer_names = {one["name"] for one in (settings.loss_recognizer, *settings.loss.extra_recognizers)}
    assert recognizer_names == {identity.name for identity in metadata.loss_recognizers}
    assert path.stat().st_size <= 12e6


@pytest.mark.parametrize("name", ["face_unet_x8", "face_unet_blind"])
@pytest.mark.parametrize(
    ("device_name", "options"),
    [("cpu", {"backend": "eager"}), pytest.param("cuda", {"mode": "reduce-overhead"}, marks=pytest.mark.gpu)],
)
def test_loaded_model_compiles_as_one_graph(name, device_name, options):
    model = fsr.load_model(name, device_name)
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, dynamic=False, **options)
    for lr in torch.rand(4, 2, 3, 16, 16, device=device_name):  # A CUDA graph replays from the third call.
        torch.testing.assert_close(compiled(lr), model(lr), atol=0.5 / 255, rtol=0)


def test_packaging_records_the_original_photos_of_every_training_stage(tmp_path, monkeypatch):
    trained, unused, earlier_stage = "aa" * 6, "bb" * 6, "cc" * 6
    (tmp_path / "train").mkdir()
    (tmp_path / f"train/{trained}.webp").write_bytes(b"trained")
    (tmp_path / f"train/{unused}.webp").write_bytes(b"unused")
    metadata = read_model_file(CHECKPOINT_DIRECTORY / "face_unet_x8.safetensors")[1]
    metadata.training_image_hashes = frozenset({compute_content_hash(b"trained"), earlier_stage})
    source, output = tmp_path / "run.safetensors", tmp_path / "packaged.safetensors"
    write_model_file(source, {"weight": torch.ones(2)}, metadata)
    monkeypatch.setattr(sys, "argv", ["", str(source), "-o", str(output), "--training-set", str(tmp_path)])
    runpy.run_path(str(CONFIG_DIRECTORY.parent / "scripts/package_model.py"), run_name="__main__")
    weights, packaged = read_model_file(output)
    assert packaged.training_image_hashes == {trained, earlier_stage}
    assert weights["weight"].dtype == torch.float16
