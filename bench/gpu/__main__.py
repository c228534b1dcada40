"""Runs the GPU benchmark and prints the report. It saves the report, its figures and a plot after every case."""

import argparse
import json
import platform
import sys
from pathlib import Path
from typing import Any

import symnet_fast._C as _C
import torch
import triton

import symnet_fast
from bench.gpu import cases, measure, report
from bench.models import PRESETS
from symnet_fast.ops import backends


@torch.no_grad()
def main(arguments: list[str], device_name: str = "cuda") -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "results", help="a folder")
    parser.add_argument("--name", help="of the files; by default gpu, and none are written for some of the presets")
    parser.add_argument("--headline", action="store_true", help="only the fused distances at mit-states, in a minute")
    parser.add_argument("--triton-tilings", action="store_true", help="only time other block sizes for Triton")
    options = parser.parse_args(arguments)
    if reason := backends.BACKENDS["triton" if options.triton_tilings else "cuda"].why_missing():
        parser.error(reason)
    device = backends.find_device(device_name)
    if options.triton_tilings:
        print(json.dumps({preset: cases.try_triton_tilings(preset, device) for preset in options.presets}, indent=1))
        return

    versions = [f"{package.__name__} {package.__version__}" for package in (symnet_fast, torch, triton)]
    versions += [f"Python {platform.python_version()}", _C.build_info()["cuda"]["compiler"]]
    presets = [cases.HEADLINE] if options.headline else options.presets
    chosen = ["--headline"] if options.headline else [] if presets == PRESETS else ["--presets", *presets]
    name = options.name or (None if chosen else "gpu")
    results: dict[str, Any] = {
        "command": " ".join([parser.prog, *chosen]),
        "machine": measure.machine() | {"Versions": ", ".join(versions)},
        "product_tflops": cases.product_tflops(device),
        "cases": [],
        "working_mib": {},
    }

    def save() -> None:
        if name:
            report.save(results, options.out, name)

    for preset in presets:
        for case in cases.measure_preset(preset, device, options.headline):
            results["cases"] = [*(other for other in results["cases"] if other is not case), case]
            save()
    if not options.headline:
        results["working_mib"] = {preset: cases.working_mib(preset, device) for preset in presets}
    if cases.HEADLINE in presets:
        results["single_image_us"] = cases.single_image_microseconds(device)
    save()
    print(report.markdown(results, name))
    if any(case["failures"] for case in results["cases"]):
        raise SystemExit("some contenders failed")


if __name__ == "__main__":
    main(sys.argv[1:])
