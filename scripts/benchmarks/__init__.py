"""One module an area. `scripts/benchmark.py` runs each function whose name starts with `measure_`."""
