"""Few-shot recognition with features that a SymNet enriches (section 4.7), against the plain features."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.errors import SymNetError, some, warn
from symnet_fast.files import StrPath
from symnet_fast.metrics.classes import per_class_accuracy
from symnet_fast.model.symnet import SymNet, load
from symnet_fast.ops.backends import find_device
from symnet_fast.progress import Progress, silent
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.training.cosine import train_cosine
from symnet_fast.training.recipes import find_recipe
from symnet_fast.training.trainer import Trainer
from symnet_fast.workflows.inputs import Reading, labelled
from symnet_fast.workflows.train import with_validation

_BASE_STEPS, _EPISODE_STEPS = 600, 60
_TESTED_SHARE = 0.2  # of a base class's images, where it has no test rows


@dataclass(frozen=True)
class _Task:
    labels: NDArray[np.int64]  # of every image; base classes come first
    base_classes: int
    learnt: NDArray[np.bool_]  # base images that train the SymNet and the classifier
    tested: NDArray[np.bool_]  # the other base images, and all novel ones


def few_shot(
    data: StrPath,
    *,
    model: SymNet | StrPath | None = None,
    features: StrPath | None = None,
    classes: StrPath | None = None,
    novel: int | None = None,
    shots: Sequence[int] = (1, 2, 5),
    episodes: int = 30,
    epochs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    backbone: str | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    progress: Progress = silent,
) -> dict[str, Any]:
    """Returns what `symnet few-shot --json` prints. Without `model`, it trains one on the base classes."""
    if episodes < 2 or seed < 0 or min(shots, default=0) < 1:
        raise SymNetError("episodes must be at least 2, each number of shots at least 1, and the seed at least 0")
    changes = {**(settings or {}), **({} if epochs is None else {"epochs": epochs})}
    if model is not None and changes:
        raise SymNetError("--epochs and --set apply to training, so they do not go with --model")
    symnet, target = model if model is None or isinstance(model, SymNet) else load(model), find_device(device)
    dataset, _ = labelled(data, features, Reading(symnet, backbone, device), progress, "train", classes=classes)
    task = _task(dataset, novel, max(shots), np.random.default_rng(seed))
    if symnet is None:
        base = with_validation(_base_only(dataset, task), data, seed)
        trainer = Trainer(base, find_recipe(None, base.is_multi_attribute).changed(changes), None, seed, target)
        with tempfile.TemporaryDirectory() as folder:
            symnet = trainer.fit(Path(folder, "checkpoint"), progress, silent)
    else:
        _warn_of_leaks(symnet, dataset, task)

    scorer, generator = Scorer(symnet, device), torch.Generator().manual_seed(seed)
    plain = _evened(torch.from_numpy(dataset.features.astype(np.float32)).to(target), task)
    moved = _evened(torch.cat(scorer.mean_transforms(dataset.features), dim=1).float(), task)
    if not moved.isfinite().all():
        raise SymNetError("the transforms overflow; check that the features are on the scale of the training features")
    kinds = {"plain": F.normalize(plain, dim=1), "symnet": F.normalize(torch.cat([plain, moved], dim=1), dim=1)}
    labels, learnt = torch.from_numpy(task.labels).to(target), torch.from_numpy(task.learnt).to(target)
    starts = {kind: train_cosine(x[learnt], labels[learnt], _BASE_STEPS, generator) for kind, x in kinds.items()}
    results, random = {}, np.random.default_rng([seed, 1])
    for place, count in enumerate(shots):
        runs: dict[str, list[tuple[float, float]]] = {kind: [] for kind in kinds}
        for episode in range(episodes):
            progress(place * episodes + episode, len(shots) * episodes)
            novel_classes = range(task.base_classes, task.labels.max() + 1)
            support = np.concatenate(
                [random.choice(np.flatnonzero(task.labels == c), count, False) for c in novel_classes]
            )
            for kind, unit in kinds.items():
                runs[kind].append(_episode(unit, task, support, starts[kind], generator.manual_seed(episode)))
        accuracies = {kind: np.array(values) for kind, values in runs.items()}
        accuracies["gain"] = accuracies["symnet"] - accuracies["plain"]
        results[str(count)] = {
            group: {kind: _interval(values[:, column]) for kind, values in accuracies.items()}
            for column, group in enumerate(("novel", "all"))
        }
    sizes = {"base_classes": task.base_classes, "novel_classes": int(task.labels.max()) + 1 - task.base_classes}
    return sizes | {"episodes": episodes, "backend": scorer.backend, "shots": results}


def _task(dataset: Dataset, novel: int | None, shots: int, random: np.random.Generator) -> _Task:
    pictured, is_test = np.unique(dataset.object), dataset.split == "test"
    if novel is not None and not 2 <= novel <= len(pictured) - 2:
        raise SymNetError(f"--novel must be from 2 to {len(pictured) - 2}, to leave two base classes, got {novel}")
    only_tested = np.setdiff1d(pictured, dataset.object[~is_test])
    new = only_tested if novel is None else np.sort(random.choice(pictured, novel, replace=False))
    if not 2 <= len(new) <= len(pictured) - 2:
        raise SymNetError("two or more objects must have only test rows, and two must not; or choose some with --novel")
    if few := [dataset.objects[o] for o in new if np.count_nonzero(dataset.object == o) <= shots]:
        raise SymNetError(f"the novel classes {some(few)} need more than {shots} images, to leave some for testing")
    base, tested = np.setdiff1d(pictured, new), np.isin(dataset.object, new)
    for rows in (np.flatnonzero(dataset.object == o) for o in base):
        has_split = is_test[rows].any() and not is_test[rows].all()
        tested[rows[is_test[rows]] if has_split else random.choice(rows, int(_TESTED_SHARE * len(rows)), False)] = True
    place = np.zeros(len(dataset.objects), np.int64)
    place[np.concatenate([base, new])] = np.arange(len(pictured))
    return _Task(place[dataset.object], len(base), ~tested, tested)


def _base_only(dataset: Dataset, task: _Task) -> Dataset:
    base = dataset.rows(task.learnt)
    return replace(base, split=np.where(base.split == "val", "val", "train"))


def _warn_of_leaks(model: SymNet, dataset: Dataset, task: _Task) -> None:
    trained = {name.casefold() for name in compress(model.objects, model.seen_pairs.any(dim=0))}
    novel = (dataset.objects[o] for o in np.unique(dataset.object[task.labels >= task.base_classes]))
    if leaked := [name for name in novel if name.casefold() in trained]:
        warn(f"the model was trained on the novel classes {some(leaked)}, which flatters it; leave out --model")
    elif (task.tested & (task.labels < task.base_classes) & (dataset.split != "test")).any():
        warn("the model may have been trained on the base images that are tested, which flatters 'all'")


def _evened(part: Tensor, task: _Task) -> Tensor:
    """Centred, with a mean square length of 1, so that the features and the transforms count alike."""
    learnt = part[torch.from_numpy(task.learnt)]
    return (part - learnt.mean(dim=0)) / learnt.var(dim=0).sum().sqrt().clamp(min=1e-20)


def _episode(
    unit: Tensor, task: _Task, support: NDArray[np.int64], start: Tensor, generator: torch.Generator
) -> tuple[float, float]:
    """Per-class accuracy among the novel classes, and among all."""
    rows, tested = (
        np.concatenate([np.flatnonzero(task.learnt), support]),
        np.setdiff1d(np.flatnonzero(task.tested), support),
    )
    labels = torch.from_numpy(task.labels[rows]).to(unit.device)
    weights = train_cosine(unit[torch.from_numpy(rows)], labels, _EPISODE_STEPS, generator, start)
    scores, truth, base = (
        (unit[torch.from_numpy(tested)] @ weights.T).cpu().numpy(),
        task.labels[tested],
        task.base_classes,
    )
    among_novel = per_class_accuracy(base + scores[truth >= base, base:].argmax(axis=1), truth[truth >= base])
    return among_novel, per_class_accuracy(scores.argmax(axis=1), truth)


def _interval(values: NDArray[np.float64]) -> dict[str, float]:
    from scipy.stats import sem, t

    return {"mean": float(values.mean()), "interval": float(sem(values) * t.ppf(0.975, len(values) - 1))}
