"""Timings beside PyTorch and cuDNN. Run a module with `python -m benchmarks.NAME --help`."""
