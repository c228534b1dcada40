"""Corrects given logits with a few labels, as far as cross-validation says that the labels should be trusted.

The corrected logits are `trust * given + weight @ direction + bias`, where the direction is that of a `LinearHead`.
The last two terms are a penalised softmax regression, so with no labels they are 0.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.training.minimising import minimise

FOLDS = 5
UNLEARNT = FOLDS  # the fold of a row that no fit learns from. The last fit, which has all the folds, predicts it

_TRUSTS = (1.0, 0.5, 0.0)
_PENALTIES = (100.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003)  # on the squared weights, against the loss summed over the rows
_USUAL_PENALTY_OF_NAMES = 0.1
_SHARPNESSES = torch.tensor([2 ** (step / 4) for step in range(-12, 13)])
_MOST_AXES, _MOST_ROWS_FOR_AXES = 768, 8000
_WHITENING = 0.5
_CURVATURE, _STEPS = 0.05, 15  # about the loss's second derivative in a logit, which sets the size of the steps


class Correction(NamedTuple):
    trust: float
    weight: Tensor  # [K, F]
    bias: Tensor  # [K]
    held_out: Tensor  # [N, K] each row's logits, from a fit that has not learnt from it
    penalty: float
    sharpness: float  # by which the corrected logits are best multiplied

    def times(self, factor: float) -> "Correction":
        scaled = (factor * self.trust, factor * self.weight, factor * self.bias, factor * self.held_out)
        return Correction(*scaled, self.penalty, self.sharpness / factor)


class _Fit(NamedTuple):
    correction: Correction
    losses: Tensor  # of the labelled rows, held out


class Corrector:
    """All the folds' fits run as one, in the space of the photos' main axes."""

    def __init__(self, photos: Tensor, rows: Tensor, folds: NDArray[np.int64], of_names: bool) -> None:
        """`photos` has the directions of all the photos, labelled or not, and `rows` those of the labelled ones.

        Logits `of_names` have had no labels yet, so they usually take more correction than a trained model's do.
        """
        sample = photos[torch.randperm(len(photos))[:_MOST_ROWS_FOR_AXES]]
        _, lengths, axes = torch.svd_lowrank(sample, q=min(_MOST_AXES, *sample.shape))
        variances = (lengths.square() / len(sample)).clamp(min=1e-12)
        gains = (variances + variances.mean()) ** (-_WHITENING / 2)
        gains /= (variances * gains.square()).sum().sqrt()
        self._axes = axes * gains
        self._variances = variances * gains.square()
        self._rows = rows @ self._axes
        self._folds = torch.from_numpy(folds)
        self._usual_penalty = _USUAL_PENALTY_OF_NAMES if of_names else _PENALTIES[0]
        self._spares_absent_names = of_names

    def corrected(self, given: Tensor, labels: NDArray[np.int64], explained: Tensor | None = None) -> Correction:
        """A label of -1 is none. `explained [N, FOLDS + 1, K]` is added to the logits in each fit, and only there."""
        truth = torch.from_numpy(labels)
        names = given.shape[1]
        if names == 1 or not (truth >= 0).any():
            return Correction(1.0, torch.zeros(names, len(self._axes)), torch.zeros(names), given, _PENALTIES[0], 1.0)
        fits = list(self._fits(given, truth, explained, _TRUSTS[0]))
        usual = next(fit for fit in fits if fit.correction.penalty == self._usual_penalty)
        best = min(fits, key=_total_loss)
        for trust in _TRUSTS[1:]:
            rival = min(self._fits(given, truth, explained, trust), key=_total_loss)
            if not _is_surely_better(rival, best):
                break
            best = rival
        return (best if _is_surely_better(best, usual) else usual).correction

    def _fits(self, given: Tensor, truth: Tensor, explained: Tensor | None, trust: float) -> Iterator[_Fit]:
        """Yields one for each penalty. Each starts from the one before."""
        names, is_labelled = given.shape[1], truth >= 0
        is_learnt = is_labelled & (self._folds != UNLEARNT)
        teaches = (self._folds[is_learnt, None] != torch.arange(FOLDS + 1)).float()
        targets = F.one_hot(truth[is_learnt], names).float()[:, None] * teaches[:, :, None]
        start = trust * given[is_learnt, None] + (0 if explained is None else explained[is_learnt])
        if self._spares_absent_names:  # which would only ever be pushed down, until they could not win
            has_rows = targets.sum(dim=0) > 0
            start = start - 1e4 * ~has_rows * has_rows.any(dim=1, keepdim=True)
        # The last column of the rows is 1, and its weights are the bias.
        rows = F.pad(self._rows, [0, 1], value=1.0)
        learnt = rows[is_learnt]
        curvatures = _CURVATURE * len(learnt) * F.pad(self._variances, [0, 1], value=1.0)[:, None]
        weights = torch.zeros(rows.shape[1], (FOLDS + 1) * names)
        for penalty in _PENALTIES:
            penalties = F.pad(torch.full_like(self._variances, penalty), [0, 1], value=1.0)[:, None]
            weights = _regression(learnt, start, targets, weights, penalties, (curvatures + penalties).rsqrt())
            by_fit = (rows @ weights).unflatten(1, (FOLDS + 1, names))
            held_out = trust * given + by_fit[torch.arange(len(rows)), self._folds]
            sharpness, losses = _sharpness_and_losses(held_out[is_labelled], truth[is_labelled])
            last = weights[:, -names:]
            weight = (self._axes @ last[:-1]).T
            yield _Fit(Correction(trust, weight, last[-1], held_out, penalty, sharpness), losses)


def _regression(
    rows: Tensor, start: Tensor, targets: Tensor, weights: Tensor, penalties: Tensor, steps: Tensor
) -> Tensor:
    """It is solved for `weights / steps`, in which the loss is about equally curved in every direction."""
    unknown = weights / steps

    def loss() -> Tensor:
        tried = unknown * steps
        logits = start + (rows @ tried).view_as(targets)
        return (penalties * tried.square()).sum() / 2 - (targets * logits.log_softmax(dim=2)).sum()

    minimise(loss, [unknown], _STEPS)
    return unknown * steps


def _sharpness_and_losses(logits: Tensor, truth: Tensor) -> tuple[float, Tensor]:
    """A prior keeps the sharpness near 1 where the rows are few."""
    losses = torch.stack([F.cross_entropy(sharpness * logits, truth, reduction="none") for sharpness in _SHARPNESSES])
    best = int((losses.sum(dim=1) + 2 * _SHARPNESSES.log().square()).argmin())
    return float(_SHARPNESSES[best]), losses[best]


def _total_loss(fit: _Fit) -> float:
    return float(fit.losses.sum())


def _is_surely_better(fit: _Fit, other: _Fit) -> bool:
    """Says whether it leads by more than a standard error."""
    gains = other.losses - fit.losses
    return len(gains) > 1 and bool(gains.mean() > gains.std() / len(gains) ** 0.5)


def dealt_folds(groups: NDArray[np.int64], random: np.random.Generator) -> NDArray[np.int64]:
    """Returns each row's fold. The rows that have one number in `groups` stay together."""
    distinct, group_of_row = np.unique(groups, return_inverse=True)
    return random.permutation(len(distinct))[group_of_row] % FOLDS
