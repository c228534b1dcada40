"""Calibrates a model of pairs on held-out rows, at its own bias and at several shares of unseen inputs."""

from collections.abc import Sequence
from typing import NamedTuple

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
from symnet_fast.runtime.network import Network
from symnet_fast.runtime.pairs import PairRule, rule_for
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.training.confidence import (
    SAMPLE_MARGIN,
    USUAL_MARGIN,
    as_floats,
    fit_sharpness,
    fit_thresholds,
    rows_needed,
)
from symnet_fast.training.grid import training_backend

# What a model expects of new stock until it is told otherwise. Its val rows' own share only shows how they were chosen.
USUAL_UNSEEN_SHARE = 0.5

_MOST_SCORES, _FEWEST_ROWS = 300_000_000, 64  # a world of very many pairs is calibrated on a sample of the rows


class Judged(NamedTuple):
    """Labelled rows, with logits and a table of biases that have not learnt from them."""

    attribute_logits: Tensor
    object_logits: Tensor
    bias: Tensor  # [A, O]
    attribute: NDArray[np.int64]
    object: NDArray[np.int64]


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


def calibrate_without_bias(model: SymNet, sample: Sequence[Judged], photos: NDArray[np.floating]) -> None:
    """For a model whose few labels say little of which pairs are new. `photos` has the features of typical ones."""
    model.unseen_bias.zero_()
    model.calibration = calibration = PairCalibration(*model.seen_pairs.shape)
    if sample:
        network = exact_scorer(model).network
        sharpness, thresholds = fit_point(network, sample, margin=SAMPLE_MARGIN)
        calibration.sharpness.fill_(sharpness)
        calibration.thresholds[:, :-1] = thresholds  # the last place is for unseen pairs alone
    scores = exact_scorer(model).top_pairs(photos, 1, "open").scores[:, 0]
    model.training_record["sample"] = {"rows": sum(len(rows.object) for rows in sample), "needed": rows_needed(scores)}


def exact_scorer(model: SymNet, device: torch.device | str = "cpu") -> Scorer:
    return Scorer(model, device, "fp32", training_backend(model.architecture, torch.device(device)))


def logits_of(scorer: Scorer, features: NDArray[np.floating]) -> tuple[Tensor, Tensor]:
    return scorer.attribute_logits(features), scorer.object_log_probabilities(features)


def right_pairs(scorer: Scorer, sample: Sequence[Judged]) -> NDArray[np.bool_]:
    return np.asarray(_right_parts(scorer.network, sample).all(axis=0))


def fit_point(
    network: Network,
    sample: Sequence[Judged],
    weights: Floats | None = None,
    sharpness: float | None = None,
    margin: float = USUAL_MARGIN,
) -> tuple[float, Tensor]:
    """Returns the sharpness, unless it is given, and the thresholds of the pair, its attribute and its object."""
    of_attribute, of_object = _right_parts(network, sample)
    right = of_attribute & of_object
    plain = [_rule_of(rows.bias, rows.object_logits) for rows in sample]

    def at(sharpness: float) -> list[tuple[Judged, PairRule]]:
        rules = (rule._replace(bias=sharpness * rule.bias, sharpness=sharpness) for rule in plain)
        return list(zip(sample, rules, strict=True))

    def top_scores(sharpness: float) -> Tensor:
        return torch.cat(
            [network.rank(rows.attribute_logits, rows.object_logits, rule, 1)[0][:, 0] for rows, rule in at(sharpness)]
        )

    sharpness = sharpness or fit_sharpness(top_scores, right, weights)
    tags = [network.tags(rows.attribute_logits, rows.object_logits, None, rule, 1) for rows, rule in at(sharpness)]
    parts = {"scores": right, "attribute_scores": of_attribute, "object_scores": of_object}
    thresholds = [
        fit_thresholds(torch.cat([getattr(own, field)[:, 0] for own in tags]), is_right, weights, margin)
        for field, is_right in parts.items()
    ]
    return sharpness, torch.stack(thresholds)


