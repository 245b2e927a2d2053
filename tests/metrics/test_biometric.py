import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import det_curve, roc_auc_score, roc_curve, top_k_accuracy_score

from fsr import metrics
from fsr.errors import InputError

# Few distinct values give many ties.
SCORE_LISTS = st.lists(st.integers(-4, 4).map(lambda value: value / 4) | st.floats(-1, 1), min_size=1, max_size=150)


def join_scores(genuine, impostor):
    return np.repeat([1, 0], [len(genuine), len(impostor)]), np.concatenate([genuine, impostor])


def create_embeddings(subject_count=40, probe_count=130, seed=0):
    """Integer entries give exact scores, with ties."""
    rng = np.random.default_rng(seed)
    gallery, labels = rng.integers(-2, 3, (subject_count, 12)), rng.integers(subject_count, size=probe_count)
    probes = gallery[labels] + rng.integers(-3, 4, (probe_count, 12))
    return torch.tensor(probes).float(), torch.tensor(gallery).float(), labels


@given(SCORE_LISTS, SCORE_LISTS)
def test_curves_equal_scikit_learn(genuine, impostor):
    fpr, tpr, thresholds = roc_curve(*join_scores(genuine, impostor), drop_intermediate=False)
    curve = metrics.compute_error_curve(genuine, impostor, thresholds[::-1])
    np.testing.assert_allclose([curve.fmr[::-1], 1 - curve.fnmr[::-1]], [fpr, tpr], atol=1e-12)
    fpr, fnr, thresholds = det_curve(*join_scores(genuine, impostor))
    curve = metrics.compute_error_curve(genuine, impostor, thresholds)
    np.testing.assert_allclose([curve.fmr, curve.fnmr], [fpr, fnr], atol=1e-12)


@given(SCORE_LISTS, SCORE_LISTS, st.sampled_from([1, 100]))
def test_verification_metrics_equal_those_of_the_full_curve(genuine, impostor, repeat_count):
    impostor = impostor * repeat_count
    fpr, tpr, _ = roc_curve(*join_scores(genuine, impostor), drop_intermediate=False)
    result = metrics.compute_verification_metrics(genuine, impostor)
    assert result["auc"] == pytest.approx(roc_auc_score(*join_scores(genuine, impostor)))
    assert result["eer"] == pytest.approx(100 * np.interp(0, fpr + tpr - 1, fpr), abs=1e-9)
    for name in ("1e-2", "1e-3", "1e-4"):
        expected = pytest.approx(100 * tpr[fpr <= float(name)].max()) if len(impostor) * float(name) >= 1 else None
        assert result[f"tar_at_far_{name}"] == expected


@given(SCORE_LISTS, st.sampled_from([0.01, 0.1, 0.5]))
def test_match_threshold_is_the_lowest_that_keeps_the_rate(impostor, far):
    threshold = metrics.compute_match_threshold(impostor, far)
    if len(impostor) * far < 1:
        assert threshold is None
    else:
        assert np.mean(np.array(impostor) >= threshold) <= far < np.mean(impostor >= np.nextafter(threshold, -np.inf))


@pytest.mark.parametrize("genuine", [[], [0.5, np.nan], [np.inf]])
def test_invalid_scores_are_refused(genuine):
    with pytest.raises(InputError, match="genuine must hold"):
        metrics.compute_verification_metrics(genuine, [0.1])


def test_toy_embeddings_have_the_known_rank1_and_eer():
    probes = torch.tensor([[0.9, 0.1], [0.8, 0.2], [0.3, 0.7], [0.6, 0.4]])
    comparison = metrics.GalleryMatcher(torch.eye(2)).compare_probes(probes, [0, 0, 1, 1])
    result = comparison.compute_metrics()
    assert (result["rank1"], result["rank5"], result["eer"], result["auc"]) == (75, 100, 25, 15 / 16)
    assert metrics.compute_cmc_curve(comparison.ranks, 2).tolist() == [0.75, 1]


