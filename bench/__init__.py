"""Benchmarks. `python -m bench` runs them all; docs/speed.md explains the method."""
