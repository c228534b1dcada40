"""Benchmarks of whole jobs that start from photos."""
