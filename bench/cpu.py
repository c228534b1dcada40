"""Runs the CPU benchmarks and prints the report. A full run also replaces the files in bench/results."""

import sys

import torch

from bench.evaluation import measure_evaluation
from bench.report import markdown
from bench.runs import begin, is_full_run, publish
from bench.scoring import measure_preset, measure_working_memory


@torch.no_grad()
def main() -> None:
    options, results = begin("python -m bench", __doc__, 7, "onnxruntime")
    if is_full_run():
        print("measuring memory", file=sys.stderr)
        results["working_mib"] = measure_working_memory("mit-states", [2048, 8192, 32768])
        results["evaluation"] = measure_evaluation(images=5000)
    for preset in options.presets:
        print(f"timing {preset}", file=sys.stderr)
        results["cases"] += measure_preset(preset, options.batches, options.rounds)
    publish("cpu", results, markdown(results))


if __name__ == "__main__":
    main()
