"""The benchmarks: `python -m bench --help` lists them, and docs/results.md has their results and methods."""

from symnet_fast.errors import forbid_telemetry

forbid_telemetry()  # the rivals import ONNX Runtime themselves
