"""From a label table, with images or features, to a saved model."""

import csv
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.backbones.text_encoder import encode_names
from symnet_fast.backbones.text_tower import cached_name_vectors
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.digests import digests_of
from symnet_fast.datasets.vocabulary import without_rare_labels
from symnet_fast.datasets.word_vectors import read_word_vectors
from symnet_fast.errors import SymNetError, require_choice, warn
from symnet_fast.file_kinds import FileKind
from symnet_fast.files import StrPath, copy_permissions, replacing
from symnet_fast.model.config import BackboneRecord
from symnet_fast.model.presets import find_preset
from symnet_fast.model.symnet import SymNet
from symnet_fast.ops.backends import find_device
from symnet_fast.options.choices import Kind, StepName
from symnet_fast.options.configs import BackboneRequest, LabelledData, RecipeChoice
from symnet_fast.outputs import require_output
from symnet_fast.progress import Progress
from symnet_fast.released.jobs import takes_val_rows_as_they_come, with_former_backbone
from symnet_fast.training.ablations import ABLATIONS, ablated
from symnet_fast.training.recipes import Recipe, find_recipe
from symnet_fast.training.state import require_resuming, saved_settings
from symnet_fast.training.trainer import History, Trainer
from symnet_fast.workflows.held_out import final_rows, require_trainable, with_calibration_rows
from symnet_fast.workflows.inputs import features_given, labelled
from symnet_fast.workflows.remembered import columns_to_remember


def checkpoint_path(out: StrPath) -> Path:
    return Path(f"{out}.checkpoint")


def log_path(out: StrPath) -> Path:
    return Path(f"{out}.log.csv")


@dataclass(frozen=True)
class Plan:
    """All of `train`'s options that concern neither the data nor the backbone."""

    recipe: RecipeChoice
    ablation: str | None
    step: StepName
    seed: int
    min_count: int
    refit: bool
    resume: bool


def run(
    data: LabelledData,
    request: BackboneRequest,
    plan: Plan,
    out: Path,
    progress: Progress,
    on_epoch: Callable[[dict[str, float]], None],
) -> SymNet:
    choice, device = plan.recipe, find_device(request.device)
    find_recipe(choice.preset).changed(choice.changes)  # it depends on the data, but a mistake should not wait
    require_choice("ablation", plan.ablation or "none", ABLATIONS)
    log = require_output(log_path(out), FileKind.LOG, [data.source])
    checkpoint, refit_checkpoint = _checkpoints_of(out, plan.resume)
    if choice.preset and find_preset(choice.preset).uses_glove and not (choice.word_vectors or choice.text_encoder):
        warn(f"the {choice.preset} preset was tuned with GloVe vectors; without `word_vectors`, attributes are one-hot")

    as_they_come = takes_val_rows_as_they_come(checkpoint)
    if as_they_come and features_given(data) is None:
        request = with_former_backbone(data, request)

    def vet(labels: Dataset) -> None:
        labels = without_rare_labels(labels, plan.min_count)
        require_trainable(labels, data.name)
        _recipe(plan, labels.kind, checkpoint)

    given, record = labelled(data, resolve_backbone(request), progress, vet=vet)
    given = without_rare_labels(given, plan.min_count)
    dataset = with_calibration_rows(given, data.name, plan.seed, as_they_come)
    final = final_rows(given, dataset, data.name, plan.refit)
    recipe = _recipe(plan, dataset.kind, checkpoint)
    words = attribute_vectors(dataset, choice)

    def after_epoch(history: History) -> None:
        copy_permissions(out, checkpoint)
        _write_log(log, history)
        on_epoch(history[-1])

    def after_refitted_epoch(history: History) -> None:
        copy_permissions(out, refit_checkpoint)
        on_epoch(history[-1])

    trainer = Trainer(dataset, recipe, words, plan.seed, device, plan.step)
    model = trainer.fit(checkpoint, progress, after_epoch, text_vectors(dataset, recipe, record, device, request.cache))
    _write_log(log, model.training_record["history"])  # a kill may have come between a checkpoint and its log
    if final is not None:
        dataset = final
        shortened = recipe.changed({"epochs": model.training_record["best_epoch"]})
        again = Trainer(dataset, shortened, words, plan.seed, device, plan.step)
        model = again.refit(model, refit_checkpoint, progress, after_refitted_epoch)
    model.backbone = record
    model.columns = columns_to_remember(data)
    if plan.min_count > 1:
        model.training_record["min_count"] = plan.min_count
    model.trained_rows = torch.from_numpy(np.unique(digests_of(dataset.only("train"))))
    model.save(out)
    refit_checkpoint.unlink(missing_ok=True)
    checkpoint.unlink()
    return model


def _checkpoints_of(out: Path, resume: bool) -> tuple[Path, Path]:
    """Returns the paths of the first run's checkpoint, and of the refit's."""
    checkpoint = require_output(checkpoint_path(out), FileKind.CHECKPOINT)
    refit_checkpoint = require_output(checkpoint.with_suffix(".refit.checkpoint"), FileKind.CHECKPOINT)
    if not checkpoint.exists():
        refit_checkpoint.unlink(missing_ok=True)  # it goes with the first checkpoint, which the user has deleted
    require_resuming(checkpoint, resume)
    return checkpoint, refit_checkpoint


def attribute_vectors(dataset: Dataset, choice: RecipeChoice) -> NDArray[np.float32] | None:
    if choice.text_encoder is not None:
        return encode_names(choice.text_encoder, dataset.attributes)
    return None if choice.word_vectors is None else read_word_vectors(choice.word_vectors, dataset.attributes)


def text_vectors(
    dataset: Dataset, recipe: Recipe, record: BackboneRecord | None, device: torch.device, cache: bool = True
) -> Tensor | None:
    if not (recipe.text_prior and record and record.has_text_tower):
        return None
    try:
        return cached_name_vectors(record, dataset.attributes, dataset.objects, device, cache)
    except SymNetError as error:  # features may have come from a machine that has the backbone to one that lacks it
        warn(f"training without the text prior: {error}")
        return None


def _recipe(plan: Plan, kind: Kind, checkpoint: Path) -> Recipe:
    recipe, changes = find_recipe(plan.recipe.preset, kind), plan.recipe.changes
    if checkpoint.exists():  # a run keeps its settings, even if the defaults or its preset's weights have changed
        saved = saved_settings(checkpoint)
        if plan.recipe.preset is not None:  # the rest must match, so that another preset is refused
            saved = {name: value for name, value in saved.items() if name.endswith("_weight")}
        recipe = recipe.changed(saved | {"epochs": changes.get("epochs", recipe.epochs)})
    recipe = recipe.changed(changes)
    return recipe if plan.ablation is None else ablated(recipe, plan.ablation, kind).changed(changes)


def _write_log(path: Path, history: History) -> None:
    with replacing(path) as partial, partial.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(history[-1]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(history)
