"""The CUDA and Triton kernels against the model as written and `torch.compile`."""

import argparse
from collections.abc import Iterator
from typing import Any

import torch

from bench.gpu import cases, report
from bench.models import PRESETS
from bench.record import Tables
from symnet_fast.ops import backends


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--headline", action="store_true", help="only the fused distances at mit-states, in a minute")
    parser.add_argument("--triton-tilings", action="store_true", help="only time other block sizes for Triton")


@torch.no_grad()
def run(options: argparse.Namespace) -> Iterator[Tables]:
    """Yields after every contender, so that a run that is cut short keeps what it had."""
    if reason := backends.BACKENDS["triton" if options.triton_tilings else "cuda"].why_missing():
        raise SystemExit(reason)
    device = backends.find_device(options.device)
    if options.triton_tilings:
        yield {
            preset: [
                {"Tiling": sizes, "Images/s": speed}
                for sizes, speed in cases.try_triton_tilings(preset, device).items()
            ]
            for preset in options.presets
        }
        return

    presets = [cases.HEADLINE] if options.headline else options.presets
    results: dict[str, Any] = {"product_tflops": cases.product_tflops(device), "cases": [], "working_mib": {}}
    for preset in presets:
        for case in cases.measure_preset(preset, device, options.headline):
            results["cases"] = [*(other for other in results["cases"] if other is not case), case]
            yield report.tables(results)
    if not options.headline:
        results["working_mib"] = {preset: cases.working_mib(preset, device) for preset in presets}
    if cases.HEADLINE in presets:
        results["single_image_us"] = cases.single_image_microseconds(device)
    yield report.tables(results)
    if options.result_file is not None:
        report.plot(results, options.result_file.with_suffix(".png"))
    if any(case["failures"] for case in results["cases"]):
        raise SystemExit("some contenders failed")
