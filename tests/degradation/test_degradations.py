import kornia
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from fsr.degradation.augmentation import Augmentation
from fsr.degradation.blur import build_blur_kernels, convolve_images
from fsr.degradation.jpeg import JpegCompression
from fsr.degradation.registry import DEGRADATIONS
from fsr.degradation.sensor import Sensor
from fsr.io.images import convert_to_pillow, convert_to_tensor
from fsr.metrics.fidelity import compute_psnr
from fsr.ops.color import convert_to_uint8
from fsr.ops.resize import resize_bicubic

RANDOM_DEGRADATIONS = ("blur", "realistic", "blind")


def create_degradation(name, scale=8, image_size=(128, 128), **settings):
    return DEGRADATIONS.create_instance({"name": name, **settings}, scale=scale, image_size=image_size)


def build_kernel(sigma=(0.0, 0.0), motion_length=0.0, angle=0.0, shift=(0.0, 0.0), radius=15):
    values = (torch.tensor([value]) for value in (sigma, motion_length, angle, shift))
    return build_blur_kernels(*values, radius)


def compute_moments(kernel):
    points = np.argwhere(np.ones(kernel.shape[2:]))[:, ::-1] - kernel.shape[2] // 2
    weights = kernel.flatten().numpy()
    return np.average(points, 0, weights), np.cov(points.T, aweights=weights, ddof=0)


def test_bicubic_is_within_one_level_of_pillow(orl_faces):
    expected = convert_to_pillow(convert_to_uint8(orl_faces[0])).resize((16, 16), Image.BICUBIC)
    difference = create_degradation("bicubic")(orl_faces[:1], {})[0] * 255 - convert_to_tensor(expected)
    assert difference[:, 2:-2, 3:-3].abs().max() <= 1.001  # Pillow also clips between its two passes.


@given(st.integers(1, 6), st.integers(5, 20), st.integers(5, 20))
def test_convolution_equals_scipy(radius, height, width):
    images, kernels = torch.rand(2, 1, height, width), torch.rand(2, 1, 2 * radius + 1, 2 * radius + 1)
    expected = [ndimage.convolve(image, kernel, mode="nearest") for image, kernel in zip(images, kernels, strict=True)]
    np.testing.assert_allclose(convolve_images(images, kernels), np.stack(expected), atol=1e-4)


@given(st.floats(2, 3.5), st.floats(1.5, 2), st.floats(0, 3.14))
def test_gaussian_kernel_has_the_rotated_covariance(major, minor, angle):
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    mean, covariance = compute_moments(build_kernel((major, minor), angle=angle, shift=(1.0, 0.0)))
    np.testing.assert_allclose(mean, rotation[:, 0], atol=0.05)
    np.testing.assert_allclose(covariance, rotation @ np.diag([major**2, minor**2]) @ rotation.T, atol=0.3)


