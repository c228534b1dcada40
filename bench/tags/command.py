"""Measures calibration, thresholds, unknown inputs, label review or groups, with one row for each feature file."""

import argparse
import warnings
from pathlib import Path

from bench.record import Row, Tables, percent_of
from bench.tags import measures
from symnet_fast import SymNetWarning
from symnet_fast.cli.flags import settings_in

MEASURES = {
    "scores": measures.scores,
    "new-stock": measures.new_stock,
    "seen-val": measures.seen_val,
    "unknown": measures.unknown,
    "new-objects": measures.new_objects,
    "review": measures.review,
    "groups": measures.groups,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("measures", type=_measures, help=f"any of {', '.join(MEASURES)}, joined by commas")
    parser.add_argument("labels", type=Path)
    parser.add_argument("features", type=Path, nargs="+")
    parser.add_argument("--others", type=Path, nargs="+", default=[], help="for unknown: each file's foreign inputs")
    parser.add_argument("--attribute-column", action="append", default=[], help="for groups")
    parser.add_argument("--object-column")
    parser.add_argument("--split", choices=["val", "test"], default="val")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", metavar="NAME=VALUE", help="change the default recipe")


def run(options: argparse.Namespace) -> Tables:
    """One table, in percent, with the measures side by side."""
    warnings.simplefilter("ignore", SymNetWarning)
    columns = {"attribute_column": options.attribute_column, "object_column": options.object_column}
    cases = [
        measures.Case(options.labels, features, others, columns, options.split, settings_in(options.set))
        for features, others in zip(options.features, options.others or [None] * len(options.features), strict=True)
    ]
    rows: list[Row] = []
    for case in cases:
        rows.append({"Features": case.features.stem})
        for name in options.measures:
            runs = [MEASURES[name](case, seed) for seed in range(options.seeds)]
            for column in runs[0]:
                values = [run[column] for run in runs]
                rows[-1][column] = None if None in values else percent_of(values)  # no precision if none is accepted
    return {"tags": rows}


def _measures(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(MEASURES):
        raise argparse.ArgumentTypeError(f"there is no measure {min(unknown)!r}")
    return text.split(",")
