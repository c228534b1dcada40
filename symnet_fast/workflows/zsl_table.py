"""Every method with and without complements, on the data's own class split and on random ones."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch

from symnet_fast.backbones.reader import FeatureReader
from symnet_fast.errors import SymNetError
from symnet_fast.ops.backends import find_device
from symnet_fast.options.commands import ZslTable
from symnet_fast.options.keywords import takes
from symnet_fast.workflows.inputs import class_images
from symnet_fast.workflows.processes import in_processes
from symnet_fast.zsl.evaluation import ClassImages, figures_of
from symnet_fast.zsl.methods import METHODS, Settings, candidates_for


@takes(ZslTable)
def compare(options: ZslTable) -> list[dict[str, Any]]:
    """Compares the methods, as `symnet zsl table` does. Each class split chooses its own settings.

    Returns an entry for each method, with and without complements.
    """
    candidates, device = {method: candidates_for(method, {}) for method in options.methods}, find_device(options.device)
    if options.random_splits < 0:
        raise SymNetError(f"`random_splits` must be at least 0, got {options.random_splits}")
    if options.jobs is not None and options.jobs < 1:
        raise SymNetError(f"`jobs` must be at least 1, got {options.jobs}")
    images = class_images(options, FeatureReader(options))
    if not (unseen := np.setdiff1d(images.rows, images.rows[~images.is_test])).size:
        raise SymNetError(f"every class of {options.data_name} has training images; give some classes only test rows")
    random = np.random.default_rng(options.seed)
    splits = [images, *(_resplit(images, len(unseen), random) for _ in range(options.random_splits))]
    # Methods that learn the same thing stay in one task, where they share their classifiers.
    families: dict[str, dict[str, list[Settings]]] = {}
    for method, settings in candidates.items():
        families.setdefault(METHODS[method].learns, {})[method] = settings
    tasks = [(split, family, options.seed, device) for split in splits for family in families.values()]
    jobs = options.jobs or (torch.get_num_threads() if device.type == "cpu" else 1)
    measured = in_processes(_measure, tasks, jobs, options.progress)
    entries = []
    for case in product(candidates, (False, True)):
        own, *others = (task[case] for task in measured if case in task)
        entries.append(own | {"random_splits": [entry["unseen_accuracy"] for entry in others]})
    return entries


def _measure(
    split: ClassImages, candidates: dict[str, list[Settings]], seed: int, device: torch.device
) -> dict[tuple[str, bool], dict[str, Any]]:
    selection, entries = split.selection(seed, device), {}
    for method, complementary in product(candidates, (False, True)):
        model = selection.fit(method, complementary, candidates[method])
        figures = figures_of(model, split, device)
        case = {"method": method, "complementary": complementary, "settings": model.settings}
        kept = {key: figures[key] for key in ("unseen_accuracy", "generalized") if key in figures}
        entries[method, complementary] = case | kept
    return entries


def _resplit(images: ClassImages, unseen: int, random: np.random.Generator) -> ClassImages:
    return replace(images, is_test=np.isin(images.rows, random.choice(np.unique(images.rows), unseen, replace=False)))
