"""From a label table, with images or features, to a saved model."""

import csv
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.backbones.text_encoder import encode_names
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.splits import hold_out_validation
from symnet_fast.datasets.word_vectors import read_word_vectors
from symnet_fast.errors import SymNetError, require_choice, warn
from symnet_fast.files import StrPath, replacing, require_output
from symnet_fast.model.presets import find_preset
from symnet_fast.model.symnet import SymNet
from symnet_fast.ops.backends import find_device
from symnet_fast.progress import Progress, silent
from symnet_fast.training.ablations import ABLATIONS, ablated
from symnet_fast.training.grid import STEPS
from symnet_fast.training.recipes import Recipe, find_recipe
from symnet_fast.training.state import saved_settings
from symnet_fast.training.trainer import History, Trainer
from symnet_fast.workflows.inputs import Reading, labelled


def checkpoint_path(out: StrPath) -> Path:
    return Path(f"{out}.checkpoint")


def log_path(out: StrPath) -> Path:
    return Path(f"{out}.log.csv")


def train(
    data: StrPath,
    *,
    features: StrPath | None = None,
    out: StrPath,
    classes: StrPath | None = None,
    preset: str | None = None,
    ablation: str | None = None,
    word_vectors: StrPath | None = None,
    text_encoder: str | None = None,
    backbone: str | None = None,
    resize: str | None = None,
    cache: bool = True,
    on_error: str = "stop",
    epochs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    step: str = "auto",
    refit: bool = False,
    resume: bool = False,
    progress: Progress = silent,
    on_epoch: Callable[[dict[str, float]], None] = silent,
) -> SymNet:
    """Trains a SymNet, saves it to `out` and returns it. `on_epoch` receives each row of the loss log."""
    changes = {**(settings or {}), **({} if epochs is None else {"epochs": epochs})}
    find_recipe(preset).changed(changes)  # the recipe depends on the data, but a mistake should not wait for it
    require_choice("step", step, STEPS)
    require_choice("ablation", ablation or "none", ABLATIONS)
    if seed < 0:
        raise SymNetError(f"seed must be at least 0, got {seed}")
    require_one_source(word_vectors, text_encoder)
    target = find_device(device)
    out, checkpoint, log = (
        require_output(path, (data, features, classes, word_vectors))
        for path in (out, checkpoint_path(out), log_path(out))
    )
    refit_checkpoint = checkpoint.with_suffix(".refit.checkpoint")
    if not checkpoint.exists():
        refit_checkpoint.unlink(missing_ok=True)  # it goes with the first checkpoint, which the user has deleted
    if checkpoint.exists() and not resume:
        raise SymNetError(f"{checkpoint} holds an unfinished run; continue it with --resume, or delete it")
    if resume and not checkpoint.exists():
        warn(f"there is no checkpoint {checkpoint}, so training starts from the beginning")
    if preset is not None and find_preset(preset).uses_glove and word_vectors is None and text_encoder is None:
        warn(f"the {preset} preset was tuned with GloVe vectors; without --word-vectors, attributes are one-hot")

    reading = Reading(None, backbone, device, cache, on_error, resize)
    dataset, record = labelled(data, features, reading, progress, default_split="train", classes=classes)
    dataset = with_validation(dataset, data, seed)
    recipe = _recipe(preset, ablation, changes, dataset.is_multi_attribute, checkpoint)
    words = attribute_vectors(dataset, word_vectors, text_encoder)

    def after_epoch(history: History) -> None:
        _write_log(log, history)
        on_epoch(history[-1])

    model = Trainer(dataset, recipe, words, seed, target, step).fit(checkpoint, progress, after_epoch)
    _write_log(log, model.training_record["history"])  # a kill may have come between a checkpoint and its log
    if refit:
        everything = replace(dataset, split=np.where(dataset.split == "val", "train", dataset.split))
        again = Trainer(
            everything, recipe.changed({"epochs": model.training_record["best_epoch"]}), words, seed, target, step
        )
        model = again.refit(model, refit_checkpoint, progress, lambda history: on_epoch(history[-1]))
    model.backbone = record
    model.save(out)
    refit_checkpoint.unlink(missing_ok=True)
    checkpoint.unlink()
    return model


def require_one_source(word_vectors: StrPath | None, text_encoder: str | None) -> None:
    if word_vectors is not None and text_encoder is not None:
        raise SymNetError("give --word-vectors or --text-encoder, not both")


def attribute_vectors(
    dataset: Dataset, word_vectors: StrPath | None, text_encoder: str | None
) -> NDArray[np.float32] | None:
    if text_encoder is not None:
        return encode_names(text_encoder, dataset.attributes)
    return None if word_vectors is None else read_word_vectors(word_vectors, dataset.attributes)


def with_validation(dataset: Dataset, data: StrPath, seed: int) -> Dataset:
    if "train" not in dataset.split:
        raise SymNetError(f"{data} has no row whose split is train")
    if "val" not in dataset.split:
        dataset = hold_out_validation(dataset, seed)
        if "val" not in dataset.split:
            raise SymNetError(f"{data} has no val rows, and too few train rows to spare any; add images")
        warn(f"{data} has no val rows, so {(dataset.split == 'val').sum()} train rows are held out for validation")
    return dataset


def _recipe(
    preset: str | None, ablation: str | None, changes: Mapping[str, Any], multi_attribute: bool, checkpoint: Path
) -> Recipe:
    recipe = find_recipe(preset, multi_attribute)
    if preset is None and checkpoint.exists():  # a run keeps its settings, even if the defaults have changed since
        recipe = recipe.changed(saved_settings(checkpoint) | {"epochs": changes.get("epochs", recipe.epochs)})
    recipe = recipe.changed(changes)
    return recipe if ablation is None else ablated(recipe, ablation, multi_attribute).changed(changes)


def _write_log(path: Path, history: History) -> None:
    with replacing(path) as partial, partial.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(history[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(history)
