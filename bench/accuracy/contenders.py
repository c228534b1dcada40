"""Trains each contender on a split's train and val rows, and measures its AUC on the rows that are asked for."""

import functools
import sys
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.accuracy.visual_product import Settings, VisualProduct
from symnet_fast import Scorer, SymNet
from symnet_fast.backbones.text_tower import caption_vectors, name_vectors
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.metrics import generalized
from symnet_fast.model.config import BackboneRecord
from symnet_fast.model.scores import text_logits
from symnet_fast.options.choices import WORLDS
from symnet_fast.options.configs import LabelledData
from symnet_fast.progress import silent
from symnet_fast.tagging.figures import Counting, score_split
from symnet_fast.training.recipes import Recipe, find_recipe
from symnet_fast.training.trainer import Trainer
from symnet_fast.training.validation import PairValidation

Aucs = dict[str, dict[str, float]]  # by contender and world

_CPU = torch.device("cpu")
_name_vectors, _caption_vectors = functools.cache(name_vectors), functools.cache(caption_vectors)


def visual_product(
    data: Dataset, backbone: BackboneRecord | None, split: str, seed: int, settings: dict[str, Any]
) -> Aucs:
    model, name = VisualProduct(data, Settings(**settings), seed), "Visual Product"
    name += ", with the pair correction" * settings.get("corrected", False)
    return {name: {world: model.auc(data.only(split), world) for world in WORLDS}}


def default_recipe(
    data: Dataset, backbone: BackboneRecord | None, split: str, seed: int, settings: dict[str, Any]
) -> Aucs:
    """Then the same model without its text prior, and without its attribute head too, each calibrated again."""
    recipe, names = find_recipe(None).changed(settings), (tuple(data.attributes), tuple(data.objects))
    has_text = backbone is not None and backbone.has_text_tower and recipe.text_prior
    model = _trained(data, recipe, seed, _name_vectors(backbone.name, *names, _CPU) if backbone and has_text else None)
    validation = PairValidation(
        data.only("val"), torch.from_numpy(data.only("train").pair_counts()).float(), True, _CPU
    )

    def calibrated_again() -> dict[str, float]:
        model.text_vectors = model.text_weights = None
        model.gamma.fill_(1)
        validation.calibrate(model)
        return _aucs(model, data, split)

    aucs = {"SymNet, default": _aucs(model, data, split)}
    if has_text:
        aucs["SymNet, default, no text prior"] = calibrated_again()
    model.attribute_head, model.architecture = None, replace(model.architecture, head_share=0.0)
    return aucs | {"SymNet, default, RMD alone": calibrated_again()}


def text_tower_alone(
    data: Dataset, backbone: BackboneRecord | None, split: str, seed: int, settings: dict[str, Any]
) -> Aucs:
    """The backbone's own logit for each pair's caption, with no training."""
    if backbone is None or not backbone.has_text_tower:
        print("These features have no text tower, so there is no untrained contender", file=sys.stderr)
        return {}
    captions = _caption_vectors(backbone.name, tuple(product(data.attributes, data.objects)), _CPU)
    rows, seen = data.only(split), data.pairs_in("train").ravel()
    scores = text_logits(torch.from_numpy(rows.features).float(), captions)
    candidates = {"closed": seen | data.pairs_in(split).ravel(), "open": np.ones_like(seen)}
    return {"No training": {world: generalized(scores, rows.pair, seen, candidates[world]).auc for world in WORLDS}}


def papers_recipe(
    data: Dataset, backbone: BackboneRecord | None, split: str, seed: int, settings: dict[str, Any]
) -> Aucs:
    """The preset whose vocabulary and protocol are nearest to a catalogue's."""
    model = _trained(data, find_recipe("ut-zappos-generalized").changed(settings), seed)
    return {"SymNet, the paper's recipe": _aucs(model, data, split)}


def _trained(data: Dataset, recipe: Recipe, seed: int, text_vectors: torch.Tensor | None = None) -> SymNet:
    with tempfile.TemporaryDirectory() as folder:
        return Trainer(data, recipe, None, seed, _CPU).fit(Path(folder, "checkpoint"), silent, silent, text_vectors)


def _aucs(model: SymNet, data: Dataset, split: str) -> dict[str, float]:
    scored = score_split(model, Scorer(model), data, split, LabelledData("the table"))
    return {world: scored.pair_figures(world, Counting())["auc"] for world in WORLDS}
