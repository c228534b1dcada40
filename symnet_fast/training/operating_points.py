"""Calibrates a model of pairs on held-out rows, at its own bias and at several shares of unseen inputs."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.metrics.confidence import Floats
from symnet_fast.metrics.curve import sweep
from symnet_fast.metrics.ranking import Ranking
from symnet_fast.model.pairs import UNSEEN_SHARES, OperatingPoint, PairCalibration
from symnet_fast.model.symnet import SymNet
from symnet_fast.options.choices import WORLDS
from symnet_fast.progress import Progress
from symnet_fast.runtime.pairs import PairRule, rule_for
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.training.confidence import as_floats, fit_sharpness, fit_thresholds

# What a model expects of new stock until it is told otherwise. Its val rows' own share only shows how they were chosen.
USUAL_UNSEEN_SHARE = 0.5

_MOST_SCORES, _FEWEST_ROWS = 300_000_000, 64  # a world of very many pairs is calibrated on a sample of the rows


def calibrate_pairs(model: SymNet, scorer: Scorer, val: Dataset, pair_counts: Tensor, progress: Progress) -> None:
    """`scorer` is the model's, with its scales and its prior settled."""
    model.calibration = calibration = _new_calibration(pair_counts)
    every_row, places = _HeldOut(model, scorer, val), 1 + len(UNSEEN_SHARES)
    for index, world in enumerate(WORLDS):
        candidates = model.candidates(world)
        if every_row.has_both_groups:
            model.unseen_bias[index] = every_row.best_bias(candidates)
        rows, most = every_row, max(_MOST_SCORES // int(candidates.sum()), _FEWEST_ROWS)
        if is_sampled := most < len(val):
            rows = _HeldOut(model, scorer, val.rows(np.sort(np.random.default_rng(0).permutation(len(val))[:most])))
        own_bias = float(model.unseen_bias[index])
        usual_share = USUAL_UNSEEN_SHARE if rows.has_both_groups else None
        sharpness, thresholds = rows.fit(model.pair_table.bias(candidates, own_bias), usual_share)
        calibration.sharpness[index], calibration.thresholds[index] = sharpness, thresholds
        if rows.has_both_groups:
            excess = rows.even_bias(candidates, own_bias, sharpness) + model.pair_table.prior_log_odds(candidates)
            calibration.bias_fit[index] = torch.tensor([excess, sharpness])
        for place, share in enumerate(UNSEEN_SHARES, start=1):
            progress(index * places + place, len(WORLDS) * places)
            if (share == 0 or rows.unseen.any()) and (share == 1 or not rows.unseen.all()):
                bias = model.pair_table.point(world, unseen_share=share).bias
                fitted = rows.fit(bias, share, sharpness if is_sampled else None)  # a sample has too few of each group
                calibration.sharpness[index, place], calibration.thresholds[index, place] = fitted


def carry_over_pairs(model: SymNet, chosen: SymNet, pair_counts: Tensor) -> None:
    """To a model that has also trained on the held-out rows, and so has more seen pairs and other priors."""
    assert chosen.calibration is not None
    model.calibration = calibration = _new_calibration(pair_counts).cpu()
    calibration.load_state_dict(chosen.calibration.state_dict() | {"log_frequencies": calibration.log_frequencies})
    model.unseen_bias.copy_(chosen.unseen_bias)
    for index, world in enumerate(WORLDS):
        candidates = model.candidates(world)
        if calibration.knows_unseen_pairs(index) and (candidates & ~model.seen_pairs).any():
            model.unseen_bias[index] = model.pair_table.bias_for_share(index, candidates, USUAL_UNSEEN_SHARE)
            fitted = calibration.at(index, USUAL_UNSEEN_SHARE)
            calibration.sharpness[index, 0], calibration.thresholds[index, 0] = fitted


def _new_calibration(pair_counts: Tensor) -> PairCalibration:
    calibration = PairCalibration(*pair_counts.shape).to(pair_counts.device)
    calibration.log_frequencies.copy_(torch.cat([pair_counts.sum(dim=1), pair_counts.sum(dim=0)]).clamp(min=1).log())
    return calibration


class _HeldOut:
    def __init__(self, model: SymNet, scorer: Scorer, val: Dataset) -> None:
        self._val, self._table, self._network = val, model.pair_table, scorer.network
        self._attributes = scorer.attribute_logits(val.features)
        self._objects = scorer.object_log_probabilities(val.features)
        self.unseen: NDArray[np.bool_] = ~model.seen_pairs.cpu().numpy().ravel()[val.pair]
        self.has_both_groups = bool(self.unseen.any() and not self.unseen.all())

    def best_bias(self, candidates: Tensor) -> float:
        """That with the best harmonic mean. Only each row's best seen pair and best unseen pair decide it."""
        attributes, objects = self._network.normalised(self._attributes).cpu().numpy(), self._objects.cpu().numpy()
        prior, rows, best = self._table.prior.cpu().numpy(), np.arange(len(self.unseen)), []

        def score_of(a: NDArray[np.int64], o: NDArray[np.int64]) -> Floats:
            return (attributes[rows, a] + prior[a, o] + objects[rows, o]).astype(float)

        for group in (self._table.seen, ~self._table.seen):
            rule = self._rule(self._table.bias(candidates & group, 0.0))
            _, a, o = (top[:, 0].cpu().numpy() for top in self._network.rank(self._attributes, self._objects, rule, 1))
            best.append((score_of(a, o), (a != self._val.attribute) | (o != self._val.object)))
        (of_seen, seen_is_wrong), (of_unseen, unseen_is_wrong) = best
        ahead, rivals = np.where(self.unseen, unseen_is_wrong, seen_is_wrong), np.where(self.unseen, of_seen, of_unseen)
        true_score = score_of(self._val.attribute, self._val.object)
        ranking = Ranking(self._val.pair, ~self.unseen, true_score, ahead.astype(np.int64), rivals[:, None])
        return sweep(ranking).best_bias

    def fit(self, bias: Tensor, unseen_share: float | None, sharpness: float | None = None) -> tuple[float, Tensor]:
        """The sharpness and the thresholds, with the rows weighted so that this share of them is unseen."""
        weights = self._weights(unseen_share)
        kept, plain = np.flatnonzero(weights), self._rule(bias)
        logits = self._attributes[kept], self._objects[kept]

        def at(sharpness: float) -> PairRule:
            return plain._replace(bias=sharpness * plain.bias, sharpness=sharpness)

        _, attribute, object_ = (top[:, 0].cpu().numpy() for top in self._network.rank(*logits, plain, 1))
        of_attribute, of_object = attribute == self._val.attribute[kept], object_ == self._val.object[kept]
        right, weights = of_attribute & of_object, weights[kept]
        sharpness = sharpness or fit_sharpness(
            lambda tried: self._network.rank(*logits, at(tried), 1)[0][:, 0], right, weights
        )
        tags = self._network.tags(*logits, None, at(sharpness), 1)
        parts = (tags.scores, right), (tags.attribute_scores, of_attribute), (tags.object_scores, of_object)
        return sharpness, torch.stack([fit_thresholds(scores[:, 0], own, weights) for scores, own in parts])

    def even_bias(self, candidates: Tensor, near: float, sharpness: float) -> float:
        """Times the sharpness: the bias with the least log loss if half of the inputs are unseen."""
        from scipy.optimize import brentq
        from scipy.special import expit

        rule = self._rule(self._table.bias(candidates, near), sharpness)
        terms = self._network.pair_terms(self._attributes, self._objects, rule, None)
        attributes, objects = (term.cpu().double().softmax(dim=1) for term in terms)
        pairs, seen = rule.bias.cpu().double().flatten().softmax(dim=0).view_as(rule.bias), rule.seen.cpu()
        of_unseen, of_seen = (((attributes @ (pairs * own)) * objects).sum(dim=1) + 1e-300 for own in (~seen, seen))
        log_odds, weights = as_floats(of_unseen.log() - of_seen.log()).clip(-20, 20), self._weights(0.5)
        return sharpness * near + float(brentq(lambda shift: weights @ expit(log_odds + shift) - 0.5, -30, 30))

    def _rule(self, bias: Tensor, sharpness: float = 1.0) -> PairRule:
        point = OperatingPoint(bias, int(bias.isfinite().sum()), sharpness)
        return rule_for(point, self._table.seen, None, self._objects)

    def _weights(self, unseen_share: float | None) -> Floats:
        if unseen_share is None:
            return np.ones(len(self.unseen))
        rows = np.bincount(self.unseen, minlength=2).clip(1)
        return np.where(self.unseen, unseen_share / rows[1], (1 - unseen_share) / rows[0])