def _right_parts(network: Network, sample: Sequence[Judged]) -> NDArray[np.bool_]:
    """[2, N]: whether each row's best pair has the right attribute, and the right object."""
    found = [np.empty((2, 0), bool)]
    for rows in sample:
        _, attribute, object_ = network.rank(
            rows.attribute_logits, rows.object_logits, _rule_of(rows.bias, rows.object_logits), 1
        )
        found.append(torch.stack([attribute, object_])[:, :, 0].cpu().numpy() == [rows.attribute, rows.object])
    return np.concatenate(found, axis=1)


def _rule_of(bias: Tensor, like: Tensor, sharpness: float = 1.0) -> PairRule:
    """Calibration has no use for the flag `unseen`, so every candidate counts as seen."""
    return rule_for(OperatingPoint(bias, int(bias.isfinite().sum()), sharpness), bias.isfinite(), None, like)


def _new_calibration(pair_counts: Tensor) -> PairCalibration:
    calibration = PairCalibration(*pair_counts.shape).to(pair_counts.device)
    calibration.log_frequencies.copy_(torch.cat([pair_counts.sum(dim=1), pair_counts.sum(dim=0)]).clamp(min=1).log())
    return calibration


class _HeldOut:
    def __init__(self, model: SymNet, scorer: Scorer, val: Dataset) -> None:
        self._val, self._table, self._network = val, model.pair_table, scorer.network
        self._attributes, self._objects = logits_of(scorer, val.features)
        self.unseen: NDArray[np.bool_] = ~model.seen_pairs.cpu().numpy().ravel()[val.pair]
        self.has_both_groups = bool(self.unseen.any() and not self.unseen.all())

    def best_bias(self, candidates: Tensor) -> float:
        """That with the best harmonic mean. Only each row's best seen pair and best unseen pair decide it."""
        attributes, objects = self._network.normalised(self._attributes).cpu().numpy(), self._objects.cpu().numpy()
        prior, rows, best = self._table.prior.cpu().numpy(), np.arange(len(self.unseen)), []

        def score_of(a: NDArray[np.int64], o: NDArray[np.int64]) -> Floats:
            return (attributes[rows, a] + prior[a, o] + objects[rows, o]).astype(float)

        for group in (self._table.seen, ~self._table.seen):
            rule = _rule_of(self._table.bias(candidates & group, 0.0), self._objects)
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
        kept = np.flatnonzero(weights)
        rows = Judged(
            self._attributes[kept], self._objects[kept], bias, self._val.attribute[kept], self._val.object[kept]
        )
        return fit_point(self._network, [rows], weights[kept], sharpness)

    def even_bias(self, candidates: Tensor, near: float, sharpness: float) -> float:
        """Times the sharpness: the bias with the least log loss if half of the inputs are unseen."""
        from scipy.optimize import brentq
        from scipy.special import expit

        rule = _rule_of(self._table.bias(candidates, near), self._objects, sharpness)
        terms = self._network.pair_terms(self._attributes, self._objects, rule, None)
        attributes, objects = (term.cpu().double().softmax(dim=1) for term in terms)
        pairs, seen = rule.bias.cpu().double().flatten().softmax(dim=0).view_as(rule.bias), self._table.seen.cpu()
        of_unseen, of_seen = (((attributes @ (pairs * own)) * objects).sum(dim=1) + 1e-300 for own in (~seen, seen))
        log_odds, weights = as_floats(of_unseen.log() - of_seen.log()).clip(-20, 20), self._weights(0.5)
        return sharpness * near + float(brentq(lambda shift: weights @ expit(log_odds + shift) - 0.5, -30, 30))

    def _weights(self, unseen_share: float | None) -> Floats:
        if unseen_share is None:
            return np.ones(len(self.unseen))
        rows = np.bincount(self.unseen, minlength=2).clip(1)
        return np.where(self.unseen, unseen_share / rows[1], (1 - unseen_share) / rows[0])
