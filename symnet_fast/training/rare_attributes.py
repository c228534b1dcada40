"""Gives a multi-attribute model a logistic regression for each attribute, and weighs that against its network.

The network has far more freedom than a rare attribute's few images can pin down, and early stopping suits only the
common ones. A strongly penalised regression ranks rare attributes, and those of new objects, several points better.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.metrics.attributes import aucs_of, varies
from symnet_fast.model.linear_head import LinearHead, blank_head, with_weights
from symnet_fast.model.symnet import SymNet
from symnet_fast.training.minimising import minimise
from symnet_fast.training.validation import GAMMAS

_PENALTIES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03)  # on the squared weights, against the loss summed over the images
_NETWORK_SHARES = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0)
_BALANCE = 0.5  # from 0, where all images weigh the same, to 1, where each attribute's present ones weigh as much
_USUAL_SHARE = 0.1  # of the images, for an attribute whose present and absent ones then weigh 1 each


class Blend(NamedTuple):
    penalty: float
    network: float  # the weight of its logits
    regression: float


def choose_blend(train: Dataset, val: Dataset, of_network: Tensor) -> Blend:
    """`of_network` has the network's calibrated logits for the val rows."""
    regression = _Regression(train)
    features = _as_tensor(val.features)
    by_penalty: dict[float, Tensor] = {}
    last_auc = 0.0
    for penalty in _PENALTIES:
        by_penalty[penalty] = regression.fit(penalty)(features)
        auc = _aucs(val, by_penalty[penalty]).mean()
        if auc < last_auc:
            break
        last_auc = auc
    penalty = _first_near_best(val, by_penalty)
    by_share = {share: by_penalty[penalty].lerp(of_network, share) for share in _NETWORK_SHARES}
    share = _first_near_best(val, by_share)
    present = _as_tensor(val.present)
    scale = min(GAMMAS, key=lambda gamma: float(F.binary_cross_entropy_with_logits(gamma * by_share[share], present)))
    return Blend(penalty, scale * share, scale * (1 - share))


def add_regression(model: SymNet, train: Dataset, blend: Blend) -> None:
    """The model's gamma must hold the blend's weight of the network already."""
    if blend.regression:
        head = _Regression(train).fit(blend.penalty)
        model.linear_attributes = with_weights(head, blend.regression * head.weight, blend.regression * head.bias)


class _Regression:
    """Each fit starts from the one before."""

    def __init__(self, train: Dataset) -> None:
        features = _as_tensor(train.features)
        self._head = blank_head(features, train.stage_widths)
        self._directions = self._head.directions(features)
        self._present = _as_tensor(train.present)
        shares = (self._present.sum(dim=0) + 0.5) / (len(train) + 1)
        self._log_odds = shares.logit()
        of_present, of_absent = (_USUAL_SHARE / shares) ** _BALANCE, ((1 - _USUAL_SHARE) / (1 - shares)) ** _BALANCE
        self._row_weights = torch.where(self._present > 0, of_present, of_absent)
        self._weight = torch.zeros(len(shares), features.shape[1])
        self._usual_bias = self._log_odds + (of_present / of_absent).log()
        self._shift = torch.zeros(len(shares))

    def fit(self, penalty: float) -> LinearHead:
        def bias() -> Tensor:
            return self._usual_bias + 0.2 * self._shift  # its gradient is then about as large as the weights'

        def loss() -> Tensor:
            logits = F.linear(self._directions, self._weight, bias())
            total = F.binary_cross_entropy_with_logits(logits, self._present, self._row_weights, reduction="sum")
            return total + penalty * self._weight.square().sum() / 2

        minimise(loss, [self._weight, self._shift])
        return self._as_probabilities(with_weights(self._head, self._weight, bias()))

    def _as_probabilities(self, head: LinearHead) -> LinearHead:
        """The penalty makes the logits too doubtful, and the balance too eager. Undoing that changes no ranking."""
        logits = F.linear(self._directions, head.weight, head.bias)
        fitted = torch.zeros(3)

        def offsets() -> Tensor:
            return fitted[1] * self._log_odds + fitted[2]

        def loss() -> Tensor:
            total = F.binary_cross_entropy_with_logits(fitted[0].exp() * logits + offsets(), self._present)
            return total + fitted.square().sum() / logits.numel()

        minimise(loss, [fitted])
        return with_weights(head, fitted[0].exp() * head.weight, fitted[0].exp() * head.bias + offsets())


def _first_near_best(val: Dataset, logits_by_choice: dict[float, Tensor]) -> float:
    """Returns the first choice whose mAUC is within a standard error of the best. The earlier ones are the safer."""
    aucs = {choice: _aucs(val, logits) for choice, logits in logits_by_choice.items()}
    best = max(aucs.values(), key=np.mean)
    gaps = {choice: best - own for choice, own in aucs.items()}
    return next(choice for choice, gap in gaps.items() if gap.mean() <= gap.std() / np.sqrt(len(gap)))


def _aucs(val: Dataset, logits: Tensor) -> NDArray[np.float64]:
    return aucs_of(val.present, logits.numpy())[varies(val.present)]


def _as_tensor(values: NDArray[np.generic]) -> Tensor:
    return torch.from_numpy(values.astype(np.float32))
