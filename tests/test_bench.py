import subprocess
import sys
from pathlib import Path

import pytest


def test_the_benchmark_runs_and_checks_every_contender():
    pytest.importorskip("onnxruntime")
    if sys.platform != "linux":
        pytest.skip("the benchmark reads memory from /proc")
    command = [sys.executable, "-m", "bench", "--presets", "apy", "--batches", "2", "--rounds", "1"]
    report = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    assert report.count("| apy | 2 |") == 2 and "folded ONNX Runtime" in report
