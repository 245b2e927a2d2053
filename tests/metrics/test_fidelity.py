import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from fsr.errors import InputError
from fsr.metrics import compute_fidelity_metrics, compute_psnr, compute_ssim, convert_to_scored_luma


def compute_reference_ssim(first, second):
    return structural_similarity(
        first, second, data_range=1, gaussian_weights=True, use_sample_covariance=False, channel_axis=0
    )


@given(st.integers(11, 40), st.integers(11, 40), st.sampled_from([1, 3]), st.floats(0.01, 1), st.floats(0, 1))
def test_psnr_and_ssim_equal_scikit_image(height, width, channel_count, noise, contrast):
    generator = torch.Generator().manual_seed(height * width)
    hr = 0.9 - 0.9 * contrast * torch.rand(2, channel_count, height, width, generator=generator)
    sr = (hr + noise * torch.randn(hr.shape, generator=generator)).clamp(0, 1)
    pairs = list(zip(hr.double().numpy(), sr.double().numpy(), strict=True))
    expected_psnr = [peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs]
    assert compute_psnr(sr, hr).tolist() == pytest.approx(expected_psnr, abs=1e-4)
    assert compute_ssim(sr, hr).tolist() == pytest.approx([compute_reference_ssim(*pair) for pair in pairs], abs=1e-5)


def test_ssim_is_the_same_with_gradients():
    sr, hr = torch.rand(2, 5, 3, 20, 17)
    torch.testing.assert_close(compute_ssim(sr.clone().requires_grad_(), hr), compute_ssim(sr, hr))


def test_luma_has_studio_range_and_grey_data_keeps_its_values():
    images = torch.tensor([0.0, 1.0]).view(2, 1, 1, 1).expand(2, 3, 1, 1)
    assert (255 * convert_to_scored_luma(images)).flatten().tolist() == pytest.approx([16, 235])
    assert (255 * convert_to_scored_luma(images, is_grey=True)).flatten().tolist() == pytest.approx([0, 255])


def test_luma_metrics_with_a_cropped_border_equal_scikit_image(device):
    sr, hr = torch.randint(256, (2, 1, 3, 30, 24), dtype=torch.uint8)
    lumas = [
        rgb2ycbcr(image[0, :, 4:-4, 4:-4].permute(1, 2, 0).numpy())[None, ..., 0].round() / 255 for image in (sr, hr)
    ]
    metrics = compute_fidelity_metrics(sr.to(device) / 255, hr.to(device) / 255, crop_border=4)
    assert metrics["psnr_y"].item() == pytest.approx(peak_signal_noise_ratio(*lumas, data_range=1), abs=1e-3)
    assert metrics["ssim_y"].item() == pytest.approx(compute_reference_ssim(*lumas), abs=1e-4)
    assert metrics["psnr_rgb"] < metrics["psnr_y"]


def test_psnr_is_per_image_and_not_pooled():
    hr = torch.zeros(2, 3, 4, 4)
    assert compute_psnr(hr + torch.tensor([0.1, 0.001]).view(2, 1, 1, 1), hr).tolist() == pytest.approx([20, 60])


def test_autocast_has_no_effect(device):
    sr, hr = torch.rand(2, 2, 3, 32, 32, device=device)
    expected = compute_fidelity_metrics(sr, hr)
    with torch.autocast(device.type, torch.bfloat16):
        torch.testing.assert_close(compute_fidelity_metrics(sr, hr), expected, rtol=0, atol=0)


@pytest.mark.parametrize("shapes", [((1, 3, 16, 16), (1, 3, 16, 17)), ((3, 16, 16),) * 2, ((1, 3, 10, 16),) * 2])
def test_unsuitable_shapes_are_refused(shapes):
    with pytest.raises(InputError, match="at least 11"):
        compute_ssim(*map(torch.zeros, shapes))
