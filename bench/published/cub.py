"""CUB's 50 unseen birds: every zero-shot method, beside its published accuracy."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import scipy.io

from bench.published.zero_shot import by_method
from bench.record import Figure, Row, Tables, percent_of
from symnet_fast import zsl
from symnet_fast.formats.matlab import read_variables, texts_in

# Xian, Schiele and Akata, "Zero-Shot Learning - The Good, the Bad and the Ugly", CVPR 2017, Table 3, proposed split.
PUBLISHED = {"dap": 40.0, "conse": 34.3, "latem": 49.3, "ale": 54.9, "devise": 52.0, "sje": 53.9, "eszsl": 53.9}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="xlsa17's CUB folder")
    help_ = "in place of res101.mat, a folder with CLASS.mat for each class, whose variable fc7 has a row an image"
    parser.add_argument("--by-class", type=Path, metavar="FOLDER", help=help_)


def run(options: argparse.Namespace) -> Tables:
    with tempfile.TemporaryDirectory() as folder:
        data = assembled(options.data, options.by_class, Path(folder)) if options.by_class else options.data
        entries = zsl.compare(data, random_splits=0)
    accuracy, generalized = list[Row](), list[Row]()
    for row, plain, expanded in by_method(entries):
        if published := PUBLISHED.get(plain["method"]):
            row["Published"] = Figure(published)
            row["Accuracy less published"] = percent_of([plain["unseen_accuracy"] - published / 100], "+.1f")
        accuracy.append(row)
        shares = {name.replace("_", " ").capitalize(): share for name, share in plain["generalized"].items()}
        shares["Harmonic mean with complements"] = expanded["generalized"]["harmonic_mean"]
        generalized.append({"Method": row["Method"], **{title: percent_of([share]) for title, share in shares.items()}})
    return {"accuracy": accuracy, "generalized": generalized}


def assembled(data: Path, by_class: Path, folder: Path) -> Path:
    """An xlsa17 folder. Its images are in the order of the classes' names, but it numbers the classes otherwise."""
    splits = Path(shutil.copy(data / "att_splits.mat", folder))
    names = texts_in(read_variables(splits, ("allclasses_names",))["allclasses_names"])
    blocks = [read_variables(by_class / f"{name}.mat", ("fc7",))["fc7"] for name in sorted(names)]
    labels = np.repeat(np.argsort(names) + 1, list(map(len, blocks)))
    scipy.io.savemat(folder / "res101.mat", {"features": np.concatenate(blocks).T, "labels": labels[:, None]})
    return folder