@given(st.integers(0, 1000), st.sampled_from([1, 300, 2**24]))
def test_blocks_give_the_metrics_of_the_whole_matrix(seed, block_score_count):
    probes, gallery, labels = create_embeddings(seed=seed)
    scores, is_mated = (probes @ gallery.T).numpy(), labels[:, None] == np.arange(len(gallery))
    genuine, impostor = scores[is_mated], scores[~is_mated]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fsr.metrics.comparison.BLOCK_SCORE_COUNT", block_score_count)
        matcher = metrics.GalleryMatcher(gallery)
        threshold = matcher.compute_threshold(probes, labels, 1e-3)
        result = matcher.compare_probes(probes, labels, match_threshold=threshold).compute_metrics()
    assert threshold == metrics.compute_match_threshold(impostor, 1e-3)
    assert result["false_match_rate"] == pytest.approx(100 * np.mean(impostor >= threshold), abs=1e-5)
    for name, expected in metrics.compute_verification_metrics(genuine, impostor).items():
        assert np.isnan(result[name]) if expected is None else result[name] == pytest.approx(expected)
    for rank in (1, 5):  # A tie counts against the mate.
        expected = top_k_accuracy_score(labels, scores - 0.5 * is_mated, k=rank, labels=range(len(gallery)))
        assert result[f"rank{rank}"] == pytest.approx(100 * expected)
    top_impostors = np.where(is_mated, -np.inf, scores).max(1)
    is_found = (genuine > top_impostors) & (genuine > np.sort(top_impostors)[-2])  # 1 of 130 searches may be positive.
    assert result["fnir_at_fpir_1e-2"] == pytest.approx(100 - 100 * is_found.mean())


def test_a_subject_scores_as_its_best_gallery_image(device):
    matcher = metrics.GalleryMatcher(torch.eye(3, device=device), [1, 0, 1])
    comparison = matcher.compare_probes(torch.tensor([[0.125, 0.5, 0.75], [0.5, 0.25, 0]], device=device), [1, 0])
    assert comparison.genuine_scores.tolist() == [0.75, 0.25]
    assert comparison.top_impostor_scores.tolist() == [0.5, 0.5]
    assert comparison.ranks.tolist() == [1, 2]


def test_failed_probes_are_misses():
    result = (
        metrics.GalleryMatcher(torch.eye(3)).compare_probes(torch.eye(3), range(3), failure_count=1).compute_metrics()
    )
    assert (result["rank1"], result["rank5"], result["eer"], result["auc"]) == (75, 75, 25, 0.75)
    result = (
        metrics.GalleryMatcher(torch.eye(3)).compare_probes(torch.empty(0, 3), [], failure_count=2).compute_metrics()
    )
    assert result["rank1"] == 0
    assert np.isnan(result["eer"])


def test_the_score_function_need_not_be_a_cosine():
    matcher = metrics.GalleryMatcher(torch.tensor([[1.0], [9.0]]), compute_scores=lambda a, b: -torch.cdist(a, b))
    assert matcher.compare_probes(torch.tensor([[2.0], [6.0]]), [0, 1]).genuine_scores.tolist() == [-1, -3]


def test_a_weighted_resample_equals_repeating_the_probes():
    probes, gallery, labels = create_embeddings()
    weights = metrics.sample_bootstrap_weights(labels, 3)
    matcher = metrics.GalleryMatcher(gallery)
    resampled = matcher.compare_probes(probes, labels).compute_metrics(weights)
    for index, row in enumerate(weights):
        repeated = np.repeat(np.arange(len(labels)), (row / row[row > 0].min()).round().astype(int))
        expected = matcher.compare_probes(probes[repeated], labels[repeated]).compute_metrics()
        for name in ("rank1", "eer", "auc", "tar_at_far_1e-2"):
            assert resampled[name][index] == pytest.approx(expected[name], abs=1e-4)


def test_the_interval_follows_the_count_of_subjects_and_not_of_images():
    values = np.random.default_rng(0).normal(size=100)
    low, high = metrics.compute_interval(metrics.sample_bootstrap_weights(np.arange(100).repeat(9)) @ values.repeat(9))
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 10, rel=0.1)


def test_each_fold_takes_its_threshold_from_the_others():
    scores, is_genuine = np.array([0.9, 0.1, 0.8, 0.2, 0.3, 0.25]), np.array([True, False] * 3)
    assert metrics.compute_fold_accuracies(scores, is_genuine, np.arange(3).repeat(2)).tolist() == [1, 1, 0.5]
