"""The training loop: seeded epochs, selection on validation data, early stopping and checkpoints."""

import hashlib
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.errors import SymNetError, log, quoted, warn
from symnet_fast.metrics.attributes import varies
from symnet_fast.model.symnet import SymNet
from symnet_fast.options.choices import SPLITS, Kind
from symnet_fast.progress import Progress
from symnet_fast.training.batches import Batches, Taught, TaughtBatches
from symnet_fast.training.cooccurrence import PRIOR_WEIGHTS, pair_prior
from symnet_fast.training.grid import Grid, choose_grid
from symnet_fast.training.multi_attribute import MultiAttribute
from symnet_fast.training.objective import Objective
from symnet_fast.training.prototypes import fit_limit, fit_novelty
from symnet_fast.training.rare_attributes import Blend, add_regression, choose_blend
from symnet_fast.training.recipes import Recipe, scoring_of
from symnet_fast.training.seeds import seeded
from symnet_fast.training.single_attribute import SingleAttribute
from symnet_fast.training.state import SPLIT_RULES, TrainingState
from symnet_fast.training.step import GraphedStep, Step
from symnet_fast.training.usual_tags import usual_photos, usual_tags
from symnet_fast.training.validation import AttributeValidation, GroupValidation, PairValidation, Validation

History = list[dict[str, float]]
OnEpoch = Callable[[History], None]


