import copy
from typing import get_args

import numpy as np
import pytest
import torch
from scipy import linalg
from skimage.exposure import equalize_hist
from skimage.filters import gabor
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from fsr.devices import CPU
from fsr.errors import InputError
from fsr.faces.alignment import get_reference_landmarks
from fsr.recognition.elastic_graph import REST_INDEX
from fsr.recognition.gabor_kfa import solve_kernel_fisher
from fsr.recognition.grey_levels import GreyNormalization, normalize_grey_levels
from fsr.recognition.registry import create_recognizer

NAMES = ("lbp", "gabor_kfa", "elastic_graph_matching")


def create_classical(name, **settings):
    return create_recognizer({"name": name, **settings}, get_reference_landmarks())


@pytest.fixture(scope="module")
def training_batches(orl_dataset):
    indices = list(range(100, 398, 2))
    return [(orl_dataset.all_faces.read_faces(indices, CPU), orl_dataset.all_faces.subject_indices[indices])]


@pytest.fixture(scope="module")
def graph_matcher(training_batches):
    recognizer = create_classical("elastic_graph_matching")
    recognizer.fit(training_batches)
    return recognizer


@pytest.mark.parametrize("name", NAMES)
def test_unseen_subjects_are_identified(name, training_batches, orl_faces, device):
    recognizer = create_classical(name).to(device)
    recognizer.fit([(faces.to(device), subjects.to(device)) for faces, subjects in training_batches])
    embeddings = recognizer(orl_faces.to(device))
    scores = recognizer.compute_scores(embeddings, embeddings[::10]).cpu()
    assert (scores.argmax(1) == torch.arange(40) // 10).float().mean() >= 0.9
    assert scores[::10].diagonal().tolist() == pytest.approx([1] * 4, abs=2e-3)
    assert recognizer(torch.zeros(1, 3, 128, 128, device=device)).isfinite().all()


def test_jets_equal_scikit_image(graph_matcher, orl_faces):
    crops = graph_matcher.crop_faces(orl_faces[:1])
    frequency, angle = np.pi / 2 / np.sqrt(2), 3 * np.pi / 8  # The second scale and the fourth orientation.
    sigma = 1.5 * np.pi / frequency
    parts = gabor(
        crops[0, 0].numpy(), frequency / 2 / np.pi, angle, sigma_x=sigma, sigma_y=sigma, n_stds=5, mode="nearest"
    )
    expected = np.hypot(*parts)[graph_matcher.grid_rows][:, graph_matcher.grid_columns]
    np.testing.assert_allclose(graph_matcher.compute_jets(crops)[0, :, :, 8 + 3], expected, atol=2e-5)


def test_linear_kernel_gives_linear_discriminants():
    labels = torch.arange(60) % 3
    samples = torch.randn(60, 6, dtype=torch.float64) + torch.randn(3, 6)[labels]
    kernel = samples @ samples.T
    actual = (kernel - kernel.mean(0)) @ solve_kernel_fisher(kernel, labels, 10, 1e-9)
    expected = LinearDiscriminantAnalysis().fit_transform(samples, labels)
    assert actual.shape == (60, 2)
    assert linalg.subspace_angles(actual.numpy(), expected).max() < 1e-5


def test_kernel_fisher_analysis_needs_mated_training_faces(orl_faces):
    recognizer = create_classical("gabor_kfa")
    with pytest.raises(InputError, match="must be fitted"):
        recognizer(orl_faces[:1])
    with pytest.raises(InputError, match="2 or more images each; got 0"):
        recognizer.fit([(orl_faces[:4], torch.arange(4))])


def test_graph_score_equals_a_direct_search(graph_matcher, orl_faces):
    embeddings = graph_matcher(orl_faces[[0, 15]])
    probe, gallery = embeddings.view(2, 56, 9, 40)
    total = weight_sum = 0
    for candidates, jet in zip(probe, gallery[:, REST_INDEX], strict=True):
        costs = [0.15 * (row**2 + column**2) for row in (-1, 0, 1) for column in (-1, 0, 1)]
        weight = candidates[0].norm() * jet.norm()
        total += weight * (torch.cosine_similarity(candidates, jet[None]) - torch.tensor(costs)).max()
        weight_sum += weight
    assert graph_matcher.compute_scores(embeddings, embeddings)[0, 1] == pytest.approx(
        float(total / weight_sum), abs=1e-5
    )


def test_elastic_nodes_follow_a_shift(graph_matcher, orl_faces):
    recognizer = copy.deepcopy(graph_matcher)
    recognizer.deformation_costs.zero_()
    assert recognizer.compute_scores(recognizer(orl_faces[:1].roll(4, 3)), recognizer(orl_faces[:1])) > 0.97


def test_occluded_nodes_weigh_less(graph_matcher, orl_faces):
    faces, masks = orl_faces[::10], torch.zeros(4, 1, 128, 128)
    masks[:, :, 80:] = 1
    occluded = torch.where(masks > 0, torch.rand(4, 1, 128, 128), faces)
    unweighted = copy.deepcopy(graph_matcher)
    unweighted.occluded_weight = 1
    baseline = unweighted.compute_scores(unweighted(occluded), unweighted(faces)).diagonal()
    for embeddings in (graph_matcher(occluded), graph_matcher.embed_masked_faces(occluded, masks)):
        row_weights = embeddings.view(4, 8, -1).norm(dim=2).mean(0)
        assert row_weights[6] < 0.3 * row_weights[2]
        assert (graph_matcher.compute_scores(embeddings, graph_matcher(faces)).diagonal() > baseline + 0.1).all()


def test_equalization_equals_scikit_image():
    levels = torch.randint(40, 200, (30, 20), dtype=torch.uint8)
    actual = normalize_grey_levels((levels / 255).expand(1, 3, -1, -1), "equalize")[0, 0]
    np.testing.assert_allclose(actual, equalize_hist(levels.numpy()), atol=1e-6)


@pytest.mark.parametrize("method", get_args(GreyNormalization)[1:])
def test_normalization_removes_a_gain(method, orl_faces, device):
    faces = orl_faces[:2, :, 30:100, 35:95].to(device)
    normalized = normalize_grey_levels(torch.cat([faces, 0.5 * faces, 0 * faces]), method)
    assert (normalized[:2] - normalized[2:4]).abs().mean() < 0.02
    assert 0 <= normalized.min() <= normalized.max() <= 1


@pytest.mark.parametrize("name", NAMES)
def test_unknown_normalization_is_named(name):
    with pytest.raises(InputError, match="grey_normalization=gamma"):
        create_classical(name, grey_normalization="gamma")
