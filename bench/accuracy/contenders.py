"""Trains each contender on a split's train and val rows, and measures its AUC on the rows that are asked for."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from bench.accuracy.visual_product import Settings, VisualProduct
from symnet_fast import Scorer, SymNet
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.options.choices import WORLDS
from symnet_fast.options.groups import Labelled
from symnet_fast.progress import silent
from symnet_fast.tagging.figures import Counting, score_split
from symnet_fast.training.recipes import Recipe, find_recipe
from symnet_fast.training.trainer import Trainer
from symnet_fast.training.validation import PairValidation

Aucs = dict[str, dict[str, float]]  # by contender and world

_CPU = torch.device("cpu")


def visual_product(data: Dataset, split: str, seed: int, settings: dict[str, Any]) -> Aucs:
    model, name = VisualProduct(data, Settings(**settings), seed), "Visual Product"
    name += ", with the pair correction" * settings.get("corrected", False)
    return {name: {world: model.auc(data.only(split), world) for world in WORLDS}}


def default_recipe(data: Dataset, split: str, seed: int, settings: dict[str, Any]) -> Aucs:
    """RMD alone is the same model without its attribute head, calibrated again."""
    model = _trained(data, find_recipe(None).changed(settings), seed)
    aucs = {"SymNet, default": _aucs(model, data, split)}
    model.attribute_head, model.architecture = None, replace(model.architecture, head_share=0.0)
    model.gamma.fill_(1)
    PairValidation(data.only("val"), torch.from_numpy(data.only("train").pair_counts()).float(), True, _CPU).calibrate(
        model
    )
    return aucs | {"SymNet, default, RMD alone": _aucs(model, data, split)}


def papers_recipe(data: Dataset, split: str, seed: int, settings: dict[str, Any]) -> Aucs:
    """The preset whose vocabulary and protocol are nearest to a catalogue's."""
    model = _trained(data, find_recipe("ut-zappos-generalized").changed(settings), seed)
    return {"SymNet, the paper's recipe": _aucs(model, data, split)}


def _trained(data: Dataset, recipe: Recipe, seed: int) -> SymNet:
    with tempfile.TemporaryDirectory() as folder:
        return Trainer(data, recipe, None, seed, _CPU).fit(Path(folder, "checkpoint"), silent, silent)


def _aucs(model: SymNet, data: Dataset, split: str) -> dict[str, float]:
    scored = score_split(model, Scorer(model), data, split, Labelled("the table"))
    return {world: scored.pair_figures(world, Counting())["auc"] for world in WORLDS}
