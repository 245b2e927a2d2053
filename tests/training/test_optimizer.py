import copy
import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fsr.devices import CPU
from fsr.training.batches import iterate_indices
from fsr.training.optimizer import MuonAdamW, orthogonalize_matrices
from fsr.training.schedule import Schedule


def take_steps(network, optimizer):
    for _ in range(3):
        optimizer.zero_grad()
        network(torch.randn(32, 12, generator=torch.Generator().manual_seed(0))).square().sum().backward()
        optimizer.step()
    return network.weight


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_orthogonalization_approaches_the_polar_factor(shape):
    matrices = torch.randn(2, *shape)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalize_matrices(matrices) - left @ right, 2).max() < 0.35


@pytest.mark.parametrize(("use_muon", "tolerance"), [(False, 1e-6), (True, 1e-3)])
def test_updates_equal_those_of_torch(use_muon, tolerance):
    network = torch.nn.Linear(12, 6, bias=False)
    twin = copy.deepcopy(network)
    optimizer = MuonAdamW(network, use_muon=use_muon, weight_decay=0.1)
    optimizer.learning_rate.fill_(0.01)
    if use_muon:  # It orthogonalizes in bfloat16.
        reference = torch.optim.Muon(twin.parameters(), 0.01, 0.1, adjust_lr_fn="match_rms_adamw")
    else:
        reference = torch.optim.AdamW(twin.parameters(), 0.01, (0.9, 0.98), weight_decay=0.1)
    torch.testing.assert_close(take_steps(network, optimizer), take_steps(twin, reference), atol=tolerance, rtol=0)


def test_schedule_follows_the_nearer_limit_and_spans_the_time_after_compiling():
    assert Schedule(100, 60, step=50, elapsed_seconds=6).progress == 0.5
    assert Schedule(100, 60, step=10, elapsed_seconds=50, compile_seconds=20).progress == 0.75
    factors = [Schedule(1000, None, step).learning_rate_factor for step in (15, 200, 650, 1000)]
    assert factors == pytest.approx([0.5, 1, 0.5, 0.01])


@given(st.integers(1, 20), st.integers(1, 7), st.integers(1, 3), st.integers(0, 9))
def test_ranks_cover_each_epoch_once_and_resume_in_the_same_order(face_count, batch_size, world_size, first_step):
    def take_indices(step, rank):
        batches = iterate_indices(face_count, batch_size, 0, step, rank, world_size, CPU)
        return torch.stack(list(itertools.islice(batches, 40 - step)))

    merged = torch.cat([take_indices(0, rank) for rank in range(world_size)], 1).flatten().tolist()
    assert sorted(merged[:face_count]) == sorted(merged[face_count : 2 * face_count]) == list(range(face_count))
    assert torch.equal(take_indices(first_step, 0), take_indices(0, 0)[first_step:])
