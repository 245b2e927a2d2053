import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from fsr.losses.gradient_blur import EDGE_SLOPE, blur_gradient, compute_edge_mask


@given(st.floats(0.1, 4), st.integers(2, 40), st.integers(2, 40))
def test_gradient_is_a_scipy_gaussian_filter_away_from_edges(sigma, height, width):
    images, gradient = torch.rand(2, 2, 3, height, width)
    output = blur_gradient(images.requires_grad_(), sigma)
    output.backward(gradient)
    edge_gradient = compute_edge_mask(images.detach()) * gradient
    sums, weights = (
        gaussian_filter(array, sigma, mode="constant", truncate=8, axes=(2, 3))
        for array in ((gradient - edge_gradient).numpy(), np.ones(gradient.shape))
    )
    assert torch.equal(output, images)
    np.testing.assert_allclose(images.grad, edge_gradient.numpy() + sums / weights, atol=1e-5)


def test_edge_mask_is_one_half_on_a_ramp_of_the_edge_slope():
    ramp = EDGE_SLOPE * (0.6 * torch.arange(40.0) + 0.8 * torch.arange(48.0)[:, None])
    np.testing.assert_allclose(compute_edge_mask(ramp.expand(1, 3, -1, -1))[..., 16:-16, 16:-16], 0.5, atol=1e-3)


def test_edge_mask_selects_a_step_and_ignores_fine_texture():
    images = 0.2 + 0.6 * (torch.arange(64) >= 32) + 0.05 * torch.sin(torch.arange(64) * torch.pi / 2)
    mask = compute_edge_mask(images.expand(1, 3, 32, -1))
    assert mask[..., 30:34].min() > 0.9
    assert mask[..., :20].max() < 0.01
