import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter, uniform_filter
from scipy.special import logsumexp

from fsr.errors import InputError
from fsr.faces.alignment import get_reference_landmarks
from fsr.losses.base import LossBatch
from fsr.losses.fidelity import compute_grid_loss, compute_pattern_loss
from fsr.losses.identity import blur_gradient, compute_contrastive_loss, compute_unit_distance, sample_crop_jitter
from fsr.losses.objective import LossSettings, Objective
from fsr.recognition.registry import create_recognizer

WEIGHTS = {"pixel": 2.0, "ssim": 0.1, "embedding": 0.2, "feature": 0.3, "contrastive": 0.4, "grid": 0.5, "pattern": 0.6}


@pytest.fixture(scope="module")
def objective():
    settings = LossSettings(**{f"{name}_weight": weight for name, weight in WEIGHTS.items()}, identity_start=0.5)
    return Objective(settings, [create_recognizer("compact", get_reference_landmarks())])


def create_batch(hr, jitter=None):
    return LossBatch(hr, hr, torch.arange(len(hr))[:, None].expand(-1, 2), jitter)


@pytest.mark.parametrize(("name", "expected"), [("l1", 0.2), ("mse", 0.05), ("charbonnier", 0.2000033)])
def test_pixel_functions(name, expected):
    sr = torch.tensor([0.1, -0.3]).view(1, 1, 1, 2)
    terms = Objective(LossSettings(pixel_function=name), [])(sr, create_batch(torch.zeros_like(sr)))
    assert terms["total"].item() == pytest.approx(expected, abs=2e-7)


def test_rmse_is_the_mean_of_each_image_root_and_has_a_gradient_at_zero():
    sr = torch.tensor([[0.1, -0.7], [0, 0]]).view(2, 1, 1, 2).requires_grad_()
    loss = Objective(LossSettings(pixel_function="rmse"), [])(sr, create_batch(torch.zeros_like(sr)))["total"]
    loss.backward()
    assert loss.item() == pytest.approx((0.5 + 1e-3) / 2, abs=1e-6)
    assert not sr.grad[1].any()


@given(st.integers(1, 3), st.integers(8, 70), st.integers(8, 70))
def test_grid_loss_equals_a_loop_over_windows(batch_size, height, width):
    sr, hr = torch.rand(2, batch_size, 3, height, width)
    error = np.pad((sr - hr).mean(0).numpy(), [(0, 0), (0, 32), (0, 32)])
    variances = [
        channel[top : top + 32, left : left + 32].reshape(4, 8, 4, 8).mean((0, 2)).var()
        for channel in error
        for top in range(0, height, 32)
        for left in range(0, width, 32)
    ]
    assert compute_grid_loss(sr, hr).item() == pytest.approx(np.sqrt(np.mean(variances)), abs=1e-5)


def test_grid_loss_counts_only_a_pattern_that_the_faces_share():
    hr, stripes = torch.rand(2, 3, 64, 64), torch.tensor([0.1, 0.1, -0.1, -0.1]).repeat(16)
    inverted_on_the_right = stripes * torch.tensor([1, -1]).repeat_interleave(32)
    assert compute_grid_loss(hr + inverted_on_the_right, hr).item() == pytest.approx(0.1, abs=1e-5)
    assert compute_grid_loss(hr + torch.stack([stripes, -stripes])[:, None, None], hr) < 2e-4
    assert compute_grid_loss(hr + 0.1, hr) < 2e-4


@given(st.integers(1, 3), st.integers(8, 40), st.integers(8, 40))
def test_pattern_loss_equals_a_scipy_high_pass_filter(batch_size, height, width):
    sr, hr = torch.rand(2, batch_size, 3, height, width)
    error = (sr - hr).mean(0).numpy()
    sums, counts = (uniform_filter(array, (1, 7, 7), mode="constant") for array in (error, np.ones_like(error)))
    expected = np.sqrt(np.square(error - sums / counts).mean())
    assert compute_pattern_loss(sr, hr).item() == pytest.approx(expected, abs=1e-5)


