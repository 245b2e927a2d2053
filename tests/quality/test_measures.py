import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from scipy.spatial.transform import Rotation

from fsr.degradation.distortions import distort_faces
from fsr.errors import InputError
from fsr.faces.alignment import ARCFACE_LANDMARKS, get_reference_landmarks
from fsr.ops.resize import resize_bicubic
from fsr.quality import plain_measures
from fsr.quality.assessor import MEASURE_SIGNS, QualityAssessor
from fsr.quality.discard import compute_discard_curve, compute_spearman, select_best_samples
from fsr.quality.reference_statistics import ReferenceStatistics, compute_block_distances, fit_gaussian
from fsr.quality.score import QualityModel


def distort_at_level(faces, name, level):
    return distort_faces(faces, name, torch.full((len(faces),), level), torch.Generator().manual_seed(0))


def test_sharpness_equals_scipy_laplacian():
    luma = 255 * torch.rand(1, 1, 20, 30)
    expected = np.sqrt(np.mean(ndimage.laplace(luma[0, 0].numpy())[1:-1, 1:-1] ** 2))
    assert plain_measures.compute_sharpness(luma).item() == pytest.approx(expected, rel=1e-5)


@given(sigma=st.floats(1, 30))
def test_noise_estimate_recovers_sigma_over_a_ramp(sigma):
    luma = torch.arange(128.0) + sigma * torch.randn(1, 1, 128, 128, generator=torch.Generator().manual_seed(0))
    assert plain_measures.estimate_noise(luma).item() == pytest.approx(sigma, rel=0.03)


@pytest.mark.parametrize("offset", [0, 3])
def test_blocking_finds_the_grid_at_any_offset(orl_faces, offset):
    clean, compressed = (
        plain_measures.compute_blocking(255 * faces[:, :1, 20 + offset : 100, 30 + offset : 100])
        for faces in (orl_faces[:4], distort_at_level(orl_faces[:4], "jpeg", 4))
    )
    assert clean.max() < 0.5 < 1 < compressed.min()


def test_exposure_is_the_share_of_unclipped_pixels():
    assert plain_measures.compute_exposure(torch.tensor([[[[0.0, 25, 26, 246, 247]]]])).item() == pytest.approx(0.4)


@given(yaw=st.floats(-60, 60), pitch=st.floats(-30, 30), roll=st.floats(-45, 45), scale=st.floats(0.1, 10))
def test_pose_inverts_a_known_rotation(yaw, pitch, roll, scale):
    rotation = Rotation.from_euler("xyz", [-pitch, -yaw, roll], degrees=True)
    angles = plain_measures.estimate_pose(scale * rotation.apply(plain_measures.LANDMARK_MODEL)[None, :, :2] + 50)
    assert [angles[name][0] for name in ("yaw", "pitch", "roll")] == pytest.approx([yaw, pitch, roll], abs=1e-6)
    assert np.cos(np.radians(angles["pose"][0])) == pytest.approx(np.cos(np.radians([yaw, pitch])).prod())


def test_positive_yaw_and_pitch_move_the_nose_right_and_up():
    landmarks = plain_measures.LANDMARK_MODEL[None, :, :2].copy()
    landmarks[0, 2] += (5, -5)
    angles = plain_measures.estimate_pose(landmarks)
    assert min(angles["yaw"][0], angles["pitch"][0]) > 10


def test_block_distances_equal_the_pseudoinverse_formula():
    rng = np.random.default_rng(0)
    mixing = np.eye(30) + 0.1 * rng.normal(size=(30, 30))
    reference, blocks = rng.normal(size=(500, 30)) @ mixing, rng.normal(1, 2, (16, 30)) @ mixing
    inverse, differences = np.linalg.pinv((np.cov(reference.T) + np.cov(blocks.T)) / 2), blocks - reference.mean(0)
    mean, whitening = fit_gaussian(torch.from_numpy(reference), 1)
    whitened = (torch.from_numpy(blocks)[None] - mean) @ whitening.double()
    expected = np.sqrt((differences @ inverse * differences).sum(1))
    np.testing.assert_allclose(compute_block_distances(whitened, whitened)[0], expected, rtol=1e-3)


