"""The options and the result files of a CPU benchmark over presets and batch sizes."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from bench.machine import describe_machine
from bench.models import PRESETS


def begin(
    command: str, description: str | None, rounds: int, *rivals: str
) -> tuple[argparse.Namespace, dict[str, Any]]:
    """The command line's options, and results that have no cases yet."""
    parser = argparse.ArgumentParser(prog=command, description=description)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32, 1024])
    parser.add_argument("--rounds", type=int, default=rounds)
    options, typed = parser.parse_args(), " ".join([command, *sys.argv[1:]])
    return options, {"command": typed, "machine": describe_machine(*rivals), "rounds": options.rounds, "cases": []}


def is_full_run() -> bool:
    return len(sys.argv) == 1


def publish(name: str, results: dict[str, Any], report: str) -> None:
    """Only a full run replaces the files in bench/results."""
    print(report)
    if is_full_run():
        folder = Path(__file__).with_name("results")
        folder.mkdir(exist_ok=True)
        (folder / f"{name}.json").write_text(json.dumps(results, indent=1) + "\n")
        (folder / f"{name}.md").write_text(report)
