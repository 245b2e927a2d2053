"""Measure fsr beside its peers, side by side in one run, and print a Markdown table. Use an idle machine.

    python scripts/benchmark.py [PATTERN...] [--input lfw=DIR] [--input NAME=PATH] [--device cpu]

PATTERN selects benchmarks by a part of `module.function`. A benchmark that lacks an input names it and is skipped.
"""

import argparse
import os
import pkgutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from pathlib import Path

import benchmarks
import torch
from benchmarks.harness import Context, Measurement, MissingInputError

from fsr.devices import resolve_device


def list_benchmarks() -> Iterator[tuple[str, Callable[[Context], Iterable[Measurement]]]]:
    for module_info in pkgutil.iter_modules(benchmarks.__path__):
        module = import_module(f"benchmarks.{module_info.name}")
        for name, function in vars(module).items():
            if name.startswith("measure_") and function.__module__ == module.__name__:
                yield f"{module_info.name}.{name}", function


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}" if value >= 1 else f"{value:.3f}"


def format_row(row: Measurement) -> str:
    peer = ratio = ""
    if row.peer_value is not None:
        peer, ratio = f"{row.peer}: {format_number(row.peer_value)}", format_number(row.value / row.peer_value)
    return f"| {row.name} | {format_number(row.value)} {row.unit} | {peer} | {ratio} | {row.target} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=[""], metavar="PATTERN")
    parser.add_argument("--input", action="append", default=[], metavar="NAME=PATH")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    inputs = {name: Path(path).resolve() for name, _, path in (item.partition("=") for item in arguments.input)}
    device = resolve_device(arguments.device)
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    print(f"{hardware}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    print("| What | fsr | Beside | fsr ÷ beside | Target |\n|---|---|---|---|---|", flush=True)
    for name, benchmark in list_benchmarks():
        if any(pattern in name for pattern in arguments.patterns):
            with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as cache_directory:
                os.environ["FSR_CACHE_DIRECTORY"] = cache_directory
                try:
                    for row in benchmark(Context(device, Path(directory), inputs)):
                        print(format_row(row), flush=True)
                except MissingInputError as error:
                    print(f"| {name} | skipped: {error} | | | |", flush=True)


if __name__ == "__main__":
    main()
