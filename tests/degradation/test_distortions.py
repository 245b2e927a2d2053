import io

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter

from fsr.degradation.distortions import DISTORTIONS, distort_faces


def distort_at_levels(face, name, levels=(1, 2, 3, 4, 5)):
    faces = face.expand(len(levels), -1, -1, -1)
    return distort_faces(faces, name, torch.tensor(levels), torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", DISTORTIONS)
def test_error_grows_with_the_level(name, orl_faces, device):
    face = orl_faces[0].to(device)
    distorted = distort_at_levels(face, name)
    assert ((distorted - face).square().mean((1, 2, 3)).diff() > 0).all()
    assert torch.equal(distorted, distort_at_levels(face, name))


def test_gaussian_blur_equals_scipy(orl_faces):
    expected = gaussian_filter(orl_faces[0, 0].numpy(), 2.5, mode="nearest")
    np.testing.assert_allclose(distort_at_levels(orl_faces[0], "gaussian_blur", [3])[0, 0], expected, atol=0.6 / 255)


def test_jpeg_equals_libjpeg(orl_faces):
    buffer = io.BytesIO()
    Image.fromarray((255 * orl_faces[0]).round().byte().permute(1, 2, 0).numpy()).save(buffer, "JPEG", quality=8)
    actual = 255 * distort_at_levels(orl_faces[0], "jpeg", [4])[0].permute(1, 2, 0)
    np.testing.assert_allclose(actual, np.asarray(Image.open(buffer)), atol=1e-3)


def test_poisson_variance_follows_the_photon_count():
    noisy = distort_at_levels(torch.full((3, 128, 128), 0.4), "poisson_noise", [3])
    assert noisy.var().item() == pytest.approx(0.4 / 50, rel=0.03)


def test_fractional_level_interpolates_the_parameter():
    darkened = distort_at_levels(torch.full((3, 8, 8), 0.8), "low_luminance", [2.5])
    assert darkened.mean().item() == pytest.approx(0.55, abs=1 / 255)


def test_motion_blur_does_not_darken_the_edges():
    assert distort_at_levels(torch.ones(3, 32, 32), "motion_blur").min() == 1
