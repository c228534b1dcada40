"""Trains and calibrates the SymNet that reads a student's features."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.model.acceptance import NEVER
from symnet_fast.model.symnet import SymNet
from symnet_fast.progress import Progress, silent
from symnet_fast.training.batches import Taught
from symnet_fast.training.operating_points import Judged, calibrate_without_bias, exact_scorer, logits_of
from symnet_fast.training.recipes import find_recipe
from symnet_fast.training.trainer import Trainer

_CHANGES = {"epochs": 20, "text_prior": False, "linear_head": False}


class Stage(NamedTuple):
    data: Dataset  # with the student's features. Its train rows say which pairs are seen
    taught: Taught


def fit_symnet(
    teacher: SymNet, stages: Sequence[Stage], seed: int, device: torch.device, progress: Progress
) -> tuple[SymNet, SymNet]:
    """Returns the model that was calibrated on the first stage's val rows, and the one to keep.

    As in `train`, a second stage trains again with the train rows that were lent for calibration.
    """
    recipe = find_recipe(None, teacher.kind).changed(_CHANGES)
    if teacher.is_from_names:  # its few labels say little of which pairs are common, or new
        recipe = recipe.changed({"pair_correction": False})
    (data, taught), *later = stages
    if "train" not in data.split:
        data = _with_teachers_pairs(data, taught, teacher)
    with TemporaryDirectory() as folder:  # this is over too soon to be worth resuming
        trainer = Trainer(data, recipe, None, seed, device, taught=taught, known_pairs=teacher.known_pairs)
        kept = calibrated = trainer.fit(Path(folder, "first"), progress, silent)
        if teacher.is_from_names:
            val = data.only("val")
            logits = logits_of(exact_scorer(kept), val.features)
            calibrate_without_bias(kept, [Judged(*logits, kept.pair_prior, val.attribute, val.object)], val.features)
        for data, taught in later:
            shortened = recipe.changed({"epochs": calibrated.training_record["best_epoch"]})
            trainer = Trainer(data, shortened, None, seed, device, taught=taught, known_pairs=teacher.known_pairs)
            kept = trainer.refit(calibrated, Path(folder, "second"), progress, silent)
    return calibrated, kept


def without_thresholds(model: SymNet) -> None:
    """Those that were fitted to a teacher's tags would promise agreement with it, and pass for precision."""
    if model.calibration is not None:
        model.calibration.thresholds.fill_(NEVER)
    if model.group_thresholds is not None:
        model.group_thresholds.fill_(NEVER)


def _with_teachers_pairs(held_out: Dataset, taught: Taught, teacher: SymNet) -> Dataset:
    """With no labels, the teacher's tags stand for train rows. A pair that it never saw stays unseen."""
    tagged = taught.likeliest(teacher)
    if teacher.kind == "pairs" and (is_seen := teacher.seen_pairs.cpu().numpy().ravel()[tagged.pair]).any():
        tagged = tagged.rows(is_seen)
    members = ("features", "attribute", "object", "split")
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(tagged, name), getattr(held_out, name)]) for name in members
    }
    return replace(held_out, **joined)
