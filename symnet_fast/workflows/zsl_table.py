"""Every method with and without complements, on the data's own class split and on random ones."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch

from symnet_fast.errors import SymNetError
from symnet_fast.files import StrPath
from symnet_fast.ops.backends import find_device
from symnet_fast.progress import Progress, silent
from symnet_fast.workflows.inputs import Reading
from symnet_fast.workflows.processes import in_processes
from symnet_fast.workflows.zsl_train import ClassImages, read_class_images, selection_for
from symnet_fast.zsl.evaluation import figures_of
from symnet_fast.zsl.methods import METHODS, Settings, candidates_for


def compare(
    data: StrPath,
    *,
    classes: StrPath | None = None,
    features: StrPath | None = None,
    methods: Sequence[str] = tuple(METHODS),
    random_splits: int = 5,
    backbone: str | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    jobs: int | None = None,
    progress: Progress = silent,
) -> list[dict[str, Any]]:
    """One entry for each method and choice of `complementary`. Each split chooses its own settings.

    `jobs` processes share the work: by default one for each of torch's threads, or one in all on a GPU.
    """
    candidates, target = {method: candidates_for(method, {}) for method in methods}, find_device(device)
    if random_splits < 0 or seed < 0:
        raise SymNetError(f"the number of splits and the seed must be at least 0, got {random_splits} and {seed}")
    if jobs is not None and jobs < 1:
        raise SymNetError(f"jobs must be at least 1, got {jobs}")
    images = read_class_images(data, features, classes, Reading(None, backbone, device), progress)
    if not (unseen := np.setdiff1d(images.rows, images.rows[~images.is_test])).size:
        raise SymNetError(f"every class of {data} has training images; give some classes only test rows")
    random = np.random.default_rng(seed)
    splits = [images, *(_resplit(images, len(unseen), random) for _ in range(random_splits))]
    # Methods that learn the same thing stay in one task, where they share their classifiers.
    families: dict[str, dict[str, list[Settings]]] = {}
    for method, settings in candidates.items():
        families.setdefault(METHODS[method].learns, {})[method] = settings
    tasks = [(split, family, seed, target, features or data) for split in splits for family in families.values()]
    jobs = jobs or (torch.get_num_threads() if target.type == "cpu" else 1)
    measured = in_processes(_measure, tasks, jobs, progress)
    entries = []
    for case in product(candidates, (False, True)):
        own, *others = (task[case] for task in measured if case in task)
        entries.append(own | {"random_splits": [entry["unseen_accuracy"] for entry in others]})
    return entries


def _measure(
    split: ClassImages, candidates: dict[str, list[Settings]], seed: int, device: torch.device, source: StrPath
) -> dict[tuple[str, bool], dict[str, Any]]:
    selection, entries = selection_for(split, seed, device), {}
    for method, complementary in product(candidates, (False, True)):
        model = selection.fit(method, complementary, candidates[method])
        figures = figures_of(model, split, device, source)
        case = {"method": method, "complementary": complementary, "settings": model.settings}
        kept = {key: figures[key] for key in ("unseen_accuracy", "generalized") if key in figures}
        entries[method, complementary] = case | kept
    return entries


def _resplit(images: ClassImages, unseen: int, random: np.random.Generator) -> ClassImages:
    return replace(images, is_test=np.isin(images.rows, random.choice(np.unique(images.rows), unseen, replace=False)))
