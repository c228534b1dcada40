"""Few-shot recognition with and without SymNet's transforms, as `symnet few-shot` measures it."""

import argparse
from pathlib import Path

import symnet_fast
from bench.record import Figure, Row, Tables

_COLUMNS = {"plain": ("Plain features", ".1f"), "symnet": ("With SymNet", ".1f"), "gain": ("Gain", "+.1f")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path)
    parser.add_argument("--features", type=Path)
    parser.add_argument("--classes", type=Path)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--episodes", type=int, default=30)


def run(options: argparse.Namespace) -> Tables:
    given = {name: getattr(options, name) for name in ("features", "classes", "epochs", "episodes")}
    result, rows = symnet_fast.few_shot(options.data, **given), list[Row]()
    for classes in ("novel", "all"):
        for shots, found in result["shots"].items():
            rows.append({"Classes": classes, "Shots": shots})
            for kind, (title, style) in _COLUMNS.items():
                mean, interval = (round(100 * found[classes][kind][part], 3) for part in ("mean", "interval"))
                rows[-1][title] = Figure(mean, interval, options.episodes, "mean with a 95% interval", style)
    return {"accuracy": rows}
