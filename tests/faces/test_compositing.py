import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.transform import SimilarityTransform

from fsr.faces.alignment import estimate_similarity, get_reference_landmarks, transform_points
from fsr.faces.compositing import paste_face
from fsr.faces.cropping import crop_face, estimate_face_matrices

ANGLES = st.floats(-3, 3)


def create_matrix(step, angle, center, side):
    """Return the similarity that puts the middle of a square crop at `center`."""
    matrix = SimilarityTransform(scale=step, rotation=angle).params[:2]
    matrix[:, 2] = center - transform_points(matrix, np.full(2, (side - 1) / 2))
    return matrix


@given(st.integers(0, 1000))
def test_batched_similarities_equal_the_single_estimate(seed):
    landmarks, reference = np.random.default_rng(seed).uniform(0, 100, (2, 5, 2)), get_reference_landmarks()
    matrices = estimate_face_matrices(torch.from_numpy(reference), torch.from_numpy(landmarks))
    np.testing.assert_allclose(matrices, [estimate_similarity(reference, points) for points in landmarks], atol=1e-9)


@given(st.floats(0.1, 5), ANGLES)
def test_a_crop_samples_where_its_matrix_says(step, angle):
    y, x = np.mgrid[:180, :200]
    matrix = create_matrix(step, angle, (101.3, 88.6), 16)
    crop = crop_face(torch.from_numpy(np.stack([x, y, x]) / 200), matrix.tolist(), (16, 16))
    expected = transform_points(matrix, np.stack([x[:16, :16], y[:16, :16]], 2))
    np.testing.assert_allclose(200 * crop[0, :2].permute(1, 2, 0), expected, atol=0.06 * max(1, step))


def test_a_large_face_is_not_aliased():
    stripes = (torch.arange(200) % 2).float().expand(3, 200, 200)
    assert (crop_face(stripes, create_matrix(4.1, 0.1, (100, 100), 16).tolist(), (16, 16)) - 0.5).abs().max() < 0.01


@given(st.floats(0, 50), ANGLES, st.floats(-500, 500), st.integers(1, 30))
def test_a_crop_outside_the_image_replicates_its_edge(step, angle, center, side):
    image = torch.full((3, side, 7), 51, dtype=torch.uint8)
    matrix = [[step * np.cos(angle), -step * np.sin(angle), center], [step * np.sin(angle), step * np.cos(angle), 3]]
    torch.testing.assert_close(crop_face(image, matrix, (8, 8)), torch.full((1, 3, 8, 8), 0.2))


@given(st.floats(0.2, 0.7), ANGLES, st.integers(1, 4))
def test_a_face_is_pasted_where_it_was_cut(step, angle, upscale_factor):
    y, x = np.mgrid[:128, :128]
    spot = (250 * np.exp(-((x - 50) ** 2 + (y - 70) ** 2) / 200)).round().astype(np.uint8)
    matrix, canvas = create_matrix(step, angle, (50.3, 47.8), 128), Image.new("L", (100 * upscale_factor,) * 2)
    paste_face(canvas, Image.fromarray(spot), matrix, upscale_factor)
    weights = np.array(canvas)
    centroid = [np.average(axis, weights=weights) for axis in np.indices(weights.shape)[::-1]]
    expected = transform_points(matrix, np.array([50, 70]))
    np.testing.assert_allclose((np.array(centroid) + 0.5) / upscale_factor - 0.5, expected, atol=0.15)


@given(ANGLES, st.floats(-100, 200))
def test_a_pasted_face_has_no_seam(angle, center):
    canvas = Image.new("L", (200, 200), 100)
    paste_face(canvas, Image.new("L", (128, 128), 140), create_matrix(0.5, angle, (center, 50), 128), 2)
    pixels = np.array(canvas, int)
    assert 100 <= pixels.min() <= pixels.max() <= 140
    assert max(np.abs(np.diff(pixels, axis=axis)).max() for axis in (0, 1)) <= 5
    assert pixels.max() == 140 or not 0 < center < 100