class Trainer:
    """Trains on the "train" rows and selects on the "val" rows. Of other rows it reads only which pairs exist.

    With `taught` images it learns from those instead, and the train rows only say which pairs are seen, and how often.
    `known_pairs` join the closed world.
    """

    def __init__(
        self,
        data: Dataset,
        recipe: Recipe,
        words: NDArray[np.float32] | None,
        seed: int,
        device: torch.device,
        step: str = "auto",
        taught: Taught | None = None,
        known_pairs: torch.Tensor | None = None,
    ) -> None:
        train, val = data.only("train"), data.only("val")
        _check_recipe(recipe, data.kind)
        self._recipe, self._seed, self._device, self._train, self._val = recipe, seed, device, train, val
        self._grid = choose_grid(step, recipe.architecture, device)
        if taught is None:
            _check_coverage(train)
            batches = Batches(train, recipe.batch_size, device)
            self._objective = objective_for(recipe, batches, self._grid)
        else:  # a teacher's probabilities are corrected for the pairs' counts already
            batches = TaughtBatches(taught, train, recipe.batch_size, device)
            self._objective = objective_for(replace(recipe, pair_correction=False), batches, self._grid)
        self._batches = batches
        pair_counts = torch.from_numpy(train.pair_counts()).to(device, torch.float32)
        self._validation = _validation_for(val, recipe, pair_counts, device)
        with seeded(seed, 0, device):
            model = SymNet(
                data.attributes,
                data.objects,
                data.features.shape[1],
                recipe.architecture,
                None if words is None else torch.from_numpy(words),
                multi_attribute=data.is_multi_attribute,
                groups=data.groups,
            )
        model.seen_pairs.copy_(pair_counts > 0)
        if not data.is_multi_attribute:
            model.known_pairs.copy_(torch.from_numpy(data.pairs_in(*SPLITS)))
        if known_pairs is not None:
            model.known_pairs |= known_pairs.cpu()
        model.to(device)
        if recipe.pair_correction:
            model.pair_prior.copy_(pair_prior(pair_counts, PRIOR_WEIGHTS[0]))
        if recipe.standardize:
            model.standardize.fit(batches.features, data.stage_widths)
        self._state = TrainingState(model, recipe)
        self._step = (GraphedStep if self._grid.on_gpu_kernels else Step)(self._state, self._objective, batches)
        # No epoch's arithmetic depends on how many there are, so a resumed run may change that.
        shaping = {name: value for name, value in recipe.settings().items() if name != "epochs"}
        digest = data_digest(train, val, beside=[model.words, model.known_pairs])
        self.run = shaping | {"seed": seed, "data": digest, SPLIT_RULES: 2}

    def fit(
        self, checkpoint: Path, progress: Progress, on_epoch: OnEpoch, text_vectors: torch.Tensor | None = None
    ) -> SymNet:
        """Continues from `checkpoint` if it exists, and returns the calibrated model of the best epoch."""
        state = self._state
        if isinstance(self._validation, PairValidation) and not self._validation.has_both_groups:
            log.info("note: the val rows do not have both seen and unseen pairs, so the epoch is chosen by accuracy")
        self._run_epochs(checkpoint, progress, on_epoch, validated=True)
        log.info("Calibrating on the val rows.")
        state.best.training_record = {
            "settings": self._recipe.settings(),
            "seed": self._seed,
            "history": state.history,
            "best_epoch": self._best_epoch(),
            "backend": self._grid.backend,
            **self._validation.calibrate(state.best, text_vectors, progress),
        }
        model = state.best.cpu()
        if self._recipe.linear_head:
            self._blend_with_regression(model)
        scorer = self._validation.scorer(model)
        model.novelty = fit_novelty(scorer, self._train)
        fit_limit(model.novelty, scorer, self._val.features)
        usual = usual_tags(self._validation.scorer(model), self._val.features, self._train)
        model.training_record["usual"] = usual | usual_photos(model.novelty, self._val.features, self._train.features)
        return model

    def refit(self, chosen: SymNet, checkpoint: Path, progress: Progress, on_epoch: OnEpoch) -> SymNet:
        """Trains every epoch of the recipe with no validation, and takes the calibration of a model that had some."""
        self._run_epochs(checkpoint, progress, on_epoch, validated=False)
        model = self._state.averaged.cpu()
        self._validation.carry_over(model, chosen)
        if "blend" in chosen.training_record:
            add_regression(model, self._train, Blend(**chosen.training_record["blend"]))
        assert chosen.novelty is not None
        model.novelty = fit_novelty(self._validation.scorer(model), self._train)
        model.novelty.limit.copy_(chosen.novelty.limit)
        usual = chosen.training_record["usual"] | usual_photos(model.novelty, self._val.features, self._train.features)
        model.training_record = chosen.training_record | {"refit_history": self._state.history, "usual": usual}
        return model

    def fit_unvalidated(self, progress: Progress) -> SymNet:
        """Trains every epoch of the recipe with no checkpoint, and returns a model that is not calibrated."""
        for epoch in range(1, self._recipe.epochs + 1):
            with seeded(self._seed, epoch, self._device):
                self._train_epoch(epoch, progress)
        model = self._state.averaged.cpu()
        model.training_record = {"settings": self._recipe.settings(), "seed": self._seed, "backend": self._grid.backend}
        return model

    def _blend_with_regression(self, model: SymNet) -> None:
        of_network = self._validation.scorer(model).attribute_logits(self._val.features)
        blend = choose_blend(self._train, self._val, of_network.cpu())
        model.gamma *= blend.network
        add_regression(model, self._train, blend)
        model.training_record["blend"] = blend._asdict()
        model.training_record["validation"] = {"mauc": self._validation.figures(model)["mauc"]}

    def _run_epochs(self, checkpoint: Path, progress: Progress, on_epoch: OnEpoch, validated: bool) -> None:
        state = self._state
        if checkpoint.exists():
            self.run = state.restore(checkpoint, self.run)
            if (done := len(state.history)) > self._recipe.epochs:
                raise SymNetError(f"{checkpoint} is already at epoch {done}; resume with `epochs={done}` or more")
        while len(state.history) < self._recipe.epochs and not (validated and self._out_of_patience()):
            epoch = len(state.history) + 1
            with seeded(self._seed, epoch, self._device):
                row = {"epoch": epoch, **self._train_epoch(epoch, progress)}
            if validated:
                row |= {f"val_{name}": value for name, value in self._validation.figures(state.averaged).items()}
            if broken := [name for name, value in row.items() if not math.isfinite(value)]:
                raise SymNetError(
                    f"{quoted(broken)} became non-finite in epoch {epoch}; "
                    "lower learning_rate, or look for huge features"
                    + (f", and delete {checkpoint} to start again" if checkpoint.exists() else "")
                )
            state.history.append(row)
            if validated and self._best_epoch() == epoch:
                state.best.load_state_dict(state.averaged.state_dict())
            state.save(checkpoint, self.run)
            on_epoch(state.history)

    def _train_epoch(self, epoch: int, progress: Progress) -> dict[str, float]:
        steps = len(self._batches)
        self._objective.begin_epoch(epoch)
        for number, rows in enumerate(self._batches.shuffled_rows(), start=(epoch - 1) * steps + 1):
            self._step(rows, number)
            progress(number, self._recipe.epochs * steps)
        return self._step.take_means(steps)

    def _best_epoch(self) -> int:
        """Of the last stage, once that has begun. An epoch from an older checkpoint has no log loss."""
        history = self._state.history
        metric = f"val_{self._validation.metric}"
        rows = history[self._recipe.first_stage_epochs :] or history[-1:]
        return int(max(rows, key=lambda row: (row[metric], -row.get("val_log_loss", math.inf)))["epoch"])

    def _out_of_patience(self) -> bool:
        done, patience = len(self._state.history), self._recipe.patience
        return 0 < patience < done and done - self._best_epoch() >= patience


