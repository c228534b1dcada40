"""The training loop: seeded epochs, selection on validation data, early stopping and checkpoints."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.data.dataset import SPLITS, Dataset
from symnet_fast.errors import SymNetError, some, warn
from symnet_fast.model.symnet import SymNet
from symnet_fast.training.batches import Batches
from symnet_fast.training.losses import Objective
from symnet_fast.training.recipes import Recipe
from symnet_fast.training.state import TrainingState
from symnet_fast.training.validation import Validation

History = list[dict[str, float]]


class Trainer:
    """Trains on the "train" rows and selects on the "val" rows. Of other rows it reads only which pairs exist."""

    def __init__(
        self, data: Dataset, recipe: Recipe, words: NDArray[np.float32] | None, seed: int, device: torch.device
    ) -> None:
        train, val = data.only("train"), data.only("val")
        seen = train.pair_counts() > 0
        _check_coverage(data, seen)
        self._recipe, self._seed, self._device = recipe, seed, device
        self._batches = Batches(train, recipe.batch_size, device)
        self._objective = Objective(recipe, self._batches.pair_counts)
        self._validation = Validation(val, seen, device)
        if len(val) and not self._validation.has_both_groups:
            warn(
                "the validation rows do not have both seen and unseen pairs, "
                "so the epoch is chosen by accuracy and the bias for unseen pairs stays 0"
            )
        with self._seeded(0):
            vectors = None if words is None else torch.from_numpy(words)
            model = SymNet(data.attributes, data.objects, data.features.shape[1], recipe.architecture, vectors)
        model.seen_pairs.copy_(torch.from_numpy(seen))
        model.known_pairs.copy_(torch.from_numpy(data.pairs_in(*SPLITS)))
        model.to(device)
        if recipe.standardize:
            model.standardize.fit(self._batches.features)
        self._state = TrainingState(model, recipe)
        # No epoch's arithmetic depends on how many there are, so a resumed run may change that.
        shaping = {name: value for name, value in recipe.settings().items() if name != "epochs"}
        self._run = shaping | {"seed": seed, "data": _fingerprint(model, train, val)}

    def fit(self, checkpoint: Path, on_step: Callable[[int, int], None], on_epoch: Callable[[History], None]) -> SymNet:
        """Continues from `checkpoint` if it exists, and returns the calibrated model of the best epoch."""
        state = self._state
        self._run_epochs(checkpoint, on_step, on_epoch, validated=True)
        state.best.training_record = {
            "settings": self._recipe.settings(),
            "seed": self._seed,
            "history": state.history,
            "best_epoch": self._best_epoch(),
            "validation": {self._validation.metric: self._validation.calibrate(state.best)},
        }
        return state.best.cpu()

    def refit(
        self, chosen: SymNet, checkpoint: Path, on_step: Callable[[int, int], None], on_epoch: Callable[[History], None]
    ) -> SymNet:
        """Trains every epoch of the recipe with no validation, and takes the calibration of a model that had some."""
        self._run_epochs(checkpoint, on_step, on_epoch, validated=False)
        model = self._state.averaged.cpu()
        model.gamma.copy_(chosen.gamma)
        model.unseen_bias.copy_(chosen.unseen_bias)
        model.training_record = chosen.training_record | {"refit_history": self._state.history}
        return model

    def _run_epochs(
        self,
        checkpoint: Path,
        on_step: Callable[[int, int], None],
        on_epoch: Callable[[History], None],
        validated: bool,
    ) -> None:
        state = self._state
        if checkpoint.exists():
            state.restore(checkpoint, self._run)
            if (done := len(state.history)) > self._recipe.epochs:
                raise SymNetError(f"{checkpoint} is already at epoch {done}; resume with --epochs {done} or more")
        while len(state.history) < self._recipe.epochs and not (validated and self._out_of_patience()):
            epoch = len(state.history) + 1
            with self._seeded(epoch):
                row = {"epoch": epoch, **self._train_epoch(epoch, on_step)}
            if validated:
                row[self._metric] = self._validation.quality(state.averaged)
            if broken := [name for name, value in row.items() if not math.isfinite(value)]:
                raise SymNetError(
                    f"{some(broken)} became non-finite in epoch {epoch}; lower learning_rate, or look for huge features"
                    + (f", and delete {checkpoint} to start again" if checkpoint.exists() else "")
                )
            state.history.append(row)
            if validated and self._best_epoch() == epoch:
                state.best.load_state_dict(state.averaged.state_dict())
            state.save(checkpoint, self._run)
            on_epoch(state.history)

    @property
    def _metric(self) -> str:
        return f"val_{self._validation.metric}"

    def _train_epoch(self, epoch: int, on_step: Callable[[int, int], None]) -> dict[str, float]:
        steps, sums = len(self._batches), dict[str, torch.Tensor]()
        for number, batch in enumerate(self._batches, start=(epoch - 1) * steps + 1):
            terms = self._objective.terms(self._state.model, batch)
            total = self._objective.total(terms)
            self._state.step(total, number)
            sums = {name: sums.get(name, 0) + term.detach() for name, term in {"total": total, **terms}.items()}
            on_step(number, self._recipe.epochs * steps)
        return {name: value.item() / steps for name, value in sums.items()}

    def _best_epoch(self) -> int:
        return int(max(self._state.history, key=lambda row: row[self._metric])["epoch"])

    def _out_of_patience(self) -> bool:
        done, patience = len(self._state.history), self._recipe.patience
        return 0 < patience < done and done - self._best_epoch() >= patience

    @contextmanager
    def _seeded(self, epoch: int) -> Iterator[None]:
        """Each epoch has its own seed, so a checkpoint needs no generator state. The caller's is put back."""
        on_cpu = self._device.type == "cpu"
        seed = int(np.random.SeedSequence([self._seed, epoch]).generate_state(1)[0])
        with torch.random.fork_rng([] if on_cpu else [self._device], device_type=self._device.type):
            torch.default_generator.manual_seed(seed)
            if not on_cpu:
                state = torch.Generator(self._device).manual_seed(seed).get_state()
                torch.get_device_module(self._device).set_rng_state(state, self._device)
            with torch.enable_grad():
                yield


def _check_coverage(data: Dataset, seen: NDArray[np.bool_]) -> None:
    if seen.any(axis=1).sum() < 2:
        raise SymNetError("training needs rows with at least two different attributes in the train split")
    for kind, names, rows in (("attributes", data.attributes, seen), ("objects", data.objects, seen.T)):
        if untrained := [name for name, pairs in zip(names, rows, strict=True) if not pairs.any()]:
            warn(f"the {kind} {some(untrained)} have no training image, so the model cannot learn them")


def _fingerprint(model: SymNet, *parts: Dataset) -> str:
    digest = hashlib.sha256(json.dumps([model.attributes, model.objects]).encode())
    arrays = [model.words.cpu().numpy(), model.known_pairs.cpu().numpy()]
    for array in arrays + [array for part in parts for array in (part.features, part.pair)]:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
