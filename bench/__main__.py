"""Runs a benchmark and prints its tables, or with `docs` writes the saved results into the manual."""

import argparse
import ast
import importlib
import os
import shlex
import sys
from pathlib import Path

from bench.record import RESULTS, TARGETS, Result
from bench.tables import markdown

PROGRAM = "python -m bench"

# Each module has `add_arguments(parser)` and `run(options) -> Tables`. Only the chosen one is imported, since each
# needs other packages.
COMMANDS = {
    "precisions": "bench.precisions.compare",
    "cpu": "bench.cpu",
    "memory": "bench.memory",
    "rounding": "bench.precisions.trained",
    "streaming": "bench.streaming",
    "photos": "bench.photos.cases",
    "latency": "bench.latency",
    "deployment": "bench.cpp.deployment",
    "embedding": "bench.cpp.embedding",
    "training": "bench.training",
    "gpu": "bench.gpu.command",
    "accuracy": "bench.accuracy.pairs",
    "attributes": "bench.accuracy.attributes",
    "tags": "bench.tags.command",
    "retrieval": "bench.retrieval",
    "cub": "bench.published.cub",
    "awa": "bench.published.awa",
    "apascal": "bench.published.apascal",
    "axioms": "bench.published.axioms",
    "docs": "bench.pages",
}


def main(arguments: list[str]) -> None:
    chooser = argparse.ArgumentParser(PROGRAM, description=__doc__)
    choices = chooser.add_subparsers(dest="name", required=True, metavar="NAME")
    for name, module_name in COMMANDS.items():
        choices.add_parser(name, help=_summary(module_name), add_help=False)
    name = chooser.parse_args(arguments[:1]).name
    module = importlib.import_module(COMMANDS[name])

    saving = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    if name != "docs":
        saving.add_argument("--save", action="store_true", help=f"write {name}.json in the results folder")
        saving.add_argument("--save-as", metavar="RESULT", help="write RESULT.json there")
        saving.add_argument("--results", type=Path, default=RESULTS, metavar="FOLDER", help="bench/results by default")
    parser = argparse.ArgumentParser(f"{PROGRAM} {name}", description=module.__doc__, parents=[saving])
    parser.allow_abbrev = False
    module.add_arguments(parser)
    options = parser.parse_args(arguments[1:])
    tables = module.run(options)
    for title, rows in tables.items():
        print(f"{title}\n\n{markdown(rows)}\n" if rows else "", end="\n" if rows else "", flush=True)
    if name != "docs" and (options.save or options.save_as):
        from bench.machine import describe_machine

        words = [name, *map(without_folder, saving.parse_known_args(arguments[1:])[1])]
        kept = {title: rows for title, rows in tables.items() if title != TARGETS}
        options.results.mkdir(parents=True, exist_ok=True)
        result = Result(f"{PROGRAM} {shlex.join(words)}", describe_machine(), kept)
        result.save(options.results / f"{options.save_as or name}.json")


def without_folder(word: str) -> str:
    """A result names its input files, but not where they lay."""
    label, equals, value = word.rpartition("=")
    is_path = os.path.isabs(value) or (os.sep in value and os.path.exists(value))
    return f"{label}{equals}{Path(value).name}" if is_path else word


def _summary(module_name: str) -> str:
    """The module's docstring, read without importing it."""
    source = Path(__file__).parents[1].joinpath(*module_name.split(".")).with_suffix(".py")
    if not source.exists():
        return ""
    return (ast.get_docstring(ast.parse(source.read_bytes())) or "").partition("\n")[0].replace("%", "%%")


if __name__ == "__main__":
    main(sys.argv[1:])
