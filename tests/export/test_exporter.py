import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import fsr
from fsr.errors import InputError
from fsr.export import exporter
from fsr.export.exporter import export_model
from fsr.faces.alignment import get_reference_landmarks, warp_face
from fsr.io.torchscript import load_torchscript
from fsr.models.base import ExampleBatch
from fsr.models.registry import read_method_config
from fsr.ops.resize import resize_bicubic
from tests.media import (
    EXAMPLE_LANDMARKS,
    EXAMPLE_PATH,
    TINY_UNET,
    convert_pixels,
    create_model,
    read_example,
    read_pixels,
)

SUFFIXES = (".pt", ".pt2", ".onnx")
LOAD_WITHOUT_FSR = """
import json, sys
sys.modules["fsr"] = None
import onnxruntime, torch
files, program_files = {"fsr.json": ""}, {"fsr.json": ""}
session = onnxruntime.InferenceSession("model.onnx")
models = [
    torch.jit.load("model.pt", _extra_files=files),
    torch.export.load("model.pt2", extra_files=program_files).module(),
    lambda lr: torch.from_numpy(session.run(["sr"], {"lr": lr.numpy()})[0]),
]
for lr, expected in torch.load("pairs.pt"):
    for model in models:
        torch.testing.assert_close(model(lr), expected, atol=1e-4, rtol=0)
texts = files["fsr.json"], program_files["fsr.json"], session.get_modelmeta().custom_metadata_map["fsr"]
print(json.dumps([json.loads(text) for text in texts]))
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    torch.manual_seed(0)
    directory, model = tmp_path_factory.mktemp("export"), create_model(TINY_UNET | {"mirror_ensemble": True})
    for suffix in SUFFIXES:
        export_model(model, directory / f"model{suffix}")
    return directory, model


def test_every_format_runs_without_fsr_at_any_batch_and_size(exported):
    directory, model = exported
    inputs = [torch.rand(shape) for shape in ((1, 3, 16, 16), (3, 3, 24, 20), (2, 3, 128, 128))]
    torch.save([(lr, model(lr)) for lr in inputs], directory / "pairs.pt")
    output = subprocess.check_output([sys.executable, "-W", "ignore", "-c", LOAD_WITHOUT_FSR], cwd=directory)
    all_metadata = json.loads(output)
    assert len(all_metadata) == 3
    for metadata in all_metadata:
        assert metadata["scale"] is None
        np.testing.assert_allclose(metadata["reference_landmarks"], get_reference_landmarks())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_export_is_one_file_with_no_local_path(exported, suffix):
    path = exported[0] / f"model{suffix}"
    content = path.read_bytes()
    if suffix != ".onnx":
        with zipfile.ZipFile(path) as archive:
            content = b"".join(archive.read(name) for name in archive.namelist())
    for local_path in (Path(fsr.__file__).parent, Path(torch.__file__).parent, path.parent):
        assert str(local_path).encode() not in content
    assert not list(exported[0].glob("*.data"))


@pytest.mark.parametrize("name", ["srcnn", "bichannel", "position_patch", "sparse_coding"])
def test_trainable_models_reach_every_format(name, orl_faces, tmp_path):
    """ONNX is converted from the torch.export program, so it covers that too. `exported` covers face_unet."""
    model = create_model(read_method_config(name), scale=4, image_size=(32, 32))
    hr = resize_bicubic(orl_faces, (32, 32))
    model.restorer.fit([ExampleBatch(resize_bicubic(hr, (8, 8)), hr, torch.arange(40) // 10)])
    assert model.restorer.export_formats == SUFFIXES
    for suffix in (".pt", ".onnx"):
        export_model(model, tmp_path / f"model{suffix}")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "model.pt"]


def test_export_leaves_the_model_alone_and_runs_on_any_device(device, tmp_path):
    model = create_model(scale=8).to(device).train().requires_grad_(True)
    model.metadata.training_image_hashes = frozenset({"00ff" * 4})
    export_model(model, tmp_path / "model.pt")
    assert model.training
    assert all(parameter.requires_grad and parameter.device.type == device.type for parameter in model.parameters())
    module, metadata = load_torchscript(tmp_path / "model.pt")
    assert json.loads(metadata)["training_image_hashes"] == ["00ff" * 4]
    image = convert_pixels(read_example()).to(device)
    faces = module.to(device).align_and_restore(image, torch.from_numpy(EXAMPLE_LANDMARKS))
    assert faces.shape == (1, 3, 128, 128)
    assert module(torch.rand(2, 3, 16, 16, device=device)).device.type == device.type


@pytest.mark.parametrize("scale", [None, 4])
def test_align_and_restore_matches_pillow(scale, tmp_path):
    export_model(create_model({"name": "bicubic"}, scale), tmp_path / "model.pt")
    module, _ = load_torchscript(tmp_path / "model.pt")
    image, landmarks = convert_pixels(read_example()), torch.from_numpy(EXAMPLE_LANDMARKS)[None]
    expected = warp_face(Image.open(EXAMPLE_PATH), EXAMPLE_LANDMARKS, get_reference_landmarks(), (128, 128))
    faces = module.align_and_restore(image / 255, landmarks.expand(2, 5, 2))
    assert (255 * faces - convert_pixels(expected)).abs().mean() < (5 if scale else 1.5)
    torch.testing.assert_close(module.align_and_restore(image, landmarks), faces[:1])
    assert module.align_and_restore(image, landmarks[:0]).shape == (0, 3, 128, 128)
    with pytest.raises(torch.jit.Error, match=r"shape \(3, H, W\)"):
        module.align_and_restore(image.permute(1, 2, 0), landmarks)


def test_a_nan_model_writes_no_file(tmp_path):
    model = create_model()
    model.restorer.head.weight.fill_(torch.nan)
    with pytest.raises(InputError, match="NaN"):
        export_model(model, tmp_path / "model.pt")
    assert not list(tmp_path.iterdir())


def test_an_export_that_differs_does_not_replace_the_file(tmp_path, monkeypatch):
    model = create_model({"name": "bicubic"})
    wrong_format = exporter.FORMATS[".pt"]._replace(load_model=lambda _: lambda lr: model(lr) + 0.01)
    monkeypatch.setitem(exporter.FORMATS, ".pt", wrong_format)
    (tmp_path / "model.pt").write_text("earlier")
    with pytest.raises(InputError, match=r"differs from the model by 2\.55 grey levels"):
        export_model(model, tmp_path / "model.pt")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_model_names_the_formats_that_it_has(tmp_path):
    model = create_model()
    model.restorer.export_formats = (".pt",)
    with pytest.raises(InputError, match=r"formats are: \.pt \(TorchScript\)\."):
        export_model(model, tmp_path / "model.onnx")


def test_command_refuses_to_overwrite(run_fsr, tmp_path):
    create_model({"name": "bicubic"}, 8).save_file(tmp_path / "model.safetensors")
    assert "(B, 3, 16, 16)" in run_fsr("export", "model.safetensors", "-o", "new/人脸.pt").output
    assert "--overwrite" in run_fsr("export", "model.safetensors", "-o", "new/人脸.pt").error_output
    assert run_fsr("export", "model.safetensors", "-o", "new/人脸.pt", "--overwrite").status == 0
    assert ".onnx" in run_fsr("export", "model.safetensors", "-o", "model.bin").error_output


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="needs g++ on Linux")
def test_cpp_example_gives_the_same_pixels(exported, tmp_path):
    source, root = Path(__file__).parents[2] / "examples/cpp/restore_face.cpp", Path(torch.__file__).parent
    libraries = [f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-ltorch_cpu", "-lc10"]
    subprocess.check_call(["g++", "-std=c++20", f"-I{root}/include", source, *libraries, "-o", tmp_path / "restore"])
    Image.open(EXAMPLE_PATH).save(tmp_path / "input.ppm")
    arguments = [exported[0] / "model.pt", "input.ppm", "output.ppm", *map(str, EXAMPLE_LANDMARKS.ravel())]
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    subprocess.check_call([tmp_path / "restore", *arguments], cwd=tmp_path, env=environment)
    module, _ = load_torchscript(exported[0] / "model.pt")
    (face,) = module.align_and_restore(convert_pixels(read_example()), torch.from_numpy(EXAMPLE_LANDMARKS))
    np.testing.assert_array_equal(read_pixels(tmp_path / "output.ppm"), (255 * face).round().permute(1, 2, 0))
