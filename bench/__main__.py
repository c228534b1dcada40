"""Runs a benchmark and prints its tables, or with `docs` writes the saved results into the manual."""

import argparse
import ast
import importlib
import shlex
import sys
from pathlib import Path

from bench.record import RESULTS, TARGETS, Result, Tables
from bench.tables import markdown

PROGRAM = "python -m bench"

# Each module has `add_arguments(parser)` and `run(options) -> Tables`. A long run may instead yield its tables so far,
# which are saved each time. Only the chosen module is imported, since each needs other packages.
COMMANDS = {
    "precisions": "bench.precisions.compare",
    "cpu": "bench.cpu",
    "memory": "bench.memory",
    "rounding": "bench.precisions.trained",
    "streaming": "bench.streaming",
    "photos": "bench.photos.cases",
    "bulk": "bench.photos.bulk",
    "cluster": "bench.photos.cluster",
    "latency": "bench.latency",
    "deployment": "bench.cpp.deployment",
    "torchscript": "bench.cpp.torchscript",
    "embedding": "bench.cpp.embedding",
    "training": "bench.training",
    "gpu": "bench.gpu.command",
    "accuracy": "bench.accuracy.pairs",
    "attributes": "bench.accuracy.attributes",
    "distill": "bench.distilling.command",
    "fine-tune": "bench.distilling.fine_tune",
    "distill-steps": "bench.distilling.steps",
    "tags": "bench.tags.command",
    "drift": "bench.new_stock.command",
    "names": "bench.few_labels.command",
    "retrieval": "bench.retrieval",
    "ablations": "bench.ablations",
    "few-shot": "bench.few_shot",
    "cub": "bench.published.cub",
    "awa": "bench.published.awa",
    "apascal": "bench.published.apascal",
    "axioms": "bench.published.axioms",
    "docs": "bench.pages",
}


def main(arguments: list[str]) -> None:
    name = _chosen(arguments)
    module, saving = importlib.import_module(COMMANDS[name]), _saving_options(name)
    parser = argparse.ArgumentParser(
        f"{PROGRAM} {name}", description=module.__doc__, parents=[saving], allow_abbrev=False
    )
    module.add_arguments(parser)
    options = parser.parse_args(arguments[1:])
    if options.save or options.save_as:
        options.results.mkdir(parents=True, exist_ok=True)
        options.result_file = options.results / f"{options.save_as or name}.json"
    command = f"{PROGRAM} {shlex.join([name, *map(without_folder, saving.parse_known_args(arguments[1:])[1])])}"

    outcome, tables = module.run(options), Tables()
    try:
        for tables in [outcome] if isinstance(outcome, dict) else outcome:
            if options.result_file is not None:
                _save(command, tables, options.result_file)
    finally:
        for title, rows in tables.items():
            if rows:
                print(f"{title}\n\n{markdown(rows)}\n", flush=True)


def without_folder(word: str) -> str:
    """A result names its input files, but not where they lay. A hub's `owner/name` stays whole."""
    label, equals, value = word.rpartition("=")
    path = Path(value)
    return f"{label}{equals}{path.name}" if path.is_absolute() or (len(path.parts) > 1 and path.exists()) else word


def _chosen(arguments: list[str]) -> str:
    parser = argparse.ArgumentParser(PROGRAM, description=__doc__)
    choices = parser.add_subparsers(dest="name", required=True, metavar="NAME")
    for name, module_name in COMMANDS.items():
        choices.add_parser(name, help=_summary(module_name), add_help=False)
    return parser.parse_args(arguments[:1]).name


def _saving_options(name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.set_defaults(save=False, save_as=None, result_file=None)
    if name != "docs":
        parser.add_argument("--save", action="store_true", help=f"write {name}.json in the results folder")
        parser.add_argument("--save-as", metavar="RESULT", help="write RESULT.json there")
        parser.add_argument("--results", type=Path, default=RESULTS, metavar="FOLDER", help="bench/results by default")
    return parser


def _save(command: str, tables: Tables, path: Path) -> None:
    from bench.machine import describe_machine  # it loads torch, which `docs` and the help do without

    kept = {title: rows for title, rows in tables.items() if rows and title != TARGETS}
    Result(command, describe_machine(), kept).save(path)


def _summary(module_name: str) -> str:
    """The module's docstring, read without importing it."""
    source = Path(__file__).parents[1].joinpath(*module_name.split(".")).with_suffix(".py")
    if not source.exists():
        return ""
    return (ast.get_docstring(ast.parse(source.read_bytes())) or "").partition("\n")[0].replace("%", "%%")


if __name__ == "__main__":
    main(sys.argv[1:])
