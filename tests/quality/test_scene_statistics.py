import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, optimize, special, stats

from fsr.errors import InputError
from fsr.quality.distributions import fit_generalized_gaussian, fit_weibull
from fsr.quality.il_niqe import build_derivative_taps, build_log_gabor_bank, compute_il_niqe_features
from fsr.quality.scene_statistics import compute_brisque_features, compute_niqe_features, filter_separable


def solve_shape(ratio):
    return optimize.brentq(
        lambda a: special.gamma(2 / a) ** 2 / special.gamma(1 / a) / special.gamma(3 / a) - ratio, 0.2, 10
    )


def fit_reference_asymmetric(values, count):
    left, right = np.mean(values[values < 0] ** 2), np.mean(values[values > 0] ** 2)
    skew = np.sqrt(left / right)
    ratio = np.abs(values).sum() ** 2 / count / np.square(values).sum()
    shape = solve_shape(ratio * (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2)
    unit = np.sqrt(special.gamma(1 / shape) / special.gamma(3 / shape))
    mean = (np.sqrt(right) - np.sqrt(left)) * unit * special.gamma(2 / shape) / special.gamma(1 / shape)
    return shape, mean, left, right, unit


def compute_reference_coefficients(luma):
    mean, square = (ndimage.gaussian_filter(part, 7 / 6, mode="nearest", radius=3) for part in (luma, luma**2))
    return (luma - mean) / (np.sqrt(np.abs(square - mean**2)) + 1)


def list_products(m):
    return [m[:, :-1] * m[:, 1:], m[:-1] * m[1:], m[:-1, :-1] * m[1:, 1:], m[:-1, 1:] * m[1:, :-1]]


@pytest.mark.parametrize("size", [(64, 50), (37, 41), (420, 400)])
def test_brisque_features_equal_a_direct_implementation(size, device):
    luma = 128 + 200 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=size), (1, 2))
    half = Image.fromarray(luma.astype(np.float32)).resize((size[1] // 2, size[0] // 2), Image.Resampling.BICUBIC)
    expected = []
    for m in map(compute_reference_coefficients, (luma, np.asarray(half, float))):
        expected += [solve_shape(np.abs(m).mean() ** 2 / np.mean(m**2)), np.mean(m**2)]
        expected += [value for product in list_products(m) for value in fit_reference_asymmetric(product, m.size)[:4]]
    images = torch.from_numpy(luma / 255).float().expand(1, 3, -1, -1).to(device)
    np.testing.assert_allclose(compute_brisque_features(images)[0].cpu(), expected, rtol=4e-3, atol=2e-4)


def test_niqe_block_equals_a_direct_implementation():
    luma = np.random.default_rng(0).uniform(0, 255, (60, 90))
    features, sharpness = compute_niqe_features(torch.from_numpy(luma / 255).expand(1, 3, -1, -1))
    block = compute_reference_coefficients(luma)[28:56, :28]
    shape, mean, left, right, unit = fit_reference_asymmetric(list_products(block)[1], block.size)
    assert (features.shape, sharpness.shape) == ((1, 6, 36), (1, 6))
    np.testing.assert_allclose(features[0, 3, 6:10], [shape, mean, unit * left**0.5, unit * right**0.5], atol=2e-3)


@given(shape=st.floats(0.6, 3), scale=st.floats(0.1, 20))
def test_generalized_gaussian_fit_recovers_its_parameters(shape, scale):
    distribution = stats.gennorm(shape, scale=scale)
    samples = torch.from_numpy(distribution.ppf((np.arange(20_000) + 0.5) / 20_000)).float()
    assert list(map(float, fit_generalized_gaussian(samples))) == pytest.approx([shape, distribution.var()], rel=0.02)


@given(shape=st.floats(0.7, 4), scale=st.floats(5, 200), seed=st.integers(0, 100))
def test_weibull_fit_equals_scipy(shape, scale, seed):
    samples = stats.gamma(shape, scale=scale).rvs(400, random_state=seed) + 0.1
    expected_shape, _, expected_scale = stats.weibull_min.fit(samples, floc=0)
    actual = list(map(float, fit_weibull(torch.from_numpy(samples).float())))
    assert actual == pytest.approx([expected_shape, expected_scale], rel=5e-3)


def test_log_gabor_derivative_equals_the_spatial_derivative():
    image = torch.rand(40, 48)
    responses = torch.fft.ifft2(torch.fft.fft2(image) * build_log_gabor_bank((40, 48), 1, image.device)).real
    window, derivative = build_derivative_taps(1)
    expected = ndimage.correlate(responses[0, 5].numpy(), np.outer(window, derivative), mode="wrap")
    np.testing.assert_allclose(responses[1, 5], expected, atol=1e-4)
    spatial = filter_separable(responses[None, 0], derivative.tolist(), window.tolist())[0]
    torch.testing.assert_close(responses[2, :, 5:-5, 5:-5], spatial[:, 5:-5, 5:-5], atol=1e-4, rtol=0)


def test_log_gabor_filter_peaks_at_its_wavelength():
    bank = build_log_gabor_bank((48, 48), 1, torch.device("cpu"))[0].abs()
    assert bank[0, 0, 20] == pytest.approx(1)  # 48 / 2.4 cycles along x.
    assert bank[:, 0, 0].max() == 0


@pytest.mark.parametrize(
    ("compute_features", "count"),
    [
        (compute_brisque_features, 36),
        (lambda images: compute_niqe_features(images)[0], 36),
        (lambda images: compute_il_niqe_features(images)[0], 468),
    ],
)
def test_features_are_finite_and_independent_of_the_batch(compute_features, count, device):
    images = torch.rand(4, 3, 56, 56, device=device)
    images[0], images[1], images[2, :, :40] = 0, 1, 0
    features = compute_features(images)
    assert features.shape[-1] == count
    assert features.isfinite().all()
    torch.testing.assert_close(features[3:], compute_features(images[3:]), rtol=5e-3, atol=2e-3)


@pytest.mark.parametrize("images", [torch.rand(1, 3, 4, 40), torch.rand(3, 40, 40), torch.zeros(1, 3, 40, 40).byte()])
def test_invalid_images_are_refused(images):
    for compute_features in (compute_brisque_features, compute_niqe_features, compute_il_niqe_features):
        with pytest.raises(InputError, match="Expected float RGB"):
            compute_features(images)
