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
from symnet_fast.workflows.inputs import Reading
from symnet_fast.workflows.progress import Progress, silent
from symnet_fast.zsl.evaluation import figures_of
from symnet_fast.zsl.methods import METHODS, candidates_for
from symnet_fast.zsl.training import ClassImages, read_class_images, selection_for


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
    progress: Progress = silent,
) -> list[dict[str, Any]]:
    """One entry for each method and choice of `complementary`. Each split chooses its own settings."""
    candidates, target = {method: candidates_for(method, {}) for method in methods}, find_device(device)
    if random_splits < 0 or seed < 0:
        raise SymNetError(f"the number of splits and the seed must be at least 0, got {random_splits} and {seed}")
    images = read_class_images(data, features, classes, Reading(None, backbone, device), progress)
    if not (unseen := np.setdiff1d(images.rows, images.rows[~images.is_test])).size:
        raise SymNetError(f"every class of {data} has training images; give some classes only test rows")
    random = np.random.default_rng(seed)
    splits = [images, *(_resplit(images, len(unseen), random) for _ in range(random_splits))]
    cases, entries = list(product(candidates, (False, True))), list[dict[str, Any]]()
    for number, split in enumerate(splits):
        selection = selection_for(split, seed, target)
        for place, (method, complementary) in enumerate(cases):
            progress(number * len(cases) + place, len(splits) * len(cases))
            model = selection.fit(method, complementary, candidates[method])
            figures = figures_of(model, split, target, features or data)
            if number:
                entries[place]["random_splits"].append(figures["unseen_accuracy"])
            else:
                kept = {key: figures[key] for key in ("unseen_accuracy", "generalized") if key in figures}
                case = {"method": method, "complementary": complementary, "settings": model.settings}
                entries.append(case | kept | {"random_splits": []})
    return entries


def _resplit(images: ClassImages, unseen: int, random: np.random.Generator) -> ClassImages:
    return replace(images, is_test=np.isin(images.rows, random.choice(np.unique(images.rows), unseen, replace=False)))
