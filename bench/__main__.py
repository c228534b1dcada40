"""Runs the CPU benchmarks and prints the report. A full run also replaces the files in bench/results."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import torch

from bench.evaluation import measure_evaluation
from bench.machine import describe_machine
from bench.models import PRESETS
from bench.report import markdown
from bench.scoring import measure_preset, measure_working_memory


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32, 1024])
    parser.add_argument("--rounds", type=int, default=7)
    options, full_run = parser.parse_args(), len(sys.argv) == 1

    command = " ".join([parser.prog, *sys.argv[1:]])
    results: dict[str, Any] = {
        "command": command,
        "machine": describe_machine("onnxruntime"),
        "rounds": options.rounds,
        "cases": [],
    }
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
