"""A TorchScript file from pixels to tags, against the one that a release exports of the same model."""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch

import symnet_fast
from bench.measure import race, rate, ratio
from bench.record import TARGETS, Row, Tables, verdict

_EXPORT = "import sys, symnet_fast; symnet_fast.export(sys.argv[1], sys.argv[2], input='pixels')"
_SHAPES = ((1, 224, 224), (8, 224, 224), (8, 375, 500))
_LEAST_GAIN = 1.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a model of pairs that the release can open")
    parser.add_argument("--release", type=Path, required=True, help="where `pip install --target` put it")
    parser.add_argument("--rounds", type=int, default=7)


@torch.inference_mode()
def run(options: argparse.Namespace) -> Tables:
    with tempfile.TemporaryDirectory() as work:
        environment = os.environ | {"PYTHONPATH": str(options.release)}
        subprocess.run(
            [sys.executable, "-P", "-c", _EXPORT, options.model, f"{work}/release"], env=environment, check=True
        )
        with torch.inference_mode(False):
            symnet_fast.export(options.model, f"{work}/now", input="pixels")
        modules = {name: torch.jit.load(f"{work}/{name}") for name in ("release", "now")}
    rows, verdicts = list[Row](), list[Row]()
    with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]  # as the C++ classes run it
        for count, height, width in _SHAPES:
            pixels = torch.randint(256, (count, height, width, 3), dtype=torch.uint8)
            calls = {name: partial(module.tags, pixels, 1, "open") for name, module in modules.items()}
            torch.testing.assert_close(calls["now"]().scores, calls["release"]().scores, atol=1e-3, rtol=0)
            times, case = race(calls, options.rounds), f"{count} of {width} × {height}"  # noqa: RUF001
            gain = ratio(times["release"], times["now"])
            rows.append({"Batch": case, "Photos/s": rate(count, times["now"]), "Times the release's": gain})
            verdicts.append(verdict(f"{_LEAST_GAIN} times the release's, {case}", str(gain), gain.value >= _LEAST_GAIN))
    return {"speed": rows, TARGETS: verdicts}
