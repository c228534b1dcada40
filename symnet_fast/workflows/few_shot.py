"""Few-shot recognition with features that a SymNet enriches (section 4.7), against the plain features."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.errors import SymNetError, quoted, warn
from symnet_fast.metrics.classes import per_class_accuracy
from symnet_fast.model.layers import Standardize
from symnet_fast.model.symnet import SymNet
from symnet_fast.ops.backends import find_device
from symnet_fast.options.configs import BackboneRequest, LabelledData
from symnet_fast.progress import Progress, silent
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.tagging.models import ModelOrPath, open_symnet
from symnet_fast.training.cosine import train_cosine
from symnet_fast.training.recipes import find_recipe
from symnet_fast.training.trainer import Trainer
from symnet_fast.workflows.held_out import with_validation
from symnet_fast.workflows.inputs import labelled

_BASE_STEPS, _EPISODE_STEPS = 600, 60
_TESTED_SHARE = 0.2  # of a base class's images, where it has no test rows


@dataclass(frozen=True)
class _Division:
    labels: NDArray[np.int64]  # of every image; base classes come first
    base_classes: int
    learnt: NDArray[np.bool_]  # base images that train the SymNet and the classifier
    tested: NDArray[np.bool_]  # the other base images, and all novel ones


def run(
    data: LabelledData,
    request: BackboneRequest,
    model: ModelOrPath | None,
    changes: dict[str, Any],
    novel: int | None,
    shots: Sequence[int],
    episodes: int,
    seed: int,
    progress: Progress,
) -> dict[str, Any]:
    if episodes < 2 or min(shots, default=0) < 1:
        raise SymNetError("episodes must be at least 2, and each number of shots at least 1")
    if model is not None and changes:
        raise SymNetError("`epochs` and `settings` apply to training, so they do not go with `model`")
    symnet = None if model is None else open_symnet(model)
    target = find_device(request.device)

    def divided(dataset: Dataset) -> _Division:
        return _divide(dataset, novel, max(shots), np.random.default_rng(seed))

    dataset, _ = labelled(data, resolve_backbone(request, symnet), progress, vet=divided)
    division = divided(dataset)
    if symnet is None:
        base = with_validation(_base_only(dataset, division), data.name, seed)
        trainer = Trainer(base, find_recipe(None, base.kind).changed(changes), None, seed, target)
        with tempfile.TemporaryDirectory() as folder:
            symnet = trainer.fit(Path(folder, "checkpoint"), progress, silent)
    else:
        _warn_of_leaks(symnet, dataset, division)

    scorer, generator = Scorer(symnet, target), torch.Generator().manual_seed(seed)
    features, scaling = torch.from_numpy(dataset.features.astype(np.float32)), Standardize(symnet.feature_dim, 0.0)
    if dataset.stage_widths:  # their blocks have scales of their own
        scaling.fit(features[torch.from_numpy(division.learnt)], dataset.stage_widths)
    plain = _evened(scaling(features).to(target), division)
    moved = _evened(torch.cat(scorer.mean_transforms(dataset.features), dim=1).float(), division)
    if not moved.isfinite().all():
        raise SymNetError("the transforms overflow; check that the features are on the scale of the training features")
    kinds = {"plain": F.normalize(plain, dim=1), "symnet": F.normalize(torch.cat([plain, moved], dim=1), dim=1)}
    labels, learnt = torch.from_numpy(division.labels).to(target), torch.from_numpy(division.learnt).to(target)
    starts = {kind: train_cosine(x[learnt], labels[learnt], _BASE_STEPS, generator) for kind, x in kinds.items()}
    results, random = {}, np.random.default_rng([seed, 1])
    for place, count in enumerate(shots):
        runs: dict[str, list[tuple[float, float]]] = {kind: [] for kind in kinds}
        for episode in range(episodes):
            progress(place * episodes + episode, len(shots) * episodes)
            novel_classes = range(division.base_classes, division.labels.max() + 1)
            support = np.concatenate(
                [random.choice(np.flatnonzero(division.labels == c), count, False) for c in novel_classes]
            )
            for kind, unit in kinds.items():
                runs[kind].append(_episode(unit, division, support, starts[kind], generator.manual_seed(episode)))
        accuracies = {kind: np.array(values) for kind, values in runs.items()}
        accuracies["gain"] = accuracies["symnet"] - accuracies["plain"]
        results[str(count)] = {
            group: {kind: _interval(values[:, column]) for kind, values in accuracies.items()}
            for column, group in enumerate(("novel", "all"))
        }
    sizes = {
        "base_classes": division.base_classes,
        "novel_classes": int(division.labels.max()) + 1 - division.base_classes,
    }
    return sizes | {"episodes": episodes, "backend": scorer.backend, "shots": results}


def _divide(dataset: Dataset, novel: int | None, shots: int, random: np.random.Generator) -> _Division:
    pictured, is_test = np.unique(dataset.object), dataset.split == "test"
    if novel is not None and not 2 <= novel <= len(pictured) - 2:
        raise SymNetError(f"`novel` must be from 2 to {len(pictured) - 2}, to leave two base classes, got {novel}")
    only_tested = np.setdiff1d(pictured, dataset.object[~is_test])
    new = only_tested if novel is None else np.sort(random.choice(pictured, novel, replace=False))
    if not 2 <= len(new) <= len(pictured) - 2:
        raise SymNetError("two or more objects must have only test rows, and two must not; or choose some with `novel`")
    if few := [dataset.objects[o] for o in new if np.count_nonzero(dataset.object == o) <= shots]:
        raise SymNetError(f"the novel classes {quoted(few)} need more than {shots} images, to leave some for testing")
    base, tested = np.setdiff1d(pictured, new), np.isin(dataset.object, new)
    for rows in (np.flatnonzero(dataset.object == o) for o in base):
        has_split = is_test[rows].any() and not is_test[rows].all()
        tested[rows[is_test[rows]] if has_split else random.choice(rows, int(_TESTED_SHARE * len(rows)), False)] = True
    place = np.zeros(len(dataset.objects), np.int64)
    place[np.concatenate([base, new])] = np.arange(len(pictured))
    return _Division(place[dataset.object], len(base), ~tested, tested)


def _base_only(dataset: Dataset, division: _Division) -> Dataset:
    base = dataset.rows(division.learnt)
    return replace(base, split=np.where(base.split == "val", "val", "train"))


def _warn_of_leaks(model: SymNet, dataset: Dataset, division: _Division) -> None:
    trained = {name.casefold() for name in compress(model.objects, model.seen_pairs.any(dim=0))}
    novel = (dataset.objects[o] for o in np.unique(dataset.object[division.labels >= division.base_classes]))
    if leaked := [name for name in novel if name.casefold() in trained]:
        warn(f"the model was trained on the novel classes {quoted(leaked)}, which flatters it; leave out `model`")
    elif (division.tested & (division.labels < division.base_classes) & (dataset.split != "test")).any():
        warn("the model may have been trained on the base images that are tested, which flatters 'all'")


def _evened(part: Tensor, division: _Division) -> Tensor:
    """Centred, with a mean square length of 1, so that the features and the transforms count alike."""
    learnt = part[torch.from_numpy(division.learnt)]
    return (part - learnt.mean(dim=0)) / learnt.var(dim=0).sum().sqrt().clamp(min=1e-20)


def _episode(
    unit: Tensor, division: _Division, support: NDArray[np.int64], start: Tensor, generator: torch.Generator
) -> tuple[float, float]:
    """Per-class accuracy among the novel classes, and among all."""
    rows, tested = (
        np.concatenate([np.flatnonzero(division.learnt), support]),
        np.setdiff1d(np.flatnonzero(division.tested), support),
    )
    labels = torch.from_numpy(division.labels[rows]).to(unit.device)
    weights = train_cosine(unit[torch.from_numpy(rows)], labels, _EPISODE_STEPS, generator, start)
    scores, truth, base = (
        (unit[torch.from_numpy(tested)] @ weights.T).cpu().numpy(),
        division.labels[tested],
        division.base_classes,
    )
    among_novel = per_class_accuracy(base + scores[truth >= base, base:].argmax(axis=1), truth[truth >= base])
    return among_novel, per_class_accuracy(scores.argmax(axis=1), truth)


def _interval(values: NDArray[np.float64]) -> dict[str, float]:
    from scipy.stats import sem, t

    return {"mean": float(values.mean()), "interval": float(sem(values) * t.ppf(0.975, len(values) - 1))}
