import os
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from facenet_pytorch import InceptionResnetV1
from safetensors.torch import load_file

from fsr.errors import InputError
from fsr.faces.alignment import get_reference_landmarks
from fsr.io.torchscript import serialize_torchscript
from fsr.ops.resize import resize_bicubic
from fsr.paths import CHECKPOINT_DIRECTORY
from fsr.recognition.compact import CompactNetwork
from fsr.recognition.registry import create_recognizer

REFERENCE = get_reference_landmarks()


@pytest.fixture(scope="module")
def compact():
    return create_recognizer("compact", REFERENCE)


def check_recognizer(recognizer, orl_faces):
    """It separates two subjects, stays frozen in training mode, and passes a gradient to the faces."""
    recognizer.prepare_gradients()
    state = {name: tensor.clone() for name, tensor in recognizer.state_dict().items()}
    faces = orl_faces[[0, 1, 10]].clone().requires_grad_()
    embeddings = recognizer.train()(faces)
    _, genuine, impostor = recognizer.compute_scores(embeddings[:1], embeddings)[0]
    assert genuine > impostor + 0.2
    assert torch.autograd.grad(genuine, faces)[0][0].abs().sum() > 0
    assert not any(parameter.requires_grad for parameter in recognizer.parameters())
    torch.testing.assert_close(recognizer.state_dict(), state)


def test_compact(compact, orl_faces):
    check_recognizer(compact, orl_faces)


def test_compact_equals_the_unfolded_network_on_the_arcface_crop_and_its_mirror_image(compact, orl_faces):
    network = CompactNetwork().eval()
    network.load_state_dict(load_file(CHECKPOINT_DIRECTORY / "compact.safetensors"))
    crops = orl_faces[:2, :, 2:114, 8:120]
    expected = torch.nn.functional.normalize(network(crops)[-1] + network(crops.flip(3))[-1])
    torch.testing.assert_close(compact(orl_faces[:2]), expected, atol=1e-4, rtol=0)


def test_crop_follows_the_reference_landmarks(compact, orl_faces):
    reframed = torch.nn.functional.pad(resize_bicubic(orl_faces[:2], (384, 384)), (30, 0, 0, 10))
    recognizer = create_recognizer("compact", 3 * (REFERENCE + 0.5) - 0.5 + (30, 0))
    assert (recognizer(reframed) * compact(orl_faces[:2])).sum(1).min() > 0.99


def test_edgeface(shared_data_directory, orl_faces):
    path = shared_data_directory / "recognizers/edgeface_xs_q.pt"
    check_recognizer(create_recognizer(f"edgeface:{path}", REFERENCE), orl_faces)


def test_real_onnx_recognizer(shared_data_directory, orl_faces):
    check_recognizer(
        create_recognizer(str(shared_data_directory / "recognizers/mobilefacenet.onnx"), REFERENCE), orl_faces
    )


def test_facenet_equals_facenet_pytorch_on_its_crop(tmp_path, orl_faces):
    network = InceptionResnetV1(classify=True, num_classes=3).eval()
    torch.save(network.state_dict(), tmp_path / "weights.pt")
    network.classify = False
    crops = torch.nn.functional.interpolate(orl_faces[:1, :, :, 8:120], 160, mode="bilinear")
    recognizer = create_recognizer(f"facenet:{tmp_path / 'weights.pt'}", REFERENCE)
    inner = (slice(None), slice(None), slice(1, -1), slice(1, -1))
    torch.testing.assert_close(recognizer.crop_faces(orl_faces[:1])[inner], crops[inner], atol=1e-4, rtol=0)
    actual = torch.nn.functional.normalize(recognizer.extract_features(crops)[-1])
    torch.testing.assert_close(actual, network((255 * crops - 127.5) / 128), atol=1e-5, rtol=0)


@pytest.mark.skipif("FSR_TEST_FACENET_WEIGHTS" not in os.environ, reason="FSR_TEST_FACENET_WEIGHTS names no weights")
def test_facenet_with_real_weights_in_the_loss_and_in_evaluation(run_fsr, orl_faces):
    path = Path(os.environ["FSR_TEST_FACENET_WEIGHTS"])
    check_recognizer(create_recognizer(f"facenet:{path}", REFERENCE), orl_faces)
    short = ("train", "trainer.max_steps=2", "batch_size=2", "trainer.validation_count=1", "data.test_fraction=0.05")
    for group, label in (("loss_recognizer", "facenet*"), ("evaluation_recognizer", "facenet ")):
        result = run_fsr(*short, "loss.feature_weight=0.1", f"{group}=facenet", f"{group}.path={path}")
        assert result.status == 0
        assert any(line.startswith("model") and label in line for line in result.output.splitlines())


@pytest.mark.parametrize("name", ["onnx", "torchscript"])
def test_own_network_gets_its_normalization_and_channel_order(tmp_path, name):
    path = tmp_path / "network"
    if name == "onnx":
        graph = "g (float[B,3,112,112] x) => (float[B,3] y) {p = GlobalAveragePool(x) y = Flatten(p)}"
        onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 13]> {graph}'), path)
    else:
        path.write_bytes(serialize_torchscript(torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())))
    settings = {"name": name, "path": path, "input_mean": 51, "input_std": 102, "channel_order": "bgr"}
    recognizer = create_recognizer(settings, REFERENCE)
    faces = torch.tensor([1.0, 0.6, 0.0]).view(1, 3, 1, 1).expand(1, 3, 128, 128)
    np.testing.assert_allclose(recognizer.extract_face_features(faces)[-1], [[-0.5, 1, 2]], atol=1e-3)
    recognizer.prepare_gradients()
    assert recognizer(faces.clone().requires_grad_()).requires_grad


@pytest.mark.parametrize("name", ["compact", "edgeface", "facenet", "onnx", "torchscript"])
def test_missing_and_damaged_weights_are_refused(tmp_path, name):
    with pytest.raises(InputError, match="do not exist"):
        create_recognizer({"name": name, "path": tmp_path / "weights"}, REFERENCE)
    (tmp_path / "weights").write_bytes(b"PK\x03\x04 truncated")
    with pytest.raises(InputError, match=str(tmp_path / "weights")):
        create_recognizer({"name": name, "path": tmp_path / "weights"}, REFERENCE)