def test_refitted_statistics_prefer_their_own_kind_of_face(orl_faces, tmp_path):
    crops = orl_faces[::2, :, 2:114, 8:120]
    blurred = distort_at_level(crops, "gaussian_blur", 2)
    ReferenceStatistics.fit_crops([blurred[:16]]).save_file(tmp_path / "statistics.safetensors")
    statistics = ReferenceStatistics.load_file(tmp_path / "statistics.safetensors")
    for name, distances in statistics.compute_distances(torch.cat([blurred[16:], crops[16:]])).items():
        assert distances[:4].mean() < distances[4:].mean(), name


@pytest.mark.parametrize(
    ("distortion", "measures"),
    [
        ("gaussian_blur", ["quality_score", "sharpness", "niqe"]),
        ("poisson_noise", ["quality_score", "noise", "brisque", "niqe", "il_niqe"]),
        ("jpeg", ["quality_score", "jpeg_blocking", "niqe", "il_niqe"]),
        ("low_contrast", ["contrast"]),
        ("high_luminance", ["exposure"]),
    ],
)
def test_severe_distortion_worsens_its_measures(orl_faces, distortion, measures, device):
    crops = orl_faces[::20, :, 2:114, 8:120].to(device)
    crops = torch.cat([crops, distort_at_level(crops, distortion, 5)])
    values = QualityAssessor(device).assess_faces(crops, list(crops), np.stack([ARCFACE_LANDMARKS] * 4))
    for name in measures:
        assert (MEASURE_SIGNS[name] * (values[name][:2] - values[name][2:]) > 0).all(), name


def test_quality_score_falls_with_resolution(orl_faces, device):
    model, faces = QualityModel(get_reference_landmarks()).to(device), orl_faces[::5].to(device)
    scores = torch.stack([model(resize_bicubic(resize_bicubic(faces, (n, n)), (128, 128))) for n in (128, 22, 12)])
    assert (scores.diff(dim=0) < 0).all()
    assert 0 < scores.min() < 30 < 50 < scores.max() < 100


def test_quality_score_is_independent_of_framing_batch_and_mode(orl_faces):
    expected = QualityModel(get_reference_landmarks())(orl_faces[:4])
    shifted = QualityModel(get_reference_landmarks() - (5, 1)).train()(orl_faces[:1, :, 1:, 5:])
    torch.testing.assert_close(shifted, expected[:1], atol=0.01, rtol=0)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 8)), min_size=1, max_size=60), st.floats(0, 0.9))
def test_discard_curve_equals_a_direct_count(pairs, starting_fnmr):
    scores, qualities = np.array(pairs).T
    curve = compute_discard_curve(scores, qualities, starting_fnmr)
    is_error = scores < sorted(scores)[int(starting_fnmr * len(scores) + 1e-9)]
    np.testing.assert_allclose(curve.discard_fractions, [np.mean(qualities < q) for q in np.unique(qualities)])
    np.testing.assert_allclose(curve.fnmr, [is_error[qualities >= q].mean() for q in np.unique(qualities)])
    assert curve.compute_area() == pytest.approx(0.2 * curve.get_fnmr(np.arange(5e-5, 0.2, 1e-4)).mean(), abs=2e-4)


def test_perfect_and_constant_qualities_bound_the_area():
    scores = np.arange(1000.0)
    perfect, constant = compute_discard_curve(scores, scores), compute_discard_curve(scores, np.ones(1000))
    assert (perfect.get_fnmr(), constant.get_fnmr()) == (0, 0.05)
    assert (perfect.compute_area(), constant.compute_area()) == pytest.approx((0.0013, 0.01), abs=1e-4)
    with pytest.raises(InputError, match="without NaN"):
        compute_discard_curve([1, 2], [1, np.nan])


def test_best_samples_are_selected_within_each_subject():
    qualities, subjects = np.array([1, 9, 2, 3, 4, 5, 0.0]), np.array([0, 2, 0, 0, 0, 0, 1])
    assert np.flatnonzero(select_best_samples(qualities, subjects, 0.4)).tolist() == [1, 4, 5, 6]


def test_spearman_equals_scipy_and_is_undefined_for_a_constant():
    first, second = np.random.default_rng(0).integers(0, 5, (2, 50))
    assert compute_spearman(first, second) == pytest.approx(stats.spearmanr(first, second).statistic)
    assert compute_spearman(first, np.ones(50)) is None
