"""The classical methods and their solvers, on FEI."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from reproduce_fei import OTHER_METHODS, PUBLISHED_SCORES, load_protocol
from torch import Tensor

from benchmarks.harness import Context, Measurement, run_python, time_call
from fsr.models.classical.locality import Lcr
from fsr.models.classical.scsr import Scsr
from fsr.models.classical.sparse_priors import SparsePositionPatch
from fsr.ops.sparse import compute_elastic_net_objective, solve_elastic_net, solve_lasso, solve_matching_pursuit

# Fits `method` on `count` faces, restores 8 more, and writes the seconds that fitting took.
FIT_PROGRAM = """
import sys, time, torch
from fsr.models.base import ExampleBatch
from fsr.models.registry import build_restorer, read_method_config
from fsr.ops.resize import resize_bicubic
method, size_setting, count, path = sys.argv[1:]
class Batches:
    def __iter__(self):
        for _ in range(int(count) // 40):
            hr = resize_bicubic(torch.rand(40, 1, 40, 33), (120, 100)).expand(-1, 3, -1, -1)
            yield ExampleBatch(resize_bicubic(hr, (30, 25)), hr, torch.arange(40))
torch.set_grad_enabled(False)
restorer = build_restorer(read_method_config(method) | {size_setting: int(count)}, scale=4, image_size=(120, 100))
start_time = time.perf_counter()
restorer.fit(Batches())
open(path, "w").write(str(time.perf_counter() - start_time))
restorer(torch.rand(8, 3, 30, 25))
"""


def restore_by_numpy_loop(queries: np.ndarray, lr_atoms: np.ndarray, hr_atoms: np.ndarray) -> list[np.ndarray]:
    """LcR on one face's patches, as the papers write it."""
    patches = []
    for query, small, large in zip(queries, lr_atoms, hr_atoms, strict=True):
        gram = (small - query) @ (small - query).T
        gram[np.diag_indices_from(gram)] += 0.04 * gram.diagonal() + 1e-6 * gram.trace()
        weights = np.linalg.solve(gram, np.ones(len(gram)))
        patches.append(weights / weights.sum() @ large)
    return patches


def convert_to_array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().double().numpy()


def measure_lcr(context: Context) -> Iterator[Measurement]:
    protocol = load_protocol(context.get_input("fei"), context.device)
    lcr, lr = protocol.fit_method("lcr"), protocol.lr
    assert isinstance(lcr, Lcr)
    arrays = map(convert_to_array, (lcr.lr_grid(lr[:1, :1])[:, 0], lcr.lr_atoms, lcr.hr_atoms))
    peer_rate = 1 / time_call(partial(restore_by_numpy_loop, *arrays))
    for faces, target in ((lr[:1], ""), (lr, "200×")):
        rate = len(faces) / time_call(partial(lcr, faces), 5)
        yield Measurement(f"`lcr`, batch {len(faces)}", rate, "faces/s", "NumPy loop", peer_rate, target)


def compare_solvers(
    name: str,
    solve: Callable[[], Tensor],
    peers: dict[str, Callable[[], np.ndarray]],
    select_peer_problems: Callable[[Tensor], Tensor],
    compute_objective: Callable[[Tensor], Tensor],
) -> Iterator[Measurement]:
    """The peers solve a subset of the problems, on which `compute_objective` then scores both."""
    codes = solve()
    rate, codes = codes[..., 0].numel() / time_call(solve, 2, warm_up=False), select_peer_problems(codes)
    for peer, solve_by_peer in peers.items():
        with warnings.catch_warnings(action="ignore"):  # The objective shows how far a peer converged.
            start_time = time.perf_counter()
            peer_codes = torch.from_numpy(solve_by_peer())
            peer_rate = codes[..., 0].numel() / (time.perf_counter() - start_time)
        ratio = compute_objective(codes).sum() / compute_objective(peer_codes.to(codes).view_as(codes)).sum()
        yield Measurement(f"{name}, at {ratio:.4f} of the peer's objective", rate, "problems/s", peer, peer_rate, "20×")


def measure_elastic_net(context: Context) -> Iterator[Measurement]:
    from sklearn.linear_model import ElasticNet, lars_path_gram

    protocol = load_protocol(context.get_input("fei"), context.device)
    model = protocol.fit_method("position_patch_sparse")
    assert isinstance(model, SparsePositionPatch)
    signals, atoms = model.lr_grid(protocol.lr[:, :1])[::20], model.lr_atoms[::20]
    penalty, ridge = model.penalty, model.ridge
    peer = ElasticNet(
        (penalty + ridge) / 9, l1_ratio=penalty / (penalty + ridge), fit_intercept=False, tol=1e-7, max_iter=50_000
    )
    problems = list(zip(convert_to_array(atoms), convert_to_array(signals[:, 0]), strict=True))

    def solve_by_lars(matrix: np.ndarray, signal: np.ndarray) -> np.ndarray:
        gram = matrix @ matrix.T + ridge * np.eye(len(matrix))
        options = {"n_samples": 1, "alpha_min": penalty, "method": "lasso", "return_path": False}
        return lars_path_gram(matrix @ signal, gram, **options)[2]

    yield from compare_solvers(
        "Elastic net of `position_patch_sparse`",
        partial(solve_elastic_net, signals, atoms, penalty, ridge, model.step_count),
        {
            "scikit-learn ElasticNet": lambda: np.stack([peer.fit(matrix.T, x).coef_.copy() for matrix, x in problems]),
            "scikit-learn LARS": lambda: np.stack([solve_by_lars(*problem) for problem in problems]),
        },
        lambda codes: codes[:, :1],
        lambda codes: compute_elastic_net_objective(signals[:, :1], atoms, codes, penalty, ridge),
    )


def measure_dictionary_coding(context: Context) -> Iterator[Measurement]:
    from sklearn.decomposition import sparse_encode

    protocol = load_protocol(context.get_input("fei"), context.device)
    model = protocol.fit_method("scsr").restorer
    assert isinstance(model, Scsr)
    features = model.extract_features(model.estimate_faces(protocol.lr[:8, :1])) @ model.feature_basis
    signals, atoms, penalty = F.normalize(features, dim=1), model.feature_atoms, model.penalty
    encode = partial(sparse_encode, convert_to_array(signals[::10]), convert_to_array(atoms))
    yield from compare_solvers(
        "Lasso of `scsr`",
        partial(solve_lasso, signals, atoms, penalty, model.step_count),
        {f"scikit-learn {name}": partial(encode, algorithm=name, alpha=penalty) for name in ("lasso_lars", "lasso_cd")},
        lambda codes: codes[::10],
        lambda codes: compute_elastic_net_objective(signals[::10], atoms, codes, penalty, 0),
    )
    yield from compare_solvers(
        "Matching pursuit of K-SVD",
        partial(solve_matching_pursuit, signals, atoms, 3),
        {"scikit-learn omp": partial(encode, algorithm="omp", n_nonzero_coefs=3)},
        lambda codes: codes[::10],
        lambda codes: compute_elastic_net_objective(signals[::10], atoms, codes, 0, 0),
    )


def measure_methods(context: Context) -> Iterator[Measurement]:
    protocol = load_protocol(context.get_input("fei"), context.device)
    for method in (*PUBLISHED_SCORES, *OTHER_METHODS):
        restorer = protocol.fit_method(method)
        for count in (1, 8):
            seconds = time_call(partial(restorer, protocol.lr[:count]), 1, warm_up=count == 1) / count
            yield Measurement(f"`{method}` on FEI, batch {count}", 1000 * seconds, "ms a face", target="under 1,000")


def measure_fit_growth(context: Context) -> Iterator[Measurement]:
    path = context.work_directory / "seconds"
    for method, setting in (("lcr", "atom_count"), ("tlcr", "atom_count"), ("eigen_patches", "face_count")):
        results = []
        for count in (360, 3600):
            usage = run_python("-c", FIT_PROGRAM, method, setting, count, path)
            results.append((float(path.read_text()), usage.peak_megabytes))
        for name, unit, small, large in zip(("fit time", "peak memory"), ("s", "MB"), *results, strict=True):
            yield Measurement(f"`{method}` {name}, 3,600 faces", large, unit, "360 faces", small, "at most 10×")
