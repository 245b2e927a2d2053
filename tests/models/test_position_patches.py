"""The position-patch methods against the papers' M×M systems, solved by NumPy in float64."""

import itertools

import numpy as np
import pytest
import torch
from torch.func import functional_call

from fsr.models.classical.sparse_priors import estimate_exponent
from fsr.ops.resize import resize_bicubic

SIZE = (24, 20)


def convert_to_array(faces):
    return faces[:, 0].double().numpy()


def solve_weights(query, atoms, penalties, ridge):
    gram = (atoms - query) @ (atoms - query).T
    weights = np.linalg.solve(gram + np.diag(penalties + ridge * np.trace(gram) + 1e-9), np.ones(len(atoms)))
    return weights / weights.sum()


def average_patches(restore_patch):
    """Call `restore_patch(row, column)` at each 12×12 position of a 24×20 face, and average the overlaps."""
    total, count = np.zeros(SIZE), np.zeros(SIZE)
    for row, column in itertools.product((0, 8, 12), (0, 8)):
        total[row : row + 12, column : column + 12] += restore_patch(row, column).reshape(12, 12)
        count[row : row + 12, column : column + 12] += 1
    return total / count


def cut_patches(faces, row, column, scale=1):
    row, column, length = row // scale, column // scale, 12 // scale
    return faces[:, row : row + length, column : column + length].reshape(len(faces), -1)


def center_rows(patches):
    return patches - patches.mean(1, keepdims=True)


def compute_distances(query, atoms):
    return ((atoms - query) ** 2).sum(1)


def restore_by_lcr(x, lr_atoms, hr_atoms, _):
    return solve_weights(x, lr_atoms, 0.04 * compute_distances(x, lr_atoms), 1e-6) @ hr_atoms


def restore_by_least_squares(x, lr_atoms, hr_atoms, _):
    return solve_weights(x, lr_atoms, np.zeros(len(lr_atoms)), 1e-6) @ hr_atoms


def restore_by_neighbors(x, lr_atoms, hr_atoms, _):
    nearest = compute_distances(x, lr_atoms).argsort()[:75]
    return solve_weights(x, lr_atoms[nearest], np.zeros(75), 1e-3) @ hr_atoms[nearest]


def restore_by_line(x, lr_atoms, hr_atoms, estimate):
    for _ in range(5):
        distances = compute_distances(estimate, hr_atoms)
        nearest = distances.argsort()[:75]
        estimate = solve_weights(x, lr_atoms[nearest], 5e-4 * distances[nearest], 1e-6) @ hr_atoms[nearest]
    return estimate


def restore_by_reweighting(compute_diagonal):
    def restore_patch(x, lr_atoms, hr_atoms, _):
        distances = compute_distances(x, lr_atoms)
        weights = solve_weights(x, lr_atoms, 0.04 * distances, 1e-6)
        for _ in range(10):
            weights = solve_weights(x, lr_atoms, compute_diagonal(weights, distances), 1e-6)
        return weights @ hr_atoms

    return restore_patch


@pytest.fixture(scope="module")
def examples(create_examples):
    return create_examples(range(0, 360, 4), image_size=SIZE)


@pytest.fixture(scope="module")
def lr(create_examples):
    return create_examples([390], image_size=SIZE).lr


@pytest.mark.parametrize(
    ("method", "settings", "restore_patch"),
    [
        ("lcr", {}, restore_by_lcr),
        ("position_patch", {"is_residual": False, "overlap": 1}, restore_by_lcr),
        ("position_patch_least_squares", {}, restore_by_least_squares),
        ("neighbor_embedding", {}, restore_by_neighbors),
        ("iterative_neighbor_embedding", {}, restore_by_line),
        ("position_patch_cauchy", {}, restore_by_reweighting(lambda w, d: 2e-6 / (w**2 + 0.01**2))),
        ("wasr", {"exponent": 1.5}, restore_by_reweighting(lambda w, d: 3.75e-4 * d * (d * w**2 + 9e-6) ** -0.25)),
    ],
)
def test_method_equals_numpy_solver(method, settings, restore_patch, examples, lr, fit_method):
    small, large, query, upsampled = map(convert_to_array, (examples.lr, examples.hr, lr, resize_bicubic(lr, SIZE)))
    expected = average_patches(
        lambda *start: restore_patch(
            cut_patches(query, *start, 4)[0],
            cut_patches(small, *start, 4),
            cut_patches(large, *start),
            cut_patches(upsampled, *start)[0],
        )
    )
    actual = convert_to_array(fit_method(method, examples, **settings)(lr).detach())[0]
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_residual_layer_equals_numpy_solver(examples, lr, fit_method):
    small, residuals, query = map(convert_to_array, (examples.lr, examples.hr - resize_bicubic(examples.lr, SIZE), lr))
    expected = convert_to_array(resize_bicubic(lr, SIZE))[0] + average_patches(
        lambda *start: restore_by_lcr(
            center_rows(cut_patches(query, *start, 4))[0],
            center_rows(cut_patches(small, *start, 4)),
            cut_patches(residuals, *start),
            None,
        )
    )
    layer = fit_method("position_patch", examples, is_residual=True, overlap=1)
    np.testing.assert_allclose(convert_to_array(layer(lr).detach())[0], expected, atol=2e-4)


