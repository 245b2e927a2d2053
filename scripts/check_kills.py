"""Kill training at random moments, resume it, and compare the final weights with an uninterrupted run's.

    python scripts/check_kills.py [--kill-count 20]

Each kill follows the appearance of a file that marks a phase, so that the kills cover every phase.
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from fsr.serialization import read_model_file

OVERRIDES = (
    *("device=cpu", "image_size=64", "batch_size=4", "trainer.max_steps=60", "trainer.checkpoint_seconds=0"),
    *("degradation=realistic", "ema_decay=0.9", "data.test_fraction=0.05", "data.validation_fraction=0.05"),
)
# A phase, the files whose change starts it, and the longest delay of its kill in seconds.
PHASES = (
    ("preprocessing", "cache/faces/*/*.bin", 0.05),
    ("training", "run/events.*", 1.5),
    ("saving", "run/.partial-*.ckpt", 0.002),
    ("training", "run/events.*", 1.5),
    ("exporting", "run/model.safetensors", 1.0),
)


def start_training(directory: Path) -> subprocess.Popen[bytes]:
    run = directory / "run"
    arguments = [f"resume_from={run}"] if run.exists() else [*OVERRIDES, f"output_directory={run}"]
    environment = os.environ | {"FSR_CACHE_DIRECTORY": str(directory / "cache"), "TQDM_DISABLE": "1"}
    command = [sys.executable, "-m", "fsr", "train", *arguments]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment, start_new_session=True)


def kill_during_phase(directory: Path, pattern: str, max_delay: float) -> bool:
    """Return whether the kill came before the run ended."""
    known_paths, process = set(directory.glob(pattern)), start_training(directory)
    while process.poll() is None and set(directory.glob(pattern)) <= known_paths:
        time.sleep(0.001)
    time.sleep(random.uniform(0, max_delay))
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    if process.wait() > 0:
        sys.exit(f"A resume failed with status {process.returncode}.")
    return process.returncode == -signal.SIGKILL


def finish_training(directory: Path) -> dict[str, torch.Tensor]:
    if start_training(directory).wait() or not (directory / "run/model.pt").exists():
        sys.exit("A run failed.")
    return read_model_file(directory / "run/model.safetensors")[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kill-count", type=int, default=20)
    kill_count, killed_phases = parser.parse_args().kill_count, list[str]()
    with tempfile.TemporaryDirectory() as root:
        expected = finish_training(Path(root) / "whole")
        while len(killed_phases) < kill_count:
            directory = Path(tempfile.mkdtemp(dir=root))
            killed_phases += [name for name, *trigger in PHASES if kill_during_phase(directory, *trigger)]  # type: ignore[arg-type]
            torch.testing.assert_close(finish_training(directory), expected, atol=0, rtol=0)
            print(f"{len(killed_phases)} kills, equal weights: {', '.join(killed_phases)}", flush=True)


if __name__ == "__main__":
    main()
