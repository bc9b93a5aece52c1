"""Benchmarks on the real control plane: `python -m benchmarks`."""
