"""Refits a trained model's scores and thresholds to a small random sample of other stock.

The logits are corrected by the sample's labels. Each row is then judged by a correction that has not learnt from it,
and those verdicts set the thresholds.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.errors import SymNetError
from symnet_fast.metrics.confidence import reliability
from symnet_fast.model.acceptance import NEVER
from symnet_fast.model.linear_head import blank_head
from symnet_fast.model.pairs import UNSEEN_SHARES, PairCalibration
from symnet_fast.model.sharpening import added_to, scale_logits
from symnet_fast.model.symnet import SymNet
from symnet_fast.names import group_slices
from symnet_fast.options.choices import WORLDS
from symnet_fast.training.confidence import (
    SAMPLE_MARGIN,
    as_floats,
    best_scores,
    fit_sharpness,
    fit_thresholds,
    rows_needed,
)
from symnet_fast.training.corrections import FOLDS, Correction, Corrector, dealt_folds
from symnet_fast.training.minimising import minimise
from symnet_fast.training.operating_points import Judged, exact_scorer, fit_point, logits_of
from symnet_fast.training.prototypes import fit_limit
from symnet_fast.training.seeds import seeded
from symnet_fast.training.usual_tags import usual_photos, usual_tags

NO_LABEL, OTHER_LABEL = -1, -2  # the latter is one that the model lacks, so its tag is always wrong

Figures = dict[str, dict[str, float | None]]  # by part of the tag
_Logits = tuple[Tensor, Tensor]  # of the attributes and of the objects


class Sample(NamedTuple):
    features: NDArray[np.float32]
    # [N, groups] indices among all the model's attributes, where pairs have one group. Or else booleans, [N, A].
    attributes: NDArray[Any]
    objects: NDArray[np.int64]


class _Verdicts(NamedTuple):
    """On one part of the tag, for the rows that have its label."""

    scores: Tensor
    right: NDArray[np.bool_]
    accepted: NDArray[np.bool_]


def recalibrate(model: SymNet, sample: Sample, target_precision: float, seed: int) -> dict[str, Figures]:
    """Changes the model. Returns its figures on the sample `before`, and by cross-validation `after`."""
    logits = logits_of(exact_scorer(model), sample.features)
    before = _figures(_verdicts(model, sample, logits, target_precision))
    with seeded(seed, 0, torch.device("cpu")):
        held_out = _correct(model, sample, logits, np.random.default_rng(seed))
    if model.novelty is not None:  # the sample is now what is usual
        fit_limit(model.novelty, exact_scorer(model), sample.features)
    if model.kind == "pairs":
        _fit_pair_thresholds(model, sample, held_out)
    elif model.kind == "groups":
        _fit_group_thresholds(model, sample, held_out)
    after = _verdicts(model, sample, held_out, target_precision)
    usual = usual_tags(exact_scorer(model), sample.features) | usual_photos(model.novelty, sample.features)
    record = {"calibrated": {"rows": len(sample.features)}, "usual": usual}
    if model.kind != "attributes":
        whole = next(iter(after.values())).scores
        record["sample"] = {"rows": len(whole), "needed": rows_needed(whole)}
    model.training_record = model.training_record | record
    return {"before": before, "after": _figures(after)}


def _correct(model: SymNet, sample: Sample, logits: _Logits, random: np.random.Generator) -> _Logits:
    """Returns each row's logits under a correction that has not learnt from it."""
    if model.kind == "pairs" and model.architecture.attribute_scoring == "sigmoid":  # they are no softmax's
        return logits
    features = torch.from_numpy(sample.features)
    stage_widths = model.backbone.stage_widths if model.backbone else ()
    blank = model.linear_attributes or blank_head(features, stage_widths)
    directions = blank.directions(features)
    folds = dealt_folds(np.arange(len(features)), random)
    corrector = Corrector(directions, directions, folds, of_names=False)
    if model.kind == "pairs":
        *of_groups, of_objects = _of_pairs(corrector, model, sample, logits)
    else:
        of_objects = _of_choice(corrector, logits[1], sample.objects)
        of_groups = [
            _of_choice(corrector, logits[0][:, own], np.where(labels < 0, labels, labels - own.start))
            for own, labels in zip(group_slices(model.groups).values(), sample.attributes.T, strict=False)
        ] or [_of_flags(logits[0], sample, folds)]

    trusts = torch.cat([torch.full_like(own.bias, own.trust) for own in of_groups])
    scale_logits(model, trusts, of_objects.trust)
    weight, bias = torch.cat([own.weight for own in of_groups]), torch.cat([own.bias for own in of_groups])
    model.linear_attributes = added_to(model.linear_attributes, blank, weight, bias)
    if len(model.objects) > 1:
        model.linear_objects = added_to(model.linear_objects, blank, of_objects.weight, of_objects.bias)
    return torch.cat([own.held_out for own in of_groups], dim=1), of_objects.held_out


