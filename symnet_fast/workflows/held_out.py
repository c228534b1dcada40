"""Decides which rows a run validates on, and tells the user of any that it moves."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.likeness import first_copies
from symnet_fast.datasets.splits import SPARE, hold_out_validation, with_both_groups, without_trained_copies
from symnet_fast.errors import SymNetError, log, warn
from symnet_fast.files import StrPath

_CLASSES_STAY_OUT = ". They are whole classes, which `zsl train` calibrates on; `refit` would train on them too"


def with_validation(dataset: Dataset, data: StrPath, seed: int) -> Dataset:
    """For a measurement, whose seen and unseen pairs must stay as the data has them if it has val rows."""
    held = _with_some_val_rows(dataset, data, seed, first_copies(dataset.features))
    if "val" not in dataset.split:
        warn(held_out_message(held, data))
    return held


def with_calibration_rows(dataset: Dataset, data: StrPath, seed: int, as_they_come: bool = False) -> Dataset:
    """For a model that will tag new stock. `as_they_come` looks neither for copies nor for unseen pairs."""
    if as_they_come:
        return _with_some_val_rows(dataset, data, seed, np.arange(len(dataset)))
    copies = first_copies(dataset.features)
    held = with_both_groups(_with_some_val_rows(dataset, data, seed, copies), seed, copies)
    if "val" in dataset.split and (moved := np.count_nonzero(held.split[dataset.split == "train"] == "val")):
        log.info(
            f"note: the val rows of {data} are too few of seen or of unseen pairs to set thresholds by, so {moved:,} "
            "train rows join them, and then the model is trained again with those"
        )
    is_biased = held.is_hard & (held.split == "val")
    if is_biased.sum() == (held.split == "val").sum():
        raise SymNetError(
            f"the rows of {data} were picked for being hard; also label some from `review` with `pick='random'`"
        )
    return replace(held, split=np.where(is_biased, SPARE, held.split))


def final_rows(given: Dataset, held: Dataset, name: Path, refit: bool) -> Dataset | None:
    """Returns what a second model trains on, or None if the first, which trains on `held`, is the one to keep."""
    was_split, keeps_classes_out = "val" in given.split, _holds_out_classes(held)
    if not was_split:
        refits = refit or not keeps_classes_out
        ending = ", and then the model is trained again with them" if refits else _CLASSES_STAY_OUT
        warn(held_out_message(held, name) + ending)
    if refit:
        return replace(given, split=np.where(given.split == "val", "train", given.split))
    has_lent_rows = (held.split[given.split == "train"] != "train").any()
    return given if has_lent_rows and not keeps_classes_out else None


def _holds_out_classes(dataset: Dataset) -> bool:
    trained, held = (dataset.object[dataset.split == split] for split in ("train", "val"))
    return dataset.kind == "attributes" and not np.isin(held, trained).any()


def held_out_message(dataset: Dataset, data: StrPath) -> str:
    return f"{data} has no val rows, so {(dataset.split == 'val').sum()} train rows are held out for validation"


def require_trainable(dataset: Dataset, data: StrPath) -> None:
    if "train" not in dataset.split:
        raise SymNetError(f"{data} has no row whose split is train")
    trained = dataset.attribute[dataset.split == "train"]
    if len(trained) < 2 or (trained.any(axis=0).sum() if dataset.is_multi_attribute else len(set(trained))) < 2:
        raise SymNetError("training needs rows with at least two different attributes in the train split")


def _with_some_val_rows(dataset: Dataset, data: StrPath, seed: int, copies: NDArray[np.int64]) -> Dataset:
    require_trainable(dataset, data)
    dataset = without_trained_copies(dataset, copies)
    if spare := np.count_nonzero(dataset.split == SPARE):
        log.info(f"note: {spare:,} val rows of {data} are not validated on, because train rows show the same photos")
    if "val" not in dataset.split:
        dataset = hold_out_validation(dataset, seed, copies)
    if "val" not in dataset.split:
        raise SymNetError(f"{data} has no val rows, and too few different train photos to spare any; add images")
    return dataset