@pytest.mark.parametrize("degrees", [0.0, 90.0])
def test_motion_kernel_equals_kornia(degrees):
    expected = kornia.filters.get_motion_kernel2d(9, degrees, mode="bilinear")
    actual = build_kernel(motion_length=9.0, angle=float(np.radians(degrees)), radius=4)
    torch.testing.assert_close(actual[0], expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("quality", [20.0, 50.0, 90.0])
@pytest.mark.parametrize("size", [(32, 32), (14, 12)])
def test_simulated_jpeg_is_close_to_libjpeg_and_to_kornia(orl_faces, quality, size):
    images = (
        resize_bicubic(orl_faces[::10], size).clamp(0, 1) * torch.tensor([255, 200, 160])[:, None, None]
    ).round() / 255
    qualities = torch.full((4,), quality)
    simulated, real = JpegCompression()(images, qualities), JpegCompression().eval()(images, qualities)
    assert (compute_psnr(simulated, images) - compute_psnr(real, images)).mean().abs() < 0.4
    assert compute_psnr(simulated, real).mean() > compute_psnr(real, images).mean() + 3
    assert compute_psnr(simulated, kornia.enhance.jpeg_codec_differentiable(images, qualities)).mean() > 32


@pytest.mark.parametrize(("is_poisson", "expected_levels"), [(False, 8), (True, 8 * 0.5**0.5)])
def test_noise_has_the_drawn_deviation(is_poisson, expected_levels):
    sensor = Sensor(size=(64, 64), probability=0, max_noise=0, min_jpeg_quality=90)
    parameters = sensor.sample_parameters(1, torch.Generator())
    parameters |= {"noise_sigma": torch.tensor([8 / 255]), "is_poisson_noise": torch.tensor([is_poisson])}
    assert 255 * sensor(torch.full((1, 3, 64, 64), 0.25), parameters).std() == pytest.approx(expected_levels, rel=0.05)


@pytest.mark.parametrize("scale", [4, 8])
def test_clean_blind_crop_is_bicubic_downsampling_then_upsampling(orl_faces, scale):
    settings = {"min_scale": scale, "max_scale": scale, "crop_probability": 1, "clean_probability": 1}
    actual = create_degradation("blind", **settings).degrade_fixed(orl_faces[:4], range(4), 0)
    expected = torch.nn.functional.interpolate(
        create_degradation("bicubic", scale)(orl_faces[:4], {}), 128, mode="bicubic"
    )
    assert compute_psnr(actual, expected).min() > 44


@pytest.mark.parametrize(("scale", "image_size"), [(4, (128, 128)), (8, (128, 128)), (4, (128, 64))])
def test_blind_crop_has_the_jpeg_blocks_of_the_saved_crop(scale, image_size):
    degradation = create_degradation("blind", image_size=image_size, crop_probability=1, clean_probability=1).eval()
    parameters = degradation.sample_parameters(64, torch.Generator().manual_seed(0))
    index = parameters["scale"].tolist().index(scale)
    parameters = {name: values[index, None] for name, values in parameters.items()}
    parameters |= {"is_compressed": torch.tensor([True]), "jpeg_quality": torch.tensor([60.0])}
    hr = resize_bicubic(torch.rand(1, 3, 8, 8, generator=torch.Generator().manual_seed(0)), image_size).clamp(0, 1)
    lr = JpegCompression().eval()(create_degradation("bicubic", scale, image_size)(hr, {}), parameters["jpeg_quality"])
    expected = torch.nn.functional.interpolate(lr, image_size, mode="bicubic")
    assert compute_psnr(degradation(hr, parameters), expected) > 42


@pytest.mark.parametrize(("scale", "length"), [(1.4, 128), (5, 128), (10, 128), (2, 32)])
def test_blind_sensor_holds_the_shifted_face(scale, length):
    settings = {"min_scale": scale, "max_scale": scale, "crop_probability": 0, "clean_probability": 1}
    degradation = create_degradation("blind", image_size=(length, length), **settings)
    parameters = degradation.sample_parameters(32, torch.Generator().manual_seed(0))
    parameters["grid_angle"].zero_()
    hr = torch.linspace(0, 1, length).expand(32, 3, length, length)
    assert (degradation(hr, parameters) - hr).abs().max() < 0.05


@pytest.mark.parametrize("name", RANDOM_DEGRADATIONS)
def test_each_image_has_its_own_parameters_and_edges_do_not_darken(name, device):
    degradation = create_degradation(name, 4, (48, 32)).to(device)
    parameters = degradation.sample_fixed_parameters(range(8), 0, device)
    lr = degradation(torch.rand(1, 3, 48, 32, device=device).expand(8, -1, -1, -1), parameters)
    assert len(lr.flatten(1).unique(dim=0)) == 8
    assert lr.shape[2:] == degradation.input_size
    assert degradation(torch.ones(8, 3, 48, 32, device=device), parameters)[:, :, 0].mean() > 0.97


@pytest.mark.parametrize("name", RANDOM_DEGRADATIONS)
def test_fixed_inputs_depend_on_the_seed_and_not_on_the_batch(orl_faces, name):
    degradation, faces = create_degradation(name), orl_faces[:4]
    together = degradation.degrade_fixed(faces, "abcd", 0)
    assert compute_psnr(degradation.degrade_fixed(faces[2:], "cd", 0), together[2:]).min() > 55
    assert not torch.equal(degradation.degrade_fixed(faces, "abcd", 1), together)


def test_disabled_augmentation_is_the_centred_crop():
    settings = {"mirror_probability": 0, "blend_probability": 0, "geometry_strength": 0, "color_strength": 0}
    augmentation, canvases = Augmentation(image_size=(16, 24), **settings), torch.rand(3, 3, 20, 28)
    actual = augmentation(canvases, augmentation.sample_parameters(3, torch.Generator()))
    torch.testing.assert_close(actual, canvases[:, :, 2:-2, 2:-2], atol=1e-5, rtol=0)


def test_blended_subjects_are_those_whose_pixels_are_mixed():
    augmentation = Augmentation(image_size=(16, 16), blend_probability=0.5, color_strength=0)
    parameters, subject_indices = augmentation.sample_parameters(8, torch.Generator()), torch.arange(8)
    mixed = augmentation.mix_faces(torch.eye(8).view(8, 8, 1, 1), parameters).view(8, 8)
    expected = [set(row.nonzero().flatten().tolist()) for row in mixed]
    assert [set(pair) for pair in augmentation.get_blended_subjects(subject_indices, parameters).tolist()] == expected
