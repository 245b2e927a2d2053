"""Run the GPU tests, then the benchmarks on the GPU. Arguments go to `benchmark.py`.

python scripts/check_gpu.py [PATTERN...] [--input NAME=PATH]
"""

import subprocess
import sys
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]


def main() -> int:
    if not torch.cuda.is_available():
        print("No CUDA device is available.", file=sys.stderr)
        return 1
    commands = (["-m", "pytest", "-m", "gpu", "-n", "4"], ["scripts/benchmark.py", "--device", "cuda", *sys.argv[1:]])
    return max(
        abs(subprocess.run([sys.executable, *command], cwd=ROOT, check=False).returncode) for command in commands
    )


if __name__ == "__main__":
    sys.exit(main())
