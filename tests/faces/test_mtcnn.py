import numpy as np
import pytest
import torch
import torch.nn.functional as F
from facenet_pytorch import MTCNN
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fsr.faces import mtcnn
from fsr.faces.detector import FaceDetector
from fsr.faces.mtcnn import Mtcnn, crop_boxes, normalize_pixels, pool_pairs
from tests.media import EXAMPLE_LANDMARKS, EXAMPLE_PATH, convert_pixels, read_example


@given(st.integers(1, 9), st.integers(1, 9))
def test_pool_pairs_equals_max_pooling(height, width):
    features = torch.randn(2, 3, height, width)
    torch.testing.assert_close(pool_pairs(features.clone()), F.max_pool2d(features, 2, ceil_mode=True))


@given(st.integers(0, 20), st.integers(0, 20), st.sampled_from([6, 24, 48]))
def test_crop_boxes_equals_area_resampling(left, top, side):
    image = convert_pixels(read_example())[None]
    integral = F.pad(image.permute(0, 2, 3, 1), (0, 0, 1, 0, 1, 0)).cumsum(1).cumsum(2).contiguous()
    box = torch.tensor([[left, top, left + side, top + side]]).float()
    expected = F.interpolate(image[..., top : top + side, left : left + side].float(), 8, mode="area")
    torch.testing.assert_close(crop_boxes(integral, torch.tensor([0]), box, 8), expected)


@pytest.mark.parametrize("block_size", [16, 320])
def test_blocks_give_the_windows_of_the_whole_network(block_size, monkeypatch):
    monkeypatch.setattr(mtcnn, "PROPOSAL_BLOCK_SIZE", block_size)
    detector = Mtcnn()
    images = convert_pixels(Image.open(EXAMPLE_PATH).resize((41, 39)))[None].expand(2, -1, -1, -1)
    with torch.no_grad():
        windows = torch.cat(list(detector.score_windows(images)))
        offsets, scores = detector.proposal_network(normalize_pixels(images.float()))
    cells = windows[:, 7].long(), windows[:, 1].long() // 2, windows[:, 0].long() // 2
    assert len(windows) == (scores[:, 1] >= 0.6).sum() > 0
    torch.testing.assert_close(windows[:, 2:7], torch.cat([offsets, scores[:, 1:]], 1).permute(0, 2, 3, 1)[cells])


def test_cascade_agrees_with_stock_mtcnn(device):
    image = Image.open(EXAMPLE_PATH).resize((240, 240), Image.Resampling.BICUBIC)
    _, _, expected = MTCNN().detect(image, landmarks=True)
    (faces,) = Mtcnn(device).detect_faces(convert_pixels(image)[None])
    np.testing.assert_allclose(faces.landmarks[0], expected[0].astype(float), atol=3)


def test_each_image_of_a_mixed_batch_gets_its_own_result(device):
    example = read_example()
    images = [np.zeros_like(example), np.tile(example, (2, 3, 1)), example]
    images += [np.full((*size, 3), 128, np.uint8) for size in ((1, 1), (16, 16), (10, 800))]
    detections = FaceDetector(device).detect_faces([convert_pixels(image) for image in images])
    assert [len(faces) for faces in detections] == [0, 6, 1, 0, 0, 0]
    np.testing.assert_allclose(detections[1].landmarks % 80, [EXAMPLE_LANDMARKS] * 6, atol=1)


def test_a_face_with_5_pixels_between_the_eyes_is_found():
    image = Image.open(EXAMPLE_PATH).resize((38, 38), Image.Resampling.BICUBIC)
    (faces,) = FaceDetector().detect_faces([convert_pixels(image)])
    np.testing.assert_allclose(faces.landmarks, [(EXAMPLE_LANDMARKS + 0.5) * 38 / 80 - 0.5], atol=1.2)
    assert faces.confidences[0] > 0.9
