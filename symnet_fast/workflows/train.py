"""From a label table, with images or features, to a saved model."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.backbones.reader import FeatureReader
from symnet_fast.backbones.text_encoder import encode_names
from symnet_fast.backbones.text_tower import name_vectors
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.digests import digests_of
from symnet_fast.datasets.layouts import read_labels
from symnet_fast.datasets.vocabulary import without_rare_labels
from symnet_fast.datasets.word_vectors import read_word_vectors
from symnet_fast.errors import SymNetError, require_choice, warn
from symnet_fast.file_kinds import FileKind
from symnet_fast.files import StrPath, copy_permissions, folder_of, replacing
from symnet_fast.model.config import BackboneRecord
from symnet_fast.model.presets import find_preset
from symnet_fast.model.symnet import SymNet
from symnet_fast.ops.backends import find_device
from symnet_fast.options.choices import Kind
from symnet_fast.options.commands import Train
from symnet_fast.options.groups import RecipeChoice
from symnet_fast.options.keywords import takes
from symnet_fast.outputs import claiming_out, require_output
from symnet_fast.training.ablations import ABLATIONS, ablated
from symnet_fast.training.recipes import Recipe, find_recipe
from symnet_fast.training.state import FORMER_DEFAULT_BACKBONE, began_under_former_rules, saved_settings
from symnet_fast.training.trainer import History, Trainer
from symnet_fast.workflows.held_out import held_out_message, with_calibration_rows
from symnet_fast.workflows.inputs import features_given, labelled
from symnet_fast.workflows.remembered import columns_to_remember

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
    out = require_output(options.out, FileKind.MODEL, options.inputs)
    log = require_output(log_path(out), FileKind.LOG, options.inputs)
    checkpoint = require_output(checkpoint_path(out), FileKind.CHECKPOINT, options.inputs)
    refit_checkpoint = require_output(checkpoint.with_suffix(".refit.checkpoint"), FileKind.CHECKPOINT, options.inputs)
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

    is_former_run = began_under_former_rules(checkpoint)
    reading = (
        replace(options, backbone=FORMER_DEFAULT_BACKBONE)
        if is_former_run and _takes_the_default_backbone(options)
        else options
    )
    given, record = labelled(options, FeatureReader(reading, resize=options.resize))
    given = without_rare_labels(given, options.min_count)
    dataset = with_calibration_rows(given, options.data_name, seed, as_they_come=is_former_run)
    final = _final_rows(given, dataset, options)
    recipe, words = _recipe(options, dataset.kind, checkpoint), attribute_vectors(dataset, options)

    def after_epoch(history: History) -> None:
        copy_permissions(out, checkpoint)
        _write_log(log, history)
        options.on_epoch(history[-1])

    def after_refitted_epoch(history: History) -> None:
        copy_permissions(out, refit_checkpoint)
        options.on_epoch(history[-1])

    trainer = Trainer(dataset, recipe, words, seed, device, options.step)
    model = trainer.fit(checkpoint, progress, after_epoch, text_vectors(dataset, recipe, record, device))
    _write_log(log, model.training_record["history"])  # a kill may have come between a checkpoint and its log
    if final is not None:
        dataset = final
        shortened = recipe.changed({"epochs": model.training_record["best_epoch"]})
        again = Trainer(dataset, shortened, words, seed, device, options.step)
        model = again.refit(model, refit_checkpoint, progress, after_refitted_epoch)
    model.backbone, model.columns = record, columns_to_remember(options)
    model.training_record |= {"min_count": options.min_count} if options.min_count > 1 else {}
    model.trained_rows = torch.from_numpy(np.unique(digests_of(dataset.only("train"))))
    model.save(out)
    refit_checkpoint.unlink(missing_ok=True)
    checkpoint.unlink()
    return model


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


def _takes_the_default_backbone(options: Train) -> bool:
    if (
        (folder := folder_of(options.data))
        and read_labels(folder).cached_features
        and not (options.stages or options.resize)
    ):
        return False
    return options.backbone is None and features_given(options) is None


def _final_rows(given: Dataset, held: Dataset, options: Train) -> Dataset | None:
    """Returns what a second model trains on, or None if the first, which trains on `held`, is the one to keep."""
    was_split, keeps_classes_out = "val" in given.split, _holds_out_classes(held)
    if not was_split:
        refits = options.refit or not keeps_classes_out
        ending = ", and then the model is trained again with them" if refits else _CLASSES_STAY_OUT
        warn(held_out_message(held, options.data_name) + ending)
    if options.refit:
        return replace(given, split=np.where(given.split == "val", "train", given.split))
    has_lent_rows = (held.split[given.split == "train"] != "train").any()
    return given if has_lent_rows and not keeps_classes_out else None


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
