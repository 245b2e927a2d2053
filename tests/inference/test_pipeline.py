import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import fsr
from fsr.devices import CPU
from fsr.errors import InputError
from fsr.faces.alignment import get_reference_landmarks
from fsr.faces.detections import create_detections
from fsr.inference.pipeline import FacePipeline, SkipReason, get_detector
from tests.media import EXAMPLE_LANDMARKS, EXAMPLE_PATH, convert_pixels, create_model, read_example


def upsample_image(pixels, factor=2):
    image = Image.fromarray(pixels)
    return np.array(image.resize((factor * image.width, factor * image.height), Image.Resampling.BICUBIC))


def test_only_the_face_changes(device):
    restored = fsr.restore_image(read_example(), create_model().to(device))
    rows, columns = np.nonzero((restored != upsample_image(read_example())).any(2))
    assert len(rows) > 2000
    assert np.abs(np.stack([columns, rows], 1) / 2 - EXAMPLE_LANDMARKS.mean(0)).max() < 24


@pytest.mark.parametrize(
    ("landmarks", "confidence", "expected"),
    [
        (EXAMPLE_LANDMARKS, 0.95, None),
        (EXAMPLE_LANDMARKS, 0.8, SkipReason.LOW_CONFIDENCE),
        (EXAMPLE_LANDMARKS[[0, 3, 2, 4, 1]], 1, SkipReason.IMPLAUSIBLE_LANDMARKS),
        (EXAMPLE_LANDMARKS[[1, 0, 2, 4, 3]], 1, SkipReason.IMPLAUSIBLE_LANDMARKS),
        (EXAMPLE_LANDMARKS + 100, 1, SkipReason.IMPLAUSIBLE_LANDMARKS),
        (np.full((5, 2), 40), 1, SkipReason.IMPLAUSIBLE_LANDMARKS),
        (4 * EXAMPLE_LANDMARKS - 100, 1, SkipReason.TOO_LARGE),
    ],
)
def test_a_skipped_face_is_untouched(landmarks, confidence, expected, monkeypatch):
    detections = replace(create_detections(landmarks), confidences=np.array([confidence]))
    monkeypatch.setattr(get_detector(CPU, 5), "detect_faces", lambda _: [detections])
    model = create_model()
    ((face,),) = FacePipeline(model, CPU).process_images([convert_pixels(read_example())])
    assert face.skip_reason == expected
    is_untouched = np.array_equal(fsr.restore_image(read_example(), model), upsample_image(read_example()))
    assert is_untouched == (expected is not None)


def test_a_tiny_face_is_restored_again_from_landmarks_on_its_first_restoration(device):
    pipeline = FacePipeline(create_model({"name": "bicubic"}).to(device), device)
    images = [convert_pixels(Image.open(EXAMPLE_PATH).resize((56, 56)))]
    expected = (EXAMPLE_LANDMARKS + 0.5) * 56 / 80 - 0.5
    faces = pipeline.restore_faces(images, [create_detections(expected + 1.2)])
    first_crop = faces[0][0].restored
    pipeline.realign_tiny_faces(images, faces)
    np.testing.assert_allclose(faces[0][0].landmarks, expected, atol=0.6)
    assert not torch.equal(faces[0][0].restored, first_crop)


def test_a_fixed_scale_model_with_its_own_framing_puts_the_face_back(device):
    model = create_model({"name": "bicubic"}, scale=2, image_size=(120, 100)).to(device)
    model.metadata.reference_landmarks = (1.2 * get_reference_landmarks() - (27, 10)).tolist()
    ((face,),) = FacePipeline(model, device).process_images([convert_pixels(read_example())])
    assert face.restored.shape == (3, 120, 100)
    difference = fsr.restore_image(read_example(), model).astype(int) - upsample_image(read_example())
    assert 0 < np.abs(difference[30:90, 50:110]).mean() < 2


@pytest.mark.parametrize("function", [fsr.align_face, fsr.restore_image])
def test_every_kind_of_image_gives_the_same_pixels_in_its_own_kind(function, device):
    pixels = read_example()
    expected = np.array(function(EXAMPLE_PATH, device=device))
    assert expected.shape == ((128, 128, 3) if function is fsr.align_face else (160, 160, 3))
    conversions = [
        Image.fromarray,
        np.array,
        lambda pixels: pixels / 255,
        lambda pixels: pixels * np.uint16(257),
        torch.from_numpy,
        lambda pixels: convert_pixels(pixels).to(device),
        lambda pixels: convert_pixels(pixels)[None] / 255,
    ]
    for convert_image in conversions:
        result = function(convert_image(pixels), device=device)
        if isinstance(result, torch.Tensor):
            torch.testing.assert_close(result, convert_image(expected))
        else:
            assert type(result) is type(convert_image(expected))
            np.testing.assert_allclose(result, convert_image(expected), atol=1e-6)


@pytest.mark.parametrize("shape", [(20, 30), (20, 30, 1), (20, 30, 2), (20, 30, 4), (1, 1, 3)])
def test_grey_and_alpha_arrays_keep_their_channels(shape):
    restored = fsr.restore_image(np.full(shape, 90, np.uint8), create_model(), landmarks=[], upscale_factor=3)
    np.testing.assert_array_equal(restored, np.full((3 * shape[0], 3 * shape[1], *shape[2:]), 90))


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.full((30, 30, 3), 200.0), r"floats in \[0, 1\]"),
        (np.full((30, 30, 3), np.nan), r"floats in \[0, 1\]"),
        (torch.zeros(2, 3, 30, 30), "one image of shape"),
        (np.zeros((30, 30, 3), np.uint8), "No face was found"),
        ("missing.png", "No such file"),
        ([1, 2], "got list"),
    ],
)
def test_bad_images_are_explained(image, message):
    with pytest.raises(InputError, match=message):
        fsr.align_face(image)


@pytest.mark.parametrize("size", [48, 80, 400])
def test_align_face_puts_the_landmarks_on_the_template(size):
    face = fsr.align_face(Image.open(EXAMPLE_PATH).resize((size, size), Image.Resampling.BICUBIC))
    expected = fsr.align_face(EXAMPLE_PATH, EXAMPLE_LANDMARKS)
    assert np.corrcoef(np.ravel(face), np.ravel(expected))[0, 1] > 0.85


def test_the_pretrained_model_brings_a_small_face_nearer_the_original():
    from skimage.data import astronaut

    original, face = astronaut()[:320, 64:384].astype(int), np.s_[70:170, 115:205]
    restored, upsampled = fsr.restore_image(read_example(), upscale_factor=4), upsample_image(read_example(), 4)
    assert np.square(restored - original)[face].mean() < np.square(upsampled - original)[face].mean()


def test_imports_stay_light(tmp_path):
    program = f"""
import sys, fsr
from fsr.cli.main import main
assert main(["restore", {str(EXAMPLE_PATH)!r}, "--aligned", "-o", "face.png"]) == 0
assert main(["export", "face_unet_blind", "-o", "model.pt"]) == 0
assert not {{"torchvision", "facenet_pytorch", "onnx"}} & sys.modules.keys()
fsr.load_model("face_unet_blind"), fsr.align_face({str(EXAMPLE_PATH)!r}), fsr.restore_image({str(EXAMPLE_PATH)!r})
assert not {{"pytorch_lightning", "hydra", "omegaconf"}} & sys.modules.keys()
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
