"""Benchmarks: `python -m bench` for the CPU and `python -m bench.gpu` for a GPU. See docs/speed.md."""
