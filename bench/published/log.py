"""Keeps each finished run of a long benchmark, so that the same command goes on where it stopped."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

Result = TypeVar("Result")


def add_runs_argument(parser: argparse.ArgumentParser) -> None:
    help_ = "keeps the finished runs; delete it after changing the code or the data"
    parser.add_argument("--runs", type=Path, default=Path("runs"), metavar="FOLDER", help=help_)


def once(folder: Path, name: str, measure: Callable[[], Result]) -> Result:
    """The result must suit JSON. Each run has a file of its own, so processes can share the work."""
    path = folder / f"{name}.json"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(measure()))
    return cast(Result, json.loads(path.read_text()))
