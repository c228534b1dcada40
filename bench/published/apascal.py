"""aPascal's attributes: the paper's preset and the default recipe, with and without the correlation losses."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from bench.accuracy.attributes import INVERSE_PENALTIES, logits
from bench.published.log import add_runs_argument, once
from bench.record import Figure, Row, Tables, percent_of
from symnet_fast import Scorer
from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.splits import hold_out_validation
from symnet_fast.datasets.word_vectors import read_word_vectors
from symnet_fast.metrics.attributes import aucs_of, varies
from symnet_fast.options.configs import BackboneRequest, LabelledData, Reading
from symnet_fast.progress import silent
from symnet_fast.training.recipes import Recipe, find_recipe
from symnet_fast.training.trainer import Trainer
from symnet_fast.workflows.inputs import labelled

Words = NDArray[np.float32] | None

# Each has a relative among the other classes, as most of aYahoo's have.
HELD_OUT = ("bus", "cat", "cow", "motorbike", "sofa")

_NO_CORRELATION = {"symmetry_triplet_weight": 0.0, "correlation_triplet_weight": 0.0}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="the aPY annotations, with no aYahoo images, and VOC 2008's images")
    parser.add_argument("features", type=Path, help="from `symnet extract DATA`")
    parser.add_argument("--word-vectors", type=Path, metavar="FILE", help="GloVe's, for the preset")
    parser.add_argument("--preset-epochs", type=int, metavar="N", help="stop the preset's schedule early")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only-default", action="store_true")
    add_runs_argument(parser)


def run(options: argparse.Namespace) -> Tables:
    rows, sizes = list[Row](), list[Row]()
    for split, data in splits_of(options.data, options.features).items():
        name = f"apascal-{options.features.stem}-{split.replace(' ', '-')}"
        baseline = once(options.runs, f"{name}-regression", partial(_regression, data))
        rows.append({"Split": split, "Model": "Logistic regression", "mAUC": percent_of([baseline])})
        usual = find_recipe(None, "attributes")
        maucs = [_symnet(data, usual, None, seed, options.runs, f"{name}-blended") for seed in range(options.seeds)]
        rows.append({"Split": split, "Model": "SymNet, default", "mAUC": percent_of(maucs)})
        for model, (recipe, words) in ({} if options.only_default else _contenders(data, options)).items():
            whole, without = (
                np.array([_symnet(data, own, words, seed, options.runs, name) for seed in range(options.seeds)])
                for own in (recipe, recipe.changed(_NO_CORRELATION))
            )
            figures = {"mAUC": percent_of(whole), "Without the correlation losses": percent_of(without)}
            rows.append({"Split": split, "Model": model, **figures, "Their gain": percent_of(whole - without, "+.1f")})
        counts = {f"{part.capitalize()} boxes": len(data.only(part)) for part in ("train", "val", "test")}
        counts["Attributes that vary in test"] = int(varies(data.only("test").present).sum())
        sizes.append({"Split": split, **{title: Figure(count, style=",.0f") for title, count in counts.items()}})
    return {"mauc": rows, "splits": sizes}


def _contenders(data: Dataset, options: argparse.Namespace) -> dict[str, tuple[Recipe, Words]]:
    preset = find_recipe("apy", "attributes")
    preset = preset.changed({"epochs": options.preset_epochs or preset.epochs})
    words = read_word_vectors(options.word_vectors, data.attributes) if options.word_vectors else None
    return {
        "SymNet, `linear_head=false`": (find_recipe(None, "attributes").changed({"linear_head": False}), None),
        f"SymNet, `apy` preset, {preset.epochs} epochs": (preset, words),
    }


def splits_of(folder: Path, features: Path) -> dict[str, Dataset]:
    """Every contender and seed has the same val rows, which come out of the training part."""
    given = LabelledData(folder, features, reading=Reading(on_error="skip"))
    data = labelled(given, resolve_backbone(BackboneRequest()))[0]
    is_held_out = np.isin(data.object, [data.objects.index(name) for name in HELD_OUT])
    by_class = data.rows(is_held_out == (data.split == "test"))
    return {"own": hold_out_validation(data, seed=0), "new classes": hold_out_validation(by_class, seed=0)}


def _symnet(data: Dataset, recipe: Recipe, words: Words, seed: int, runs: Path, name: str) -> float:
    name += "" if words is None else "-words"
    name += f"-{recipe.optimizer}{recipe.epochs}-correlation{recipe.weights.correlation_triplet:g}-seed{seed}"

    def measure() -> dict[str, float]:
        checkpoint = runs / f"{name}.checkpoint"
        model = Trainer(data, recipe, words, seed, torch.device("cpu")).fit(checkpoint, silent, silent)
        checkpoint.unlink()
        test, record = data.only("test"), model.training_record
        mauc = _mauc(test, Scorer(model).attribute_logits(test.features).numpy())
        return {"test": mauc, "val": record["validation"]["mauc"], "best_epoch": record["best_epoch"]}

    return once(runs, name, measure)["test"]


def _regression(data: Dataset) -> float:
    train, val, test = map(data.only, ("train", "val", "test"))
    best = max(INVERSE_PENALTIES, key=lambda inverse: _mauc(val, logits(train, val, inverse)))
    return _mauc(test, logits(train, test, best))


def _mauc(rows: Dataset, scores: NDArray[np.floating]) -> float:
    return float(np.nanmean(aucs_of(rows.present, scores)))