@given(st.floats(0.1, 4), st.integers(1, 40), st.integers(1, 40))
def test_blurred_gradient_equals_a_scipy_gaussian_filter(sigma, height, width):
    images, gradient = torch.rand(2, 2, 3, height, width)
    output = blur_gradient(images.requires_grad_(), sigma)
    output.backward(gradient)
    sums, weights = (
        gaussian_filter(array, sigma, mode="constant", truncate=8, axes=(2, 3))
        for array in (gradient.numpy(), np.ones(gradient.shape))
    )
    assert torch.equal(output, images)
    np.testing.assert_allclose(images.grad, sums / weights, atol=1e-5)


def test_gradient_sigma_blurs_the_identity_gradient_alone(objective, orl_faces):
    batch, sr = create_batch(orl_faces[:2]), orl_faces[2:4].clone().requires_grad_()
    roughness = {}
    for sigma in (0, 2):
        settings = LossSettings(embedding_weight=1, gradient_sigma=sigma)
        terms = Objective(settings, objective.identity_loss.recognizers)(sr, batch)
        for name in ("pixel", "embedding"):
            roughness[name, sigma] = torch.autograd.grad(terms[name], sr)[0].diff().norm()
    assert roughness["pixel", 2] == roughness["pixel", 0]
    assert 0 < roughness["embedding", 2] < roughness["embedding", 0] / 4


def test_embedding_distance_is_two_minus_twice_the_cosine():
    first, second = torch.randn(2, 5, 16)
    torch.testing.assert_close(
        compute_unit_distance(first, second), 2 - 2 * torch.cosine_similarity(first, second).mean()
    )


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=3, max_size=8))
def test_contrastive_loss_equals_a_loop_without_same_subject_negatives(subjects):
    outputs, targets = torch.randn(3, 8), torch.randn(len(subjects), 8)
    logits = torch.cosine_similarity(outputs[:, None], targets, dim=2).numpy() / 0.1
    losses = []
    for index, row in enumerate(logits):
        columns = [
            other for other, pair in enumerate(subjects) if other == index or not set(pair) & set(subjects[index])
        ]
        losses.append(logsumexp(row[columns]) - row[index])
    actual = compute_contrastive_loss(outputs, targets, torch.tensor(subjects), 0.1)
    assert actual.item() == pytest.approx(np.mean(losses), abs=1e-4)


def test_total_is_the_weighted_sum_and_identity_starts_late(objective, orl_faces):
    batch = create_batch(orl_faces[:20:10])
    terms = objective(batch.hr.flip(0), batch)
    assert terms["total"].item() == pytest.approx(sum(weight * terms[name].item() for name, weight in WEIGHTS.items()))
    assert list(objective(batch.hr, batch, use_identity=False)) == ["pixel", "ssim", "total"]
    assert [objective.uses_identity(progress) for progress in (0.49, 0.5)] == [False, True]


def test_both_faces_get_the_same_jittered_crop(objective, orl_faces):
    batch = create_batch(orl_faces[:4], sample_crop_jitter(4, torch.Generator()))
    assert objective(batch.hr, batch)["embedding"] < 1e-8
    recognizer = objective.identity_loss.recognizers[0]
    jittered = recognizer.extract_face_features(batch.hr, batch.crop_jitter)[-1]
    assert 0.7 < torch.cosine_similarity(jittered, recognizer(batch.hr)).min() < 0.999


@pytest.mark.parametrize("level", [0.0, 1.0])
def test_flat_images_give_finite_gradients_under_bfloat16(objective, level):
    sr = torch.full((1, 3, 128, 128), level, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        total = objective(sr, create_batch(torch.zeros_like(sr)))["total"]
    assert torch.autograd.grad(total, sr)[0].isfinite().all()


def test_recognizer_without_a_gradient_is_refused():
    with pytest.raises(InputError, match="lbp recognizer has no gradient"):
        Objective(LossSettings(embedding_weight=1), [create_recognizer("lbp", get_reference_landmarks())])
