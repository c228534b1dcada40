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


class Setting(NamedTuple):
    """All that decides an operating point but its candidates. A TorchScript export holds one for each world."""

    prior: Tensor  # [A, O]
    seen: Tensor  # [A, O]
    expected: Tensor  # [A, O] the pairs' log weights with no bias, if the bias follows from a share; otherwise empty
    share: float  # of unseen inputs, or -1 for the model's own bias
    bias: float  # that bias, or the fitted excess over what the share calls for
    bias_sharpness: float  # at which the excess was fitted
    sharpness: Tensor  # [2]: for candidates that are all seen, and for others
    thresholds: Tensor  # [2, 3, ...] likewise; empty if there are none


def point_among(setting: Setting, candidates: Tensor) -> OperatingPoint:
    """TorchScript compiles this, and the three below."""
    seen, bias = setting.seen, setting.bias
    if setting.share == 0.0 or setting.share == 1.0:
        candidates = candidates & (seen if setting.share == 0.0 else ~seen)
    elif setting.share > 0.0:
        bias = bias_for_share(setting, candidates)
    table, place = biased(setting.prior, seen, candidates, bias), int((candidates & ~seen).any())
    thresholds = setting.thresholds[place] if setting.thresholds.numel() > 0 else None
    return OperatingPoint(table, int(candidates.sum()), float(setting.sharpness[place]), thresholds)


def biased(prior: Tensor, seen: Tensor, candidates: Tensor, of_unseen: float) -> Tensor:
    return torch.where(seen, prior, prior + of_unseen).masked_fill(~candidates, -math.inf)


def bias_for_share(setting: Setting, candidates: Tensor) -> float:
    """Bayes' rule for a change of prior: the unseen pairs' log odds move by as much as their share's do."""
    by_priors = log_odds_of_unseen(setting.expected, setting.seen, candidates)
    return (math.log(setting.share / (1 - setting.share)) - by_priors + setting.bias) / setting.bias_sharpness


def log_odds_of_unseen(expected: Tensor, seen: Tensor, candidates: Tensor) -> float:
    return float(expected[candidates & ~seen].logsumexp(0) - expected[candidates & seen].logsumexp(0))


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
        return biased(self.prior, self.seen, candidates, of_unseen)

    def point(self, world: str, candidates: Tensor | None = None, unseen_share: float | None = None) -> OperatingPoint:
        """With no `unseen_share`, it is the model's own. The `world` chooses the calibration for other `candidates`."""
        require_choice("world", world, WORLDS)
        candidates = self.candidates(world) if candidates is None else candidates
        if unseen_share is not None:
            self._require_possible(candidates, unseen_share)
        return point_among(self.setting(world, unseen_share), candidates)

    def setting(self, world: str, unseen_share: float | None) -> Setting:
        index, nothing = WORLDS.index(world), self.prior.new_empty(0)
        share, bias = -1.0 if unseen_share is None else float(unseen_share), float(self.unseen_bias[index])
        setting = Setting(self.prior, self.seen, nothing, share, bias, 1.0, torch.ones(2), nothing)
        if 0 < share < 1:
            excess, sharpness = self._bias_fit(index)
            setting = setting._replace(expected=self._expected(), bias=excess, bias_sharpness=sharpness)
        if self.calibration is None:
            return setting
        each, thresholds = zip(*(self.calibration.at(index, own) for own in (0.0, unseen_share)), strict=True)
        return setting._replace(sharpness=torch.tensor(each, dtype=torch.float64), thresholds=torch.stack(thresholds))

    def bias_for_share(self, world: int, candidates: Tensor, unseen_share: float) -> float:
        return bias_for_share(self.setting(WORLDS[world], unseen_share), candidates)

    def prior_log_odds(self, candidates: Tensor) -> float:
        """Of the unseen candidates against the seen ones, with no bias. It carries a bias over to other candidates."""
        return log_odds_of_unseen(self._expected(), self.seen, candidates)

    def _expected(self) -> Tensor:
        assert self.calibration is not None
        of_attributes, of_objects = self.calibration.log_frequencies.split(list(self.seen.shape))
        return self.prior + of_attributes[:, None] + of_objects  # the classifiers have learnt the frequencies

    def _bias_fit(self, world: int) -> list[float]:
        if self.calibration is None:
            raise SymNetError(f"an `unseen_share` between 0 and 1 needs a calibration that training stores; {RETRAIN}")
        if not self.calibration.knows_unseen_pairs(world):
            raise SymNetError(
                "an `unseen_share` between 0 and 1 needs a model whose val rows had both seen and unseen pairs; "
                "train without `names`, with some pairs only in val or with no val rows"
            )
        return self.calibration.bias_fit[world].tolist()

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
