import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from skimage.transform import SimilarityTransform

from fsr.faces.alignment import ARCFACE_LANDMARKS, estimate_similarity, get_reference_landmarks, warp_face
from fsr.faces.central_face import find_central_faces
from fsr.faces.mtcnn import Mtcnn
from fsr.io.images import read_rgb_image
from fsr.paths import ASSET_DIRECTORY


@given(st.integers(0, 1000))
def test_similarity_equals_scikit_image(seed):
    target = 3 * ARCFACE_LANDMARKS + np.random.default_rng(seed).normal(0, 10, (5, 2))
    expected = SimilarityTransform.from_estimate(ARCFACE_LANDMARKS, target).params[:2]
    np.testing.assert_allclose(estimate_similarity(ARCFACE_LANDMARKS, target), expected, atol=1e-8)


def test_standard_landmarks_are_the_moved_arcface_points():
    np.testing.assert_allclose(get_reference_landmarks() - ARCFACE_LANDMARKS, [[8, 2]] * 5)


@pytest.mark.parametrize("zoom", [1, 2, 5])
def test_landmarks_reach_the_reference_and_the_outside_is_black(zoom):
    landmarks = (zoom * (ARCFACE_LANDMARKS - 20)).round()
    image = Image.new("L", (200 * zoom, 200 * zoom), 50)
    ImageDraw.Draw(image).circle(tuple(landmarks[2]), 3 * zoom, 250)
    face = np.asarray(warp_face(image, landmarks, get_reference_landmarks(), (128, 128)))
    assert np.argwhere(face > 150).mean(0)[::-1] == pytest.approx(get_reference_landmarks()[2], abs=0.6)
    assert (face[0, 0], face[-1, -1]) == (0, 50)


def test_the_face_nearest_the_centre_is_chosen_and_faceless_images_give_none():
    face = read_rgb_image(ASSET_DIRECTORY / "orl/s01/01.png")
    group = Image.new("RGB", (700, 400), "grey")
    group.paste(face.resize((230, 280)), (10, 60))
    group.paste(face, (304, 144))
    blanks = [Image.new("RGB", size) for size in ((1, 1), (16, 16), (800, 10))]
    central, *others = find_central_faces(Mtcnn(), [group, *blanks])
    assert central.landmarks[0, 2] == pytest.approx((350, 213), abs=6)
    assert others == [None] * 3
