"""Runs that start processes: several ranks, and sweeps."""

import csv
import socket
import subprocess
import sys

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fsr
from fsr.cli.sweep import expand_sweep
from fsr.losses.identity import compute_contrastive_loss

# Records what each rank computes in its first step.
PLUGIN = """
import torch
from fsr.losses import identity

def record_call(outputs, targets, *arguments, compute_loss=identity.compute_contrastive_loss):
    loss = compute_loss(outputs, targets, *arguments)
    if outputs.requires_grad:
        torch.save((outputs, targets, *arguments, loss), f"rank{torch.distributed.get_rank()}.pt")
    return loss

identity.compute_contrastive_loss = record_call
"""


def read_validation(directory):
    events = EventAccumulator(str(directory)).Reload()
    return {tag: events.Scalars(tag)[-1].value for tag in events.Tags()["scalars"] if tag.startswith("validation/")}


def test_two_ranks_train_then_two_nodes_resume_and_validate_like_one_rank(
    run_fsr, tiny_overrides, face_directory, tmp_path
):
    (tmp_path / "recorder.py").write_text(PLUGIN)
    (face_directory / "s01").rename(tmp_path / "s01")
    for split, subjects in (("val", "2"), ("val", "3"), ("test", "4"), *(("train", number) for number in "5678")):
        (face_directory / split).mkdir(exist_ok=True)
        (face_directory / f"s0{subjects}").rename(face_directory / split / f"s0{subjects}")
    (face_directory / "val/s02/01.png").unlink()  # Five validation images, which two ranks cannot share evenly.
    overrides = (
        *tiny_overrides,
        "data.subject_depth=2",
        "loss.contrastive_weight=0.1",
        "loss.identity_start=0",
        "monitor=last",
    )
    train = [sys.executable, "-m", "fsr", "train"]
    command = [*train, *overrides, "plugins=[recorder]", "trainer.devices=2", "trainer.max_steps=2"]
    assert ".py:" not in subprocess.run(command, check=True, capture_output=True, text=True).stderr  # No warning.
    (directory,) = (tmp_path / "outputs").iterdir()

    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in range(2))
    assert not torch.allclose(first[1][:2], second[1][:2])
    torch.testing.assert_close(first[1], second[1].roll(2, 0))
    torch.testing.assert_close(compute_contrastive_loss(*first[:4]), first[4])

    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    resume = [
        f"resume_from={directory}",
        "plugins=[recorder]",
        "trainer.devices=1",
        "trainer.num_nodes=2",
        "trainer.max_steps=4",
    ]
    nodes = [subprocess.Popen([*launcher, f"--node-rank={rank}", *train[1:], *resume]) for rank in range(2)]
    try:
        assert [node.wait(300) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert torch.load(directory / "last.ckpt")["schedule"]["step"] == 4
    assert fsr.load_model(directory).restorer.head.weight.any()
    assert (directory / "model.pt").stat().st_mtime >= (directory / "last.ckpt").stat().st_mtime

    frozen = (f"initial_weights={directory}", "optimizer.learning_rate=1e-30", "trainer.max_steps=1")
    assert run_fsr("train", *overrides, *frozen, "output_directory=single").status == 0
    assert read_validation(tmp_path / "single") == pytest.approx(read_validation(directory), rel=1e-4)


def test_sweep_expands_values_but_not_lists():
    runs = expand_sweep(["scale=2,4", "model.widths=[1,2,3]", "data.root=é,b", "seed=range(1,2)"])
    assert runs == [
        [f"scale={scale}", "model.widths=[1,2,3]", f"data.root={root}", "seed=1"] for scale in (2, 4) for root in "éb"
    ]


def test_sweep_continues_after_a_failed_run_and_ends_with_a_table(run_fsr, tiny_overrides, tmp_path):
    overrides = [item for item in tiny_overrides if not item.startswith(("model", "scale"))]
    result = run_fsr("train", "--multirun", *overrides, "model=bicubic", "scale=3,4", "output_directory=sweep")
    rows = list(csv.DictReader((tmp_path / "sweep/sweep.csv").read_text().splitlines()))
    assert result.status == 1
    assert [(row["overrides"], row["status"]) for row in rows] == [("scale=3", "failed"), ("scale=4", "finished")]
    assert f"{float(rows[1]['psnr_y']):.4g}" in result.output
