"""Trains, measures and compares the methods for classes that have no training image."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.errors import SymNetError
from symnet_fast.files import StrPath, folder_of
from symnet_fast.ops.backends import find_device
from symnet_fast.options.configs import BackboneRequest, LabelledData
from symnet_fast.progress import Progress
from symnet_fast.tagging.models import ModelOrPath, open_symnet
from symnet_fast.workflows.inputs import class_images
from symnet_fast.workflows.processes import in_processes
from symnet_fast.zsl.evaluation import ClassImages, figures_of
from symnet_fast.zsl.methods import METHODS, Settings, candidates_for
from symnet_fast.zsl.model import ZeroShotModel, load_zero_shot
from symnet_fast.zsl.scorer import ClassScorer


def train(
    data: LabelledData,
    request: BackboneRequest,
    method: str,
    complementary: bool,
    classifiers: ModelOrPath | None,
    settings: Mapping[str, Any],
    seed: int,
    out: Path,
    progress: Progress,
) -> ZeroShotModel:
    candidates = candidates_for(method, settings, with_symnet=classifiers is not None)
    symnet = None if classifiers is None else open_symnet(classifiers)
    images = class_images(data, resolve_backbone(request, symnet), progress)
    model = images.selection(seed, find_device(request.device), symnet).fit(method, complementary, candidates)
    model.warn_about_table()
    model = replace(model, backbone=(symnet and symnet.backbone) or images.backbone)
    model.save(out)
    return model


def evaluate(
    source: StrPath | ZeroShotModel, data: LabelledData, request: BackboneRequest, progress: Progress
) -> dict[str, Any]:
    model = source if isinstance(source, ZeroShotModel) else load_zero_shot(source)
    own_classes = None if folder_of(data.source) else model.description.table
    images = class_images(data, resolve_backbone(request, model), progress, "test", own_classes)
    model = replace(model, description=model.description.with_table(images.table))
    scorer = ClassScorer(model, request.device)
    ran = {"method": model.method, "complementary": model.complementary, "backend": scorer.backend}
    return ran | figures_of(model, images, scorer.device)


def compare(
    data: LabelledData,
    request: BackboneRequest,
    methods: Sequence[str],
    random_splits: int,
    jobs: int | None,
    seed: int,
    progress: Progress,
) -> list[dict[str, Any]]:
    """Measures every method with and without complements, on the data's own class split and on random ones."""
    candidates = {method: candidates_for(method, {}) for method in methods}
    device = find_device(request.device)
    images = class_images(data, resolve_backbone(request), progress)
    if not (unseen := np.setdiff1d(images.rows, images.rows[~images.is_test])).size:
        raise SymNetError(f"every class of {data.name} has training images; give some classes only test rows")
    random = np.random.default_rng(seed)
    splits = [images, *(_resplit(images, len(unseen), random) for _ in range(random_splits))]
    # Methods that learn the same thing stay in one task, where they share their classifiers.
    families: dict[str, dict[str, list[Settings]]] = {}
    for method, settings in candidates.items():
        families.setdefault(METHODS[method].learns, {})[method] = settings
    tasks = [(split, family, seed, device) for split in splits for family in families.values()]
    jobs = jobs or (torch.get_num_threads() if device.type == "cpu" else 1)
    measured = in_processes(_measure, tasks, jobs, progress)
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
