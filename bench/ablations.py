"""The paper's ablations, as `symnet ablate` trains them."""

import argparse
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import symnet_fast
from bench.record import Row, Tables, percent_of
from symnet_fast.tagging.figures import HEADLINES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", type=Path)
    parser.add_argument("features", type=Path)
    parser.add_argument("--only", nargs="+", default=[], metavar="ABLATION")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=1)


def run(options: argparse.Namespace) -> Tables:
    runs = symnet_fast.ablate(
        options.labels, features=options.features, only=options.only, epochs=options.epochs, seeds=options.seeds
    )
    rows: list[Row] = []
    for name, group in groupby(runs, itemgetter("ablation")):
        own = list(group)
        figures = {title: percent_of(run[key] for run in own) for key, title in HEADLINES.items() if key in own[0]}
        rows.append({"Ablation": f"`{name}`", **figures})
    return {"ablations": rows}