def objective_for(recipe: Recipe, batches: Batches, grid: Grid) -> Objective:
    if batches.attribute.ndim == 2:
        return MultiAttribute(recipe, batches.attribute, batches.object_counts, batches.group_sizes, grid)
    return SingleAttribute(recipe, batches.pair_counts, grid)


def _validation_for(val: Dataset, recipe: Recipe, pair_counts: torch.Tensor, device: torch.device) -> Validation:
    if val.groups:
        return GroupValidation(val, device)
    if val.is_multi_attribute:
        return AttributeValidation(val, device)
    return PairValidation(val, pair_counts, recipe.pair_correction, device)


def _check_recipe(recipe: Recipe, kind: Kind) -> None:
    multi_attribute, scoring = kind != "pairs", scoring_of(kind)
    if multi_attribute and (recipe.pair_correction or recipe.architecture.attribute_scoring != scoring):
        raise SymNetError(f"multi-attribute data needs attribute_scoring={scoring} and pair_correction=false")
    if multi_attribute and recipe.text_prior:
        raise SymNetError("the text prior scores pairs, so multi-attribute data needs text_prior=false")
    if recipe.linear_head and kind != "attributes":
        raise SymNetError("linear_head=true is for data whose images have any number of attributes")
    weights = recipe.weights
    if not multi_attribute and (weights.symmetry_triplet or weights.correlation_triplet or weights.orthogonality):
        raise SymNetError("the symmetry triplet, correlation triplet and orthogonality need multi-attribute data")


def _check_coverage(train: Dataset) -> None:
    seen = train.pair_counts() > 0
    if train.is_multi_attribute:  # there, objects that only test rows show are usual
        if constant := list(compress(train.attributes, ~varies(train.present))):
            warn(f"the attributes {quoted(constant)} never vary in the training rows, so the model cannot learn them")
        return
    for kind, names, rows in (("attributes", train.attributes, seen), ("objects", train.objects, seen.T)):
        if untrained := list(compress(names, rows.sum(axis=1) == 0)):
            warn(f"the {kind} {quoted(untrained)} have no training image, so the model cannot learn them")


def data_digest(*parts: Dataset, beside: Sequence[torch.Tensor] = ()) -> str:
    digest = hashlib.sha256(json.dumps([parts[0].attributes, parts[0].objects]).encode())
    arrays = [tensor.cpu().numpy() for tensor in beside]
    for part in parts:
        arrays += [part.features, *((part.attribute, part.object) if part.is_multi_attribute else (part.pair,))]
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