def _of_choice(
    corrector: Corrector, logits: Tensor, labels: NDArray[np.int64], explained: Tensor | None = None
) -> Correction:
    """Its sharpness also allows for the rows whose labels the model lacks, which the correction cannot learn from."""
    corrected = corrector.corrected(logits, labels.clip(NO_LABEL), explained)
    if logits.shape[1] == 1:
        return corrected
    held_out = corrected.held_out[torch.from_numpy(labels != NO_LABEL)]
    right = held_out.argmax(dim=1).numpy() == labels[labels != NO_LABEL]
    return corrected.times(fit_sharpness(partial(best_scores, held_out), right))


def _of_pairs(corrector: Corrector, model: SymNet, sample: Sample, logits: _Logits) -> list[Correction]:
    """They are fitted at the model's operating point, whose table of biases stays as it is."""
    point = model.pair_table.point("open")
    attribute, object_ = sample.attributes[:, 0], sample.objects
    is_whole = torch.from_numpy((attribute >= 0) & (object_ >= 0))[:, None]
    of_partners = point.bias.T[object_.clip(0)], point.bias[attribute.clip(0)]
    corrections = []
    for own, labels, biases in zip(logits, (attribute, object_), of_partners, strict=True):
        # What the table adds to a name on average offsets that name's logit, so the two must be scaled together.
        levels = (biases * is_whole).sum(dim=0) / is_whole.sum().clamp(min=1)
        explained = (point.sharpness * (biases - levels) * is_whole)[:, None].expand(-1, FOLDS + 1, -1)
        fitted = _of_choice(corrector, point.sharpness * (own + levels), labels, explained)
        scaled = fitted.times(1 / point.sharpness)
        bias = scaled.bias + (fitted.trust - 1) * levels
        corrections.append(scaled._replace(trust=fitted.trust, bias=bias, held_out=scaled.held_out - levels))
    return corrections


def _of_flags(logits: Tensor, sample: Sample, folds: NDArray[np.int64]) -> Correction:
    """Attributes that do not compete get one scale and a shift each, which keeps each one's ranking of the photos."""
    teaches = torch.from_numpy(folds[:, None] != np.arange(FOLDS + 1))[:, :, None]
    present = torch.from_numpy(sample.attributes).float()[:, None].expand(-1, FOLDS + 1, -1)
    log_scales, shifts = torch.zeros(FOLDS + 1, 1), torch.zeros(FOLDS + 1, logits.shape[1])

    def by_fit() -> Tensor:
        return log_scales.exp() * logits[:, None] + shifts

    def loss() -> Tensor:
        losses = F.binary_cross_entropy_with_logits(by_fit(), present, reduction="none")
        return (losses * teaches).sum() + (shifts.square().sum() + log_scales.square().sum()) / 2

    minimise(loss, [log_scales, shifts])
    held_out = by_fit()[torch.arange(len(folds)), folds]
    no_weights = torch.zeros(logits.shape[1], sample.features.shape[1])
    return Correction(float(log_scales[-1].exp()), no_weights, shifts[-1], held_out, 0.0, 1.0)


