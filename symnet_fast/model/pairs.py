"""What a model knows of the pairs before it sees an image, and the operating point at which it scores them.

At an operating point, a pair's probability is the softmax over the candidates of

    sharpness * (log p(attribute) + log p(object) + prior + the bias if the pair is unseen)

The sharpness is an inverse temperature. It changes no ranking, and so none of the paper's metrics.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from symnet_fast.errors import SymNetError, require_choice
from symnet_fast.model.acceptance import NEVER, PRECISIONS, RETRAIN
from symnet_fast.options.choices import WORLDS

# The shares of unseen inputs at which a model is calibrated. Others are interpolated. Files depend on them.
UNSEEN_SHARES = (0.0, 0.05, 0.2, 0.5, 0.8, 1.0)


class OperatingPoint(NamedTuple):
    bias: Tensor  # [A, O]: the prior, the bias if unseen, and -inf if no candidate
    candidates: int
    sharpness: float = 1.0
    thresholds: Tensor | None = None  # [3, PRECISIONS]: for the pair, its attribute and its object


class PairCalibration(nn.Module):
    """What held-out rows say of each world. Place 0 is the model's own operating point, and UNSEEN_SHARES follow."""

    sharpness: Tensor  # [worlds, places]
    thresholds: Tensor  # [worlds, places, 3, PRECISIONS]
    # [worlds, 2]: how far the bias must exceed what the priors alone call for, and the sharpness at which that was
    # measured. The latter is 0 if the held-out rows did not have both seen and unseen pairs.
    bias_fit: Tensor
    log_frequencies: Tensor  # [A + O], of the names in training

    def __init__(self, attributes: int, objects: int) -> None:
        super().__init__()
        places = len(WORLDS), 1 + len(UNSEEN_SHARES)
        self.register_buffer("sharpness", torch.ones(places))
        self.register_buffer("thresholds", torch.full((*places, 3, len(PRECISIONS)), NEVER))
        self.register_buffer("bias_fit", torch.zeros(len(WORLDS), 2))
        self.register_buffer("log_frequencies", torch.zeros(attributes + objects))

    def knows_unseen_pairs(self, world: int) -> bool:
        return bool(self.bias_fit[world, 1] > 0)

    def at(self, world: int, unseen_share: float | None) -> tuple[float, Tensor]:
        """The sharpness and the thresholds."""
        place = 0.0 if unseen_share is None else 1 + np.interp(unseen_share, UNSEEN_SHARES, range(len(UNSEEN_SHARES)))
        sharpness, thresholds = (
            torch.lerp(fitted[world, math.floor(place)], fitted[world, math.ceil(place)], float(place % 1))
            for fitted in (self.sharpness, self.thresholds)
        )
        return float(sharpness), thresholds


class PairTable(NamedTuple):
    seen: Tensor  # [A, O] those with a training image
    known: Tensor  # [A, O] the closed world
    prior: Tensor  # [A, O]
    unseen_bias: Tensor  # one for each of WORLDS
    calibration: PairCalibration | None = None

    def candidates(self, world: str) -> Tensor:
        require_choice("world", world, WORLDS)
        return self.known if world == "closed" else torch.ones_like(self.known)

    def bias(self, candidates: Tensor, of_unseen: float) -> Tensor:
        return torch.where(self.seen, self.prior, self.prior + of_unseen).masked_fill(~candidates, -torch.inf)

    def point(self, world: str, candidates: Tensor | None = None, unseen_share: float | None = None) -> OperatingPoint:
        """With no `unseen_share`, it is the model's own. The `world` chooses the calibration for other `candidates`."""
        require_choice("world", world, WORLDS)
        candidates, index = self.candidates(world) if candidates is None else candidates, WORLDS.index(world)
        of_unseen = float(self.unseen_bias[index])
        if unseen_share is not None:
            self._require_possible(candidates, unseen_share)
            if 0 < unseen_share < 1:
                of_unseen = self.bias_for_share(index, candidates, unseen_share)
            else:
                candidates = candidates & (self.seen if unseen_share == 0 else ~self.seen)
        point = OperatingPoint(self.bias(candidates, of_unseen), int(candidates.sum()))
        if self.calibration is None:
            return point
        sharpness, thresholds = self.calibration.at(index, unseen_share if (candidates & ~self.seen).any() else 0.0)
        return point._replace(sharpness=sharpness, thresholds=thresholds)

    def bias_for_share(self, world: int, candidates: Tensor, unseen_share: float) -> float:
        """Bayes' rule for a change of prior: the unseen pairs' log odds move by as much as their share's do."""
        if self.calibration is None:
            raise SymNetError(f"an `unseen_share` between 0 and 1 needs a calibration that training stores; {RETRAIN}")
        if not self.calibration.knows_unseen_pairs(world):
            raise SymNetError(
                "an `unseen_share` between 0 and 1 needs a model whose val rows had both seen and unseen pairs; "
                "put some pairs only in val, or train with no val rows, which holds some out"
            )
        excess, sharpness = self.calibration.bias_fit[world].tolist()
        return (math.log(unseen_share / (1 - unseen_share)) - self.prior_log_odds(candidates) + excess) / sharpness

    def prior_log_odds(self, candidates: Tensor) -> float:
        """Of the unseen candidates against the seen ones, with no bias. It carries a bias over to other candidates."""
        assert self.calibration is not None
        of_attributes, of_objects = self.calibration.log_frequencies.split(list(self.seen.shape))
        weights = self.prior + of_attributes[:, None] + of_objects  # the classifiers have learnt the frequencies
        return float(weights[candidates & ~self.seen].logsumexp(0) - weights[candidates & self.seen].logsumexp(0))

    def _require_possible(self, candidates: Tensor, unseen_share: float) -> None:
        if not 0 <= unseen_share <= 1:
            raise SymNetError(f"`unseen_share` must be from 0 to 1, got {unseen_share}")
        if unseen_share > 0 and not (candidates & ~self.seen).any():
            raise SymNetError(
                f"`unseen_share` is {unseen_share}, but the model has trained on every candidate pair; "
                "use `world='open'`, or list unseen ones in `pairs`"
            )
        if unseen_share < 1 and not (candidates & self.seen).any():
            raise SymNetError(f"`unseen_share` is {unseen_share}, but every candidate pair is unseen; leave it out")
