"""Train a face super-resolution model: `python train.py [overrides]`, the same as `fsr train [overrides]`."""

import sys

from fsr.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
