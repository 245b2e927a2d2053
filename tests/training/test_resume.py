import errno
import os
import resource
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from filelock import FileLock

import fsr
from fsr.training import checkpoint
from fsr.training.lightning_module import RestorationModule

OVERRIDES = ("trainer.max_steps=10", "degradation=realistic", "ema_decay=0.8", "loss.contrastive_weight=0.01")


class SimulatedKill(BaseException):
    pass


def kill_process():
    raise SimulatedKill


def run_interrupted(run_fsr, monkeypatch, overrides, interrupt):
    add_parameters = RestorationModule.add_parameters

    def interrupt_seventh_step(self, batch):
        if self.schedule.step == 6:
            interrupt()
        return add_parameters(self, batch)

    with monkeypatch.context() as patch:
        patch.setattr(RestorationModule, "add_parameters", interrupt_seventh_step)
        return run_fsr("train", *overrides)


def assert_same_weights(first, second):
    torch.testing.assert_close(fsr.load_model(first).state_dict(), fsr.load_model(second).state_dict(), atol=0, rtol=0)


@pytest.fixture
def finished_run(run_fsr, tiny_overrides, tmp_path):
    assert run_fsr("train", *tiny_overrides, "loss=pixel", "trainer.max_steps=2", "output_directory=run").status == 0
    return tmp_path / "run"


def test_resume_after_a_signal_or_a_kill_gives_the_weights_of_an_uninterrupted_run(
    run_fsr, tiny_overrides, monkeypatch, tmp_path, face_directory
):
    overrides = (*tiny_overrides, *OVERRIDES)
    assert run_fsr("train", *overrides, "output_directory=whole").status == 0
    monkeypatch.setattr(checkpoint, "MAX_TIME_SHARE", 1e9)
    with pytest.raises(SimulatedKill):
        run_interrupted(
            run_fsr, monkeypatch, (*overrides, "trainer.checkpoint_seconds=0", "output_directory=killed"), kill_process
        )
    commands = {"killed": ["train", f"resume_from={tmp_path / 'killed'}"]}
    for number in (signal.SIGINT, signal.SIGTERM):
        name = f"é {number.name}=(1)"
        result = run_interrupted(
            run_fsr,
            monkeypatch,
            (*overrides, f"output_directory={name}"),
            lambda number=number: os.kill(os.getpid(), number),
        )
        assert result.status == 128 + number
        commands[name] = shlex.split(result.output.splitlines()[-1])[3:]
    shutil.copy(face_directory / "s01/01.png", face_directory / "s02/added.png")  # The run's manifest ignores it.
    monkeypatch.chdir(face_directory)
    for name, command in commands.items():
        result = run_fsr(*command)
        assert f"from step {6 if name == 'killed' else 7}" in result.output
        assert_same_weights(tmp_path / name, tmp_path / "whole")


def test_changed_settings_are_applied_aloud_or_refused(run_fsr, finished_run):
    assert "scale=2 differs from the run's 4" in run_fsr("train", "resume_from=run", "scale=2").error_output
    changes = ("trainer.max_steps=4", "optimizer.learning_rate=0.001", "scale=4", "loss=pixel", "model=face_unet")
    result = run_fsr("train", "resume_from=run", *changes)
    assert "Changing optimizer.learning_rate from 0.003 to 0.001" in result.output
    assert checkpoint.read_checkpoint(finished_run / "last.ckpt").schedule.step == 4


def test_changed_image_is_named(run_fsr, finished_run, face_directory):
    shutil.copy(face_directory / "s01/01.png", face_directory / "s01/02.png")
    assert "s01/02.png, listed in" in run_fsr("train", "resume_from=run").error_output


def test_running_directory_is_not_resumed_twice(run_fsr, finished_run):
    with FileLock(finished_run / ".lock"):
        assert "Another run is writing" in run_fsr("train", "resume_from=run").error_output


def test_truncated_foreign_and_newer_checkpoints_are_refused(run_fsr, finished_run, tmp_path):
    class CreatesFile:
        def __reduce__(self):
            return Path.touch, (tmp_path / "executed",)

    path = finished_run / "last.ckpt"
    content = torch.load(path, weights_only=True)
    path.write_bytes(path.read_bytes()[:1000])
    assert "truncated" in run_fsr("train", "resume_from=run").error_output
    for replacement, message in (
        ({"state_dict": {}}, "not written by fsr"),
        (content | {"format_version": 2}, "Upgrade fsr"),
        (content | {"metadata": {}}, "not an fsr checkpoint"),
        (CreatesFile(), "not an fsr checkpoint"),
    ):
        torch.save(replacement, path)
        (line,) = run_fsr("train", "resume_from=run").error_output.splitlines()
        assert message in line
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize(
    ("old", "new"), [("plugins: []", "plugins: [absent]"), ("name: auto", "{name: torchscript, path: absent}")]
)
def test_programs_that_only_the_stored_config_names_are_not_loaded(run_fsr, finished_run, old, new):
    (finished_run / "config.yaml").write_text((finished_run / "config.yaml").read_text().replace(old, new))
    assert "which are programs" in run_fsr("train", "resume_from=run").error_output


@pytest.mark.parametrize(("max_file_size", "file_name"), [(2_000, "events.out.tfevents"), (60_000, "last.ckpt")])
def test_failed_write_is_reported_in_one_line_and_leaves_the_checkpoint_whole(finished_run, max_file_size, file_name):
    """A file size limit fails a write part-way, as a full disk does."""
    content = (finished_run / "last.ckpt").read_bytes()
    result = subprocess.run(
        [sys.executable, "-B", "-m", "fsr", "train", "resume_from=run", "trainer.max_steps=4"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size)),
        capture_output=True,
        text=True,
        check=False,
    )
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert file_name in line
    assert os.strerror(errno.EFBIG) in line
    assert (finished_run / "last.ckpt").read_bytes() == content
    assert not list(finished_run.glob(".partial-*"))
