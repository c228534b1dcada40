"""Makes a model of pairs from the names' text vectors, unlabelled photos, and any number of labels.

The tags come from linear terms alone: the text prior, corrected by the labels. The transforms learn from those tags
afterwards, so that embeddings and edits mean what they do in any other model.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.likeness import first_copies
from symnet_fast.model.linear_head import LinearHead, blank_head, with_weights
from symnet_fast.model.scores import text_logits
from symnet_fast.model.symnet import SymNet
from symnet_fast.progress import Progress
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.training.batches import Taught
from symnet_fast.training.corrections import FOLDS, UNLEARNT, Correction, Corrector, dealt_folds
from symnet_fast.training.name_offsets import name_offsets
from symnet_fast.training.operating_points import Judged, calibrate_without_bias, exact_scorer, right_pairs
from symnet_fast.training.prototypes import fit_limit, fit_novelty
from symnet_fast.training.recipes import find_recipe
from symnet_fast.training.seeds import seeded
from symnet_fast.training.trainer import Trainer
from symnet_fast.training.usual_tags import usual_photos, usual_tags

_PRIOR_WEIGHTS = (0.0, 0.5, 1.0)  # of the pairs' counts
_PAIR_SMOOTHING = 0.5  # images
_HELD_OUT_FOR_NOVELTY = 5  # one photo in this many
# The heads on the features take no part in the tags, so they are small.
_TRANSFORMS, _TRANSFORM_STEPS = {"classifier_dim": 32, "whitening": 0.0, "text_prior": False}, 400


class _Part(NamedTuple):
    """The attributes or the objects."""

    correction: Correction
    head: LinearHead
    probabilities: NDArray[np.float32]  # of every photo


def fit_from_names(
    data: Dataset, text_vectors: Tensor, seed: int, epochs: int | None, device: torch.device, progress: Progress
) -> SymNet:
    """A label of -1 is none. The labels of val rows are not learnt, but they choose and calibrate."""
    is_labelled = (data.attribute >= 0) | (data.object >= 0)
    labelled = data.rows(is_labelled)
    copies = first_copies(labelled.features)
    folds = _folds_of(labelled, copies, np.random.default_rng(seed))
    counts = [_pair_counts(labelled.rows((folds != fold) & (folds != UNLEARNT))) for fold in range(FOLDS + 1)]
    affinities = torch.stack(list(map(_affinities, counts)))
    with seeded(seed, 0, torch.device("cpu")):
        attributes, objects = _fit_parts(data, is_labelled, folds, affinities, text_vectors)

    model = _with_transforms(data, attributes, objects, seed, epochs, device, progress)
    model.text_vectors = text_vectors
    model.text_weights = torch.tensor([attributes.correction.trust, objects.correction.trust])
    model.linear_attributes, model.linear_objects = attributes.head, objects.head
    model.seen_pairs.copy_(counts[-1] > 0)
    model.known_pairs.fill_(True)
    scorer = exact_scorer(model)

    def judged(rows: NDArray[np.bool_], prior_weight: float) -> list[Judged]:
        of_folds = (rows & _is_whole(labelled) & (folds == fold) for fold in range(FOLDS + 1))
        return [
            Judged(
                attributes.correction.held_out[own],
                objects.correction.held_out[own],
                prior_weight * affinity,
                labelled.attribute[own],
                labelled.object[own],
            )
            for own, affinity in zip(of_folds, affinities, strict=True)
            if own.any()
        ]

    is_original = copies == np.arange(len(labelled))  # a copy is no more evidence
    prior_weight = _prior_weight(
        {weight: right_pairs(scorer, judged(is_original, weight)) for weight in _PRIOR_WEIGHTS}
    )
    model.pair_prior.copy_(prior_weight * affinities[-1])
    sample = judged(is_original & ~labelled.is_hard, prior_weight)
    calibrate_without_bias(model, sample, data.features)
    _fit_novelty(model, scorer, data, seed)

    model.training_record["usual"] = usual_tags(exact_scorer(model), data.features) | usual_photos(
        model.novelty, data.features
    )
    right = right_pairs(scorer, sample)
    model.training_record["from_names"] = {
        "photos": len(data),
        "labelled_photos": len(labelled),
        "accuracy": float(right.mean()) if len(right) else None,
        "penalties": [attributes.correction.penalty, objects.correction.penalty],
        "prior_weight": prior_weight,
    }
    return model


def _fit_parts(
    data: Dataset, is_labelled: NDArray[np.bool_], folds: NDArray[np.int64], affinities: Tensor, text_vectors: Tensor
) -> list[_Part]:
    features, labelled = torch.from_numpy(data.features.astype(np.float32)), data.rows(is_labelled)
    rows = torch.from_numpy(is_labelled)
    head = blank_head(features, data.stage_widths)
    directions = head.directions(features)
    corrector = Corrector(directions, directions[rows], folds, of_names=True)
    of_text = text_logits(features, text_vectors).split([len(data.attributes), len(data.objects)], dim=1)
    # As in the pair correction, the fits are told which pairs are common, so they gain nothing from learning that.
    is_whole = torch.from_numpy(_is_whole(labelled))[:, None, None]
    explained = affinities.permute(2, 0, 1)[labelled.object], affinities.permute(1, 0, 2)[labelled.attribute]
    parts = []
    for logits, labels, of_pairs in zip(of_text, (labelled.attribute, labelled.object), explained, strict=True):
        offsets = name_offsets(logits)
        correction = corrector.corrected(logits[rows] + offsets, labels, of_pairs * is_whole)
        correction = correction.times(correction.sharpness)
        own_head = with_weights(head, correction.weight, correction.bias + correction.trust * offsets)
        probabilities = (correction.trust * logits + own_head(features)).softmax(dim=1)
        parts.append(_Part(correction, own_head, probabilities.numpy()))
    return parts


def _folds_of(labelled: Dataset, copies: NDArray[np.int64], random: np.random.Generator) -> NDArray[np.int64]:
    """New stock has new pairs, so half of the pairs stay whole in one fold. So do the copies of a photo."""
    seen = _pair_counts(labelled).numpy() > 0
    has_other_pairs = (seen.sum(axis=1, keepdims=True) > 1) & (seen.sum(axis=0) > 1)
    stays_whole = (has_other_pairs & (random.random(seen.shape) < 0.5))[labelled.attribute, labelled.object]
    groups = np.where(_is_whole(labelled) & stays_whole, -1 - labelled.pair, copies)[copies]
    is_learnt = np.isin(copies, copies[labelled.split == "train"])
    return np.where(is_learnt, dealt_folds(groups, random), UNLEARNT)


def _is_whole(rows: Dataset) -> NDArray[np.bool_]:
    return (rows.attribute >= 0) & (rows.object >= 0)


def _pair_counts(rows: Dataset) -> Tensor:
    return torch.from_numpy(rows.rows(_is_whole(rows)).pair_counts()).float()


def _affinities(counts: Tensor) -> Tensor:
    """Returns the log of how much commoner each pair is than by chance. It is 0 for a name that has no image."""
    by_chance = counts.sum(dim=1, keepdim=True) * counts.sum(dim=0) / counts.sum().clamp(min=1)
    return ((counts + _PAIR_SMOOTHING) / (by_chance + _PAIR_SMOOTHING)).log()


def _prior_weight(right_by_weight: dict[float, NDArray[np.bool_]]) -> float:
    """A greater weight must get more rows right, by more than chance would."""
    chosen, *others = right_by_weight
    for weight in others:
        gains = right_by_weight[weight].astype(int) - right_by_weight[chosen]
        if gains.sum() > math.sqrt(np.count_nonzero(gains)):
            chosen = weight
    return chosen


@torch.no_grad()
def _silence(model: SymNet) -> None:
    model.gamma.zero_()
    model.object_head.output.weight.zero_()
    model.object_head.output.bias.zero_()


def _with_transforms(
    data: Dataset,
    attributes: _Part,
    objects: _Part,
    seed: int,
    epochs: int | None,
    device: torch.device,
    progress: Progress,
) -> SymNet:
    """Returns a SymNet that has learnt from the parts' probabilities, and whose own logits are 0."""
    taught = Taught(data.features.astype(np.float32), attributes.probabilities, objects.probabilities)
    recipe = find_recipe(None).changed(_TRANSFORMS)
    recipe = recipe.changed(
        {"epochs": epochs or math.ceil(_TRANSFORM_STEPS / math.ceil(len(data) / recipe.batch_size))}
    )
    tagged = replace(taught.likeliest(data), stage_widths=data.stage_widths)
    model = Trainer(tagged, recipe, None, seed, device, taught=taught).fit_unvalidated(progress)
    _silence(model)
    return model


def _fit_novelty(model: SymNet, scorer: Scorer, data: Dataset, seed: int) -> None:
    is_held_out = np.random.default_rng(seed).permutation(len(data)) % _HELD_OUT_FOR_NOVELTY == 0
    model.novelty = fit_novelty(scorer, data.rows(~is_held_out))
    fit_limit(model.novelty, scorer, data.features[is_held_out])
