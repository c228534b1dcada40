"""Animals with Attributes: every zero-shot method, on the standard class split and on random ones."""

import argparse
from operator import sub
from pathlib import Path

from bench.published.zero_shot import by_method
from bench.record import Tables, percent_of
from symnet_fast import zsl


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="an AwA folder with features")
    parser.add_argument("--splits", type=int, default=5, help="how many random class splits to add")


def run(options: argparse.Namespace) -> Tables:
    rows = []
    for row, *entries in by_method(zsl.compare(options.data, random_splits=options.splits)):
        plain, expanded = (entry["random_splits"] for entry in entries)
        if plain:
            row["Random splits"] = percent_of(plain)
            row["Complements' gain there"] = percent_of(map(sub, expanded, plain), "+.1f")
        rows.append(row)
    return {"accuracy": rows}
