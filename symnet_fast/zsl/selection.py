"""Chooses a method's settings and calibration on training classes that are held out in turn. It sees no test image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from symnet_fast.datasets.classes import ClassTable
from symnet_fast.datasets.likeness import first_copies
from symnet_fast.errors import SymNetError, quoted, warn
from symnet_fast.metrics.classes import per_class_accuracy
from symnet_fast.metrics.curve import generalized
from symnet_fast.model.symnet import SymNet
from symnet_fast.zsl.attributes import Description
from symnet_fast.zsl.fitting import Fitter
from symnet_fast.zsl.methods import Settings
from symnet_fast.zsl.model import ZeroShotModel
from symnet_fast.zsl.scorer import ClassScorer

_FOLDS = 4
_IMAGES_A_CLASS = 200  # at most are scored, which keeps the search short
_SEEN_SHARE = 5  # one image in this many of a fold's training classes is kept for the bias

Fit = Callable[[str, bool, Settings], ZeroShotModel]


def class_logits(
    model: ZeroShotModel, features: NDArray[np.floating], candidates: NDArray[np.int64], device: torch.device
) -> NDArray[np.float32]:
    """`candidates` are sorted rows of the model's table."""
    names = model.classes
    return ClassScorer(model, device, candidates=[names[row] for row in candidates]).logits(features).cpu().numpy()


@dataclass(frozen=True)
class _Fold:
    fit: Fit
    unseen: NDArray[np.int64]  # images of its held-out classes
    seen: NDArray[np.int64]  # images of the others


class Selection:
    """One training set, for any number of methods. With `symnet`, the held-out classes are those it never saw."""

    def __init__(
        self,
        table: ClassTable,
        features: NDArray[np.floating],
        rows: NDArray[np.int64],
        seed: int,
        device: torch.device,
        symnet: SymNet | None = None,
        stage_widths: Sequence[int] = (),
    ) -> None:
        self._features, self._rows, self._device = features, rows, device
        random, trained = np.random.default_rng(seed), np.unique(rows)
        copies = first_copies(features)
        is_original = (copies == np.arange(len(rows))) | (rows[copies] != rows)
        by_class = [
            random.permutation(np.flatnonzero(is_original & (rows == row)))[:_IMAGES_A_CLASS] for row in trained
        ]
        sample, place = np.concatenate(by_class), np.concatenate([np.arange(len(images)) for images in by_class])
        spared = place % _SEEN_SHARE == 1

        def fold(fit: Fit | None, held: NDArray[np.int64]) -> _Fold:
            is_held = np.isin(rows[sample], held)
            used = np.flatnonzero(~np.isin(rows, held) & ~np.isin(copies, copies[sample[spared]]))
            fit = fit or Fitter(table, features[used], rows[used], seed, device, stage_widths).fit
            return _Fold(fit, sample[is_held], sample[~is_held & spared])

        if symnet is None:
            self._fit: Fit = Fitter(table, features, rows, seed, device, stage_widths).fit
            groups = np.array_split(random.permutation(trained), max(min(_FOLDS, len(trained) // 2), 1))
            self._folds = [fold(None, held) for held in groups] if len(groups) > 1 else []
        else:
            self._fit = _with_symnet(symnet, Description.of(table, trained))
            held = np.setdiff1d(trained, _trained_on(symnet, table, trained))
            self._folds = [fold(self._fit, held)] if len(held) > 1 else []
        if not self._folds:
            cause = "the SymNet was trained on all" if symnet else "there are too few"
            warn(f"{cause} training classes, so none can be held out; settings keep their defaults, uncalibrated")

    def fit(self, method: str, complementary: bool, candidates: list[Settings]) -> ZeroShotModel:
        if not self._folds:
            return self._fit(method, complementary, candidates[0])
        tried = [[fold.fit(method, complementary, settings) for fold in self._folds] for settings in candidates]
        accuracies = [float(np.mean(list(map(self._accuracy, models, self._folds)))) for models in tried]
        best = int(np.argmax(accuracies))
        bias, scale = self._calibration(tried[best])
        record = {"validation": {"unseen_accuracy": accuracies[best]}, "folds": len(self._folds)}
        model = self._fit(method, complementary, candidates[best])
        return replace(model, unseen_bias=bias, scale=scale, training_record=record)

    def _accuracy(self, model: ZeroShotModel, fold: _Fold) -> float:
        truth = self._rows[fold.unseen]
        held = np.unique(truth)
        logits = class_logits(model, self._features[fold.unseen], held, self._device)
        return per_class_accuracy(held[logits.argmax(axis=1)], truth)

    def _calibration(self, models: list[ZeroShotModel]) -> tuple[float, float]:
        """The bias with the best harmonic mean of seen and unseen accuracy, then the scale with the least log loss."""
        trained, scored, biases = np.unique(self._rows), [], []
        for model, fold in zip(models, self._folds, strict=True):
            images = np.concatenate([fold.unseen, fold.seen])
            scores = class_logits(model, self._features[images], trained, self._device)
            truth, unseen = np.searchsorted(trained, self._rows[images]), np.isin(trained, self._rows[fold.unseen])
            scored.append((scores, unseen, truth))
            if len(fold.seen):
                biases.append(generalized(scores, truth, ~unseen, np.ones_like(unseen), average="pair").best_bias)
        bias = float(np.median(biases or [0.0]))
        logits = torch.from_numpy(np.concatenate([scores + bias * unseen for scores, unseen, _ in scored]))
        labels = torch.from_numpy(np.concatenate([truth for *_, truth in scored]))
        unit = 1 / (float(logits.std(dim=1).mean()) or 1.0)
        scales = [unit * 2 ** (step / 2) for step in range(-8, 13)]
        return bias, min(scales, key=lambda scale: float(F.cross_entropy(scale * logits, labels)))


def _with_symnet(symnet: SymNet, description: Description) -> Fit:
    if symnet.kind != "attributes":
        raise SymNetError(
            f"the SymNet has one attribute {'a group' if symnet.groups else 'an image'}; "
            "train one on the same classes and their attributes"
        )
    return partial(ZeroShotModel, description=description, tensors={}, symnet=symnet)


def _trained_on(symnet: SymNet, table: ClassTable, trained: NDArray[np.int64]) -> NDArray[np.int64]:
    pictured = {name.casefold() for name in compress(symnet.objects, symnet.seen_pairs.any(dim=0))}
    rows = np.flatnonzero([name.casefold() in pictured for name in table.classes])
    if leaked := [table.classes[row] for row in np.setdiff1d(rows, trained)]:
        warn(f"the SymNet was trained on images of {quoted(leaked)}, so results on those classes are not zero-shot")
    # One that was trained with no object column may have seen any of the classes.
    return rows if len(rows) else trained