@pytest.mark.parametrize("reproduction_count", [0, 2])
@pytest.mark.parametrize("neighbor_count", [40, 2000])
def test_tlcr_equals_numpy_search_over_all_context_patches(
    reproduction_count, neighbor_count, create_examples, lr, fit_method
):
    examples = create_examples(range(0, 120, 10), image_size=SIZE)
    examples = examples._replace(lr=resize_bicubic(examples.hr, (6, 5)))  # Unrounded, so `fit` finds this operator.
    upsampled, hr, query = map(
        convert_to_array, (resize_bicubic(examples.lr, SIZE), examples.hr, resize_bicubic(lr, SIZE))
    )

    def restore_face(inputs, targets):
        def restore_patch(row, column):
            features, residuals = [], []
            for dy, dx in itertools.product((-4, -2, 0, 2, 4), repeat=2):
                if 0 <= row + dy <= SIZE[0] - 12 and 0 <= column + dx <= SIZE[1] - 12:
                    shifts = np.tile([10 * abs(dy) / 255, 10 * abs(dx) / 255], (len(inputs), 1))
                    features.append(np.hstack([center_rows(cut_patches(inputs, row + dy, column + dx)), shifts]))
                    residuals.append(cut_patches(targets - inputs, row + dy, column + dx))
            features, x = np.vstack(features), np.append(center_rows(cut_patches(query, row, column)), [0, 0])
            nearest = compute_distances(x, features).argsort()[:neighbor_count]
            return restore_by_lcr(x, features[nearest], np.vstack(residuals)[nearest], None)

        return query + average_patches(restore_patch)

    expected = restore_face(upsampled, hr)
    for _ in range(reproduction_count):
        degraded = convert_to_array(resize_bicubic(resize_bicubic(torch.from_numpy(expected)[None], (6, 5)), SIZE))
        expected = restore_face(np.vstack([upsampled, degraded]), np.vstack([hr, expected]))
    restorer = fit_method("tlcr", examples, neighbor_count=neighbor_count, reproduction_count=reproduction_count)
    np.testing.assert_allclose(convert_to_array(restorer(lr)), expected, atol=4e-3)


def test_layer_passes_gradcheck_for_input_and_parameters(create_examples, fit_method):
    layer = fit_method("position_patch", create_examples(range(0, 60, 10), 2, (8, 8))).double()
    names, parameters = zip(*layer.named_parameters(), strict=True)
    lr = create_examples([390], 2, (8, 8)).lr.double().requires_grad_()

    def restore_faces(lr, *values):
        return functional_call(layer, dict(zip(names, values, strict=True)), (lr, torch.tensor([[0, 1]])))

    assert torch.autograd.gradcheck(restore_faces, (lr, *parameters), fast_mode=True)


def test_training_leaves_out_both_blended_subjects(create_examples, fit_method):
    examples = create_examples(range(60), image_size=SIZE)
    layer = fit_method("position_patch", examples, locality=1.0)
    without_subjects = fit_method("position_patch", create_examples(range(20, 60), image_size=SIZE), locality=1.0)
    sr = layer.restore_for_training(examples.lr[:1], torch.tensor([[0, 1]]))
    torch.testing.assert_close(sr, without_subjects(examples.lr[:1]), atol=1e-4, rtol=0)
    assert (layer(examples.lr[:1]) - examples.hr[:1]).abs().max() < 0.01 < (sr - examples.hr[:1]).abs().max()
    sr.sum().backward()
    assert not layer.hr_atoms.grad[:, :20].any()
    assert not layer.lr_atoms.grad[:, :20].abs().max() > 1e-2 * layer.lr_atoms.grad.abs().max()


def test_leaving_out_every_atom_gives_finite_gradients(create_examples, fit_method):
    examples = create_examples(range(5), image_size=SIZE)
    layer = fit_method("position_patch", examples)
    layer.restore_for_training(examples.lr[:1], torch.tensor([[0, 0]])).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())


def test_chroma_is_interpolated(examples, fit_method):
    lr = torch.rand(2, 3, 6, 5)
    sr, bicubic = fit_method("lcr", examples)(lr), resize_bicubic(lr, SIZE)
    torch.testing.assert_close(sr.diff(dim=1), bicubic.diff(dim=1), atol=1e-5, rtol=0)


@pytest.mark.parametrize("exponent", [1.0, 1.4, 2.0])
def test_exponent_of_generalized_gaussian_is_recovered(exponent):
    from scipy.stats import gennorm

    values = torch.from_numpy(gennorm.rvs(exponent, size=50_000, random_state=0)).float()
    assert estimate_exponent(values).item() == pytest.approx(exponent, abs=0.06)
