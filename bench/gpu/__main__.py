"""Runs the GPU benchmark and prints the report. A full run also writes gpu.md, gpu.json and gpu.png."""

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
    parser.add_argument("--triton-tilings", action="store_true", help="only time other block sizes for Triton")
    options = parser.parse_args(arguments)
    if reason := backends.why_missing("triton" if options.triton_tilings else "cuda"):
        parser.error(reason)
    device = backends.find_device(device_name)
    if options.triton_tilings:
        print(json.dumps({preset: cases.try_triton_tilings(preset, device) for preset in options.presets}, indent=1))
        return

    versions = [f"{package.__name__} {package.__version__}" for package in (symnet_fast, torch, triton)]
    versions += [f"Python {platform.python_version()}", _C.build_info()["cuda"]["compiler"]]
    results: dict[str, Any] = {
        "command": parser.prog + ("" if options.presets == PRESETS else " --presets " + " ".join(options.presets)),
        "machine": measure.machine() | {"Versions": ", ".join(versions)},
        "single_image_us": cases.single_image_microseconds(device),
        "working_mib": {preset: cases.working_mib(preset, device) for preset in options.presets},
        "product_tflops": cases.product_tflops(device),
        "cases": [case for preset in options.presets for case in cases.measure_preset(preset, device)],
    }
    text = report.markdown(results)
    print(text)
    if options.presets == PRESETS:
        options.out.mkdir(parents=True, exist_ok=True)
        (options.out / "gpu.json").write_text(json.dumps(results, indent=1) + "\n")
        (options.out / "gpu.md").write_text(text, encoding="utf-8")
        report.plot(results, options.out / "gpu.png")


if __name__ == "__main__":
    main(sys.argv[1:])
