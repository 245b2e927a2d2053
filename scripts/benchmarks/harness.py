"""What every benchmark shares."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

# A child inherits its parent's peak memory, so a small process starts and measures it.
LAUNCHER = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


class MissingInputError(Exception):
    """A benchmark cannot run here. The message says what it needs."""


@dataclass(frozen=True)
class Context:
    device: torch.device
    work_directory: Path  # Empty, and deleted afterwards.
    inputs: dict[str, Path]  # From --input NAME=PATH.

    def get_input(self, name: str) -> Path:
        if name not in self.inputs:
            raise MissingInputError(f"needs --input {name}=PATH")
        return self.inputs[name]


class Measurement(NamedTuple):
    """One row of the table. `value` and `peer_value` are both in `unit`."""

    name: str
    value: float
    unit: str
    peer: str = ""
    peer_value: float | None = None
    target: str = ""


def time_call(function: Callable[[], object], repeat_count: int = 3, warm_up: bool = True) -> float:
    """Return the shortest wall time of `function`, in seconds."""
    durations = []
    for _ in range(repeat_count + warm_up):
        start_time = time.perf_counter()
        function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        durations.append(time.perf_counter() - start_time)
    return min(durations[warm_up:])


class ProcessUsage(NamedTuple):
    seconds: float
    peak_megabytes: float


def run_python(*arguments: object) -> ProcessUsage:
    """Run the Python interpreter on `arguments` in a new process, with its output discarded."""
    command = [sys.executable, "-c", LAUNCHER, sys.executable, *map(str, arguments)]
    output = subprocess.check_output(command, env=os.environ | {"TQDM_DISABLE": "1"})
    return ProcessUsage(*map(float, output.split()))


def run_fsr(*arguments: object) -> ProcessUsage:
    return run_python("-m", "fsr", *arguments)
