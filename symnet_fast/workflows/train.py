"""From a label table, with images or features, to a saved model."""

import csv
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.backbones.reader import FeatureReader
from symnet_fast.backbones.text_encoder import encode_names
from symnet_fast.backbones.text_tower import name_vectors
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.digests import digests_of
from symnet_fast.datasets.splits import hold_out_validation
from symnet_fast.datasets.vocabulary import without_rare_labels
from symnet_fast.datasets.word_vectors import read_word_vectors
from symnet_fast.errors import SymNetError, require_choice, warn
from symnet_fast.files import StrPath, replacing
from symnet_fast.model.config import BackboneRecord
from symnet_fast.model.presets import find_preset
from symnet_fast.model.symnet import SymNet
from symnet_fast.ops.backends import find_device
from symnet_fast.options.choices import Kind
from symnet_fast.options.commands import Train
from symnet_fast.options.groups import NamedColumns, RecipeChoice
from symnet_fast.options.keywords import takes
from symnet_fast.outputs import claiming_out, require_output
from symnet_fast.tagging.notices import mention_no_unseen_pairs
from symnet_fast.training.ablations import ABLATIONS, ablated
from symnet_fast.training.recipes import Recipe, find_recipe
from symnet_fast.training.state import saved_settings
from symnet_fast.training.trainer import History, Trainer
from symnet_fast.workflows.inputs import labelled

_CLASSES_STAY_OUT = ". They are whole classes, which `zsl train` calibrates on; `refit` would train on them too"


def checkpoint_path(out: StrPath) -> Path:
    return Path(f"{out}.checkpoint")


def log_path(out: StrPath) -> Path:
    return Path(f"{out}.log.csv")


@takes(Train)
@claiming_out
def train(options: Train) -> SymNet:
    """Trains a SymNet, saves it to `out` and returns it."""
    find_recipe(options.preset).changed(options.changes)  # it depends on the data, but a mistake should not wait
    require_choice("ablation", options.ablation or "none", ABLATIONS)
    device, seed, progress = find_device(options.device), options.seed, options.progress
    out, checkpoint, log = (
        require_output(path, options.inputs)
        for path in (options.out, checkpoint_path(options.out), log_path(options.out))
    )
    refit_checkpoint = checkpoint.with_suffix(".refit.checkpoint")
    if not checkpoint.exists():
        refit_checkpoint.unlink(missing_ok=True)  # it goes with the first checkpoint, which the user has deleted
    if checkpoint.exists() and not options.resume:
        raise SymNetError(f"{checkpoint} holds an unfinished run; continue it with `resume`, or delete it")
    if options.resume and not checkpoint.exists():
        warn(f"there is no checkpoint {checkpoint}, so training starts from the beginning")
    if options.preset and find_preset(options.preset).uses_glove and not (options.word_vectors or options.text_encoder):
        warn(
            f"the {options.preset} preset was tuned with GloVe vectors; without `word_vectors`, attributes are one-hot"
        )

    dataset, record = labelled(options, FeatureReader(options, resize=options.resize))
    dataset = without_rare_labels(dataset, options.min_count)
    was_split = "val" in dataset.split
    dataset = with_validation(dataset, options.data_name, seed, announce=False)
    refits = options.refit or not (was_split or _holds_out_classes(dataset))
    if not was_split:
        warn(
            _held_out(dataset, options.data_name)
            + (", and then the model is trained again with them" if refits else _CLASSES_STAY_OUT)
        )
    recipe, words = _recipe(options, dataset.kind, checkpoint), attribute_vectors(dataset, options)

    def after_epoch(history: History) -> None:
        _write_log(log, history)
        options.on_epoch(history[-1])

    trainer = Trainer(dataset, recipe, words, seed, device, options.step)
    model = trainer.fit(checkpoint, progress, after_epoch, text_vectors(dataset, recipe, record, device))
    _write_log(log, model.training_record["history"])  # a kill may have come between a checkpoint and its log
    if refits:
        dataset = replace(dataset, split=np.where(dataset.split == "val", "train", dataset.split))
        shortened = recipe.changed({"epochs": model.training_record["best_epoch"]})
        again = Trainer(dataset, shortened, words, seed, device, options.step)
        model = again.refit(model, refit_checkpoint, progress, lambda history: options.on_epoch(history[-1]))
    model.backbone, model.columns = record, _columns_in(options)
    model.training_record |= {"min_count": options.min_count} if options.min_count > 1 else {}
    model.trained_rows = torch.from_numpy(np.unique(digests_of(dataset.only("train"))))
    model.save(out)
    refit_checkpoint.unlink(missing_ok=True)
    checkpoint.unlink()
    mention_no_unseen_pairs(model, warn)
    return model


def _columns_in(options: NamedColumns) -> dict[str, Any]:
    named = vars(options.part(NamedColumns)) | {"attribute_column": options.attribute_columns}
    return {option: value for option, value in named.items() if value}


def attribute_vectors(dataset: Dataset, options: RecipeChoice) -> NDArray[np.float32] | None:
    if options.text_encoder is not None:
        return encode_names(options.text_encoder, dataset.attributes)
    return None if options.word_vectors is None else read_word_vectors(options.word_vectors, dataset.attributes)


def text_vectors(
    dataset: Dataset, recipe: Recipe, record: BackboneRecord | None, device: torch.device
) -> Tensor | None:
    if not (recipe.text_prior and record and record.has_text_tower):
        return None
    try:
        return name_vectors(record.name, dataset.attributes, dataset.objects, device)
    except SymNetError as error:  # features may have come from a machine that has the backbone to one that lacks it
        warn(f"training without the text prior: {error}")
        return None


def with_validation(dataset: Dataset, data: StrPath, seed: int, announce: bool = True) -> Dataset:
    if "train" not in dataset.split:
        raise SymNetError(f"{data} has no row whose split is train")
    if "val" not in dataset.split:
        dataset = hold_out_validation(dataset, seed)
        if "val" not in dataset.split:
            raise SymNetError(f"{data} has no val rows, and too few train rows to spare any; add images")
        if announce:
            warn(_held_out(dataset, data))
    return dataset


def _held_out(dataset: Dataset, data: StrPath) -> str:
    return f"{data} has no val rows, so {(dataset.split == 'val').sum()} train rows are held out for validation"


def _holds_out_classes(dataset: Dataset) -> bool:
    trained, held = (dataset.object[dataset.split == split] for split in ("train", "val"))
    return dataset.kind == "attributes" and not np.isin(held, trained).any()


def _recipe(options: Train, kind: Kind, checkpoint: Path) -> Recipe:
    recipe, changes = find_recipe(options.preset, kind), options.changes
    if checkpoint.exists():  # a run keeps its settings, even if the defaults or its preset's weights have changed
        saved = saved_settings(checkpoint)
        if options.preset is not None:  # the rest must match, so that another preset is refused
            saved = {name: value for name, value in saved.items() if name.endswith("_weight")}
        recipe = recipe.changed(saved | {"epochs": changes.get("epochs", recipe.epochs)})
    recipe = recipe.changed(changes)
    return recipe if options.ablation is None else ablated(recipe, options.ablation, kind).changed(changes)


def _write_log(path: Path, history: History) -> None:
    with replacing(path) as partial, partial.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(history[-1]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(history)
