import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from sklearn.decomposition import PCA
from sklearn.linear_model import ElasticNet, Lasso, orthogonal_mp

from fsr.ops.dictionary import learn_dictionary
from fsr.ops.nonnegative import factorize_nonnegative, solve_nonnegative_quadratic
from fsr.ops.patches import PatchGrid
from fsr.ops.solvers import solve_affine_weights, solve_positive_definite
from fsr.ops.sparse import solve_elastic_net, solve_lasso, solve_matching_pursuit
from fsr.ops.subspace import compute_pca
from fsr.ops.transforms import build_dct_basis, build_haar_packet_basis


@given(size=st.integers(1, 40), seed=st.integers(0, 1000))
def test_positive_definite_solver_equals_numpy(size, seed):
    factors = np.random.default_rng(seed).normal(size=(2, 3, size, size + 1))
    matrices, vectors = factors @ factors.swapaxes(2, 3) + np.eye(size), factors[..., 0]
    actual = solve_positive_definite(torch.from_numpy(matrices), torch.from_numpy(vectors))
    np.testing.assert_allclose(actual, np.linalg.solve(matrices, vectors[..., None])[..., 0], atol=1e-9)


@given(atom_count=st.integers(1, 20), size=st.integers(1, 30), is_shared=st.booleans(), seed=st.integers(0, 1000))
def test_affine_weights_equal_the_primal_solution(atom_count, size, is_shared, seed):
    random = np.random.default_rng(seed)
    query, atoms, variances = random.random(size), random.random((atom_count, size)), 0.1 + random.random(atom_count)
    expected = np.linalg.solve((atoms - query) @ (atoms - query).T + np.diag(1 / variances), np.ones(atom_count))
    query, atoms, variances = map(torch.from_numpy, (query, atoms, variances))
    actual = solve_affine_weights(
        query[None, None], atoms[None] if is_shared else atoms[None, None], variances[None, None]
    )
    np.testing.assert_allclose(actual[0, 0], expected / expected.sum(), atol=1e-8)


@given(height=st.integers(4, 12), width=st.integers(4, 12), patch_size=st.integers(1, 4), overlap=st.integers(0, 3))
def test_merging_inverts_extraction(height, width, patch_size, overlap):
    grid = PatchGrid((height, width), (patch_size, patch_size), max(1, patch_size - overlap))
    images = torch.rand(2, 1, height, width)
    torch.testing.assert_close(grid(images)[-1], images[:, 0, -patch_size:, -patch_size:].flatten(1))
    torch.testing.assert_close(grid.merge_patches(grid(images)), images)


def test_sparse_solvers_equal_scikit_learn(device):
    signals, atoms = torch.randn(4, 12), F.normalize(torch.randn(30, 12), dim=1)
    problem, tensors = (atoms.T.double().numpy(), signals.T.double().numpy()), (signals.to(device), atoms.to(device))
    options = {"fit_intercept": False, "tol": 1e-10, "max_iter": 100_000}
    lasso, elastic_net = (
        Lasso(0.2 / 12, **options).fit(*problem),
        ElasticNet(0.3 / 12, l1_ratio=2 / 3, **options).fit(*problem),
    )
    np.testing.assert_allclose(solve_lasso(*tensors, 0.2, 600).cpu(), lasso.coef_, atol=2e-3)
    codes = solve_elastic_net(tensors[0][None], tensors[1][None], 0.2, 0.1, 10)[0].cpu()
    np.testing.assert_allclose(codes, elastic_net.coef_, atol=1e-4)
    np.testing.assert_allclose(
        solve_matching_pursuit(*tensors, 4).cpu(), orthogonal_mp(*problem, n_nonzero_coefs=4).T, atol=1e-3
    )


@pytest.mark.parametrize("learner", ["lasso", "ksvd"])
def test_learner_recovers_planted_atoms(learner):
    atoms = F.normalize(torch.randn(16, 24), dim=1)
    samples = F.normalize((torch.randn(1500, 3, 1) * atoms[torch.randint(16, (1500, 3))]).sum(1), dim=1)
    similarities = (atoms @ learn_dictionary(samples, 20, learner, round_count=20).T).abs().amax(1)
    assert similarities.median() > 0.98


def test_nonnegative_solver_equals_scipy():
    matrix, target = torch.randn(20, 6), torch.randn(20)
    actual = solve_nonnegative_quadratic(matrix.T @ matrix, (target @ matrix)[None], 300)
    np.testing.assert_allclose(actual[0], nnls(matrix, target)[0], atol=1e-4)


def test_factorization_recovers_a_nonnegative_product():
    samples = torch.rand(30, 3) ** 3 @ torch.rand(3, 40) ** 3
    coefficients, basis = factorize_nonnegative(samples, 3, round_count=100)
    assert min(coefficients.min(), basis.min()) >= 0
    assert (coefficients @ basis - samples).norm() < 0.01 * samples.norm()


@pytest.mark.parametrize("shape", [(10, 30), (30, 10)])
def test_pca_equals_scikit_learn(shape, device):
    samples = torch.randn(shape)
    expected, actual = PCA(0.9).fit(samples.numpy()), compute_pca(samples.to(device), variance_fraction=0.9)
    np.testing.assert_allclose(actual.variances.cpu(), expected.explained_variance_, rtol=1e-4)
    np.testing.assert_allclose(actual.basis.abs().cpu(), abs(expected.components_), atol=1e-4)


@pytest.mark.parametrize("basis", [build_dct_basis((6, 4), 24), build_haar_packet_basis(2)])
def test_basis_is_orthonormal_and_starts_with_the_mean(basis):
    torch.testing.assert_close(basis @ basis.T, torch.eye(len(basis)))
    assert basis[0].std() < 1e-7