def _fit_pair_thresholds(model: SymNet, sample: Sample, logits: _Logits) -> None:
    """The sample is the stock as it comes, so its rows all weigh the same, whatever share of unseen pairs is asked."""
    model.calibration = calibration = model.calibration or PairCalibration(*model.seen_pairs.shape)
    calibration.thresholds.fill_(NEVER)
    rows = (sample.attributes[:, 0] != NO_LABEL) & (sample.objects != NO_LABEL)
    network = exact_scorer(model).network
    for index, world in enumerate(WORLDS):
        sharpness = None
        for place, share in enumerate((None, *UNSEEN_SHARES)):
            with suppress(SymNetError):  # of a share that the model cannot take
                bias = model.pair_table.point(world, unseen_share=share).bias
                judged = Judged(
                    logits[0][rows], logits[1][rows], bias, sample.attributes[rows, 0], sample.objects[rows]
                )
                sharpness, calibration.thresholds[index, place] = fit_point(
                    network, [judged], None, sharpness, SAMPLE_MARGIN
                )
                calibration.sharpness[index, place] = sharpness


def _fit_group_thresholds(model: SymNet, sample: Sample, logits: _Logits) -> None:
    verdicts = _of_parts(model, sample, logits, None)
    model.group_thresholds = torch.stack(
        [fit_thresholds(own.scores, own.right, None, SAMPLE_MARGIN) for own in verdicts]
    )


def _verdicts(model: SymNet, sample: Sample, logits: _Logits, target_precision: float) -> dict[str, _Verdicts]:
    if model.kind == "attributes":  # whose wide output lists those that are likelier present than not
        scores, right = logits[0].sigmoid().flatten(), sample.attributes.ravel()
        return {"attributes": _Verdicts(scores, right, (scores >= 0.5).numpy())}
    has_thresholds = (model.group_thresholds if model.groups else model.calibration) is not None
    verdicts = _of_parts(model, sample, logits, target_precision if has_thresholds else None)
    if model.has_one_label:
        return {"label": verdicts[0]}
    names = ["whole tag", *model.groups] if model.groups else ["pair", "attribute"]
    if len(model.objects) > 1:
        names.append("object")
    return dict(zip(names, verdicts, strict=False))


def _of_parts(model: SymNet, sample: Sample, logits: _Logits, target_precision: float | None) -> list[_Verdicts]:
    """Returns those on the whole tag, on its attribute or each group, and on its object."""
    scorer = exact_scorer(model)
    novelty = None if model.novelty is None else scorer.novelty(sample.features)
    tags = scorer.network.tags(*logits, novelty, scorer.rule("open", None, None, target_precision), 1)
    truth = np.column_stack([sample.attributes, sample.objects])
    right = torch.cat([tags.attributes, tags.objects[:, :1]], dim=1).numpy() == truth
    labelled = truth != NO_LABEL
    of_parts = torch.cat([tags.attribute_scores, tags.object_scores[:, :1]], dim=1)
    of_whole = of_parts.prod(dim=1, keepdim=True) if model.groups else tags.scores
    scores = torch.cat([of_whole, of_parts], dim=1)
    right, labelled = (np.column_stack([values.all(axis=1), values]) for values in (right, labelled))
    accepted = np.zeros_like(right)
    if target_precision is not None:
        accepted = torch.cat([tags.accepted[:, :1], tags.attribute_accepted, tags.object_accepted[:, :1]], 1).numpy()
    return [
        _Verdicts(scores[rows, part], right[rows, part], accepted[rows, part]) for part, rows in enumerate(labelled.T)
    ]


def _figures(verdicts: Mapping[str, _Verdicts]) -> Figures:
    return {
        part: {
            "accuracy": float((own.right == own.accepted if part == "attributes" else own.right).mean()),
            "precision": float(own.right[own.accepted].mean()) if own.accepted.any() else None,
            "coverage": float(own.accepted.mean()),
            "calibration_error": reliability(as_floats(own.scores), own.right).error,
        }
        for part, own in verdicts.items()
        if len(own.right)
    }
