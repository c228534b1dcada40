"""Runs the CPU benchmarks and prints the report. A full run also replaces the files in bench/results."""

import argparse
import json
import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import threadpoolctl
import torch

from bench.evaluation import measure_evaluation
from bench.models import PRESETS
from bench.report import markdown
from bench.scoring import measure_preset, measure_working_memory
from symnet_fast.workflows.info import describe_installation


def describe_machine() -> dict[str, str]:
    info = describe_installation()
    processor = re.findall(r"(?:model name|cpu family|model)\s*: (.*)", Path("/proc/cpuinfo").read_text())
    blas = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
    packages = ("symnet_fast", "torch", "numpy", "onnxruntime")
    return {
        "Processor": "{2} (family {0}, model {1})".format(*processor) if len(processor) > 2 else platform.machine(),
        "Threads": str(info["threads"]),
        "Kernel": f"{info['instruction_set']}, built by {info['compiler']}",
        "NumPy's BLAS": ", ".join(f"{p['internal_api']} {p['version']} ({p.get('architecture')})" for p in blas),
        "Versions": ", ".join([f"Python {info['python']}", *(f"{name} {version(name)}" for name in packages)]),
    }


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32, 1024])
    parser.add_argument("--rounds", type=int, default=7)
    options, full_run = parser.parse_args(), len(sys.argv) == 1

    command = " ".join([parser.prog, *sys.argv[1:]])
    results: dict[str, Any] = {"command": command, "machine": describe_machine(), "rounds": options.rounds, "cases": []}
    if full_run:
        print("measuring memory", file=sys.stderr)
        results["working_mib"] = measure_working_memory("mit-states", [2048, 8192, 32768])
        results["evaluation"] = measure_evaluation(images=5000)
    for preset in options.presets:
        print(f"timing {preset}", file=sys.stderr)
        results["cases"] += measure_preset(preset, options.batches, options.rounds)
    report = markdown(results)
    print(report)
    if full_run:
        folder = Path(__file__).with_name("results")
        folder.mkdir(exist_ok=True)
        (folder / "cpu.json").write_text(json.dumps(results, indent=1) + "\n")
        (folder / "cpu.md").write_text(report)


if __name__ == "__main__":
    main()
