"""Measures calibration, thresholds, unknown inputs, label review or groups, with one row for each feature file."""

import argparse
import warnings
from pathlib import Path

from bench.tags import measures
from symnet_fast import SymNetWarning
from symnet_fast.cli.flags import settings_in
from symnet_fast.cli.reports import markdown_table, mean_and_spread

MEASURES = {
    "scores": measures.scores,
    "refit": measures.refit,
    "unknown": measures.unknown,
    "new-objects": measures.new_objects,
    "review": measures.review,
    "groups": measures.groups,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.tags", description=__doc__)
    parser.add_argument("measures", help=f"any of {', '.join(MEASURES)}, joined by commas")
    parser.add_argument("labels", type=Path)
    parser.add_argument("features", type=Path, nargs="+")
    parser.add_argument("--others", type=Path, nargs="+", default=[], help="for unknown: each file's foreign inputs")
    parser.add_argument("--attribute-column", action="append", default=[], help="for groups")
    parser.add_argument("--object-column")
    parser.add_argument("--split", choices=["val", "test"], default="val")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", action="append", metavar="NAME=VALUE", help="change the default recipe")
    options = parser.parse_args()
    warnings.simplefilter("ignore", SymNetWarning)
    columns = {"attribute_column": options.attribute_column, "object_column": options.object_column}
    cases = [
        measures.Case(options.labels, features, others, columns, options.split, settings_in(options.set))
        for features, others in zip(options.features, options.others or [None] * len(options.features), strict=True)
    ]
    for measure in map(MEASURES.__getitem__, options.measures.split(",")):
        rows = []
        for case in cases:
            runs = [measure(case, seed) for seed in range(options.seeds)]
            values = {name: [run[name] for run in runs] for name in runs[0]}
            figures = {name: "undefined" if None in own else mean_and_spread(own) for name, own in values.items()}
            rows.append({"Features": case.features.stem} | figures)
        print(f"{measure.__doc__}\n\n{markdown_table(rows)}\n", flush=True)


if __name__ == "__main__":
    main()
