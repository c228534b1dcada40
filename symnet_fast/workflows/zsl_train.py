"""From images of some classes, and a table of all, to a saved zero-shot model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.datasets.classes import ClassTable
from symnet_fast.datasets.labels import read_class_labels
from symnet_fast.errors import SymNetError, some, warn
from symnet_fast.files import StrPath, require_output
from symnet_fast.model.config import BackboneRecord
from symnet_fast.model.symnet import SymNet, load
from symnet_fast.ops.backends import find_device
from symnet_fast.progress import Progress, silent
from symnet_fast.workflows.inputs import Reading, labelled
from symnet_fast.zsl.methods import candidates_for
from symnet_fast.zsl.model import ZeroShotModel
from symnet_fast.zsl.selection import Selection


@dataclass(frozen=True)
class ClassImages:
    table: ClassTable
    features: NDArray[np.floating]
    rows: NDArray[np.int64]  # each image's class, as its row of the table
    is_test: NDArray[np.bool_]  # the others, val rows too, are for training
    backbone: BackboneRecord | None


def read_class_images(
    data: StrPath,
    features: StrPath | None,
    classes: StrPath | ClassTable | None,
    reading: Reading,
    progress: Progress,
    only_test: bool = False,
) -> ClassImages:
    table = read_class_labels(data, classes)
    split = "test" if only_test else None
    dataset, record = labelled(data, features, reading, progress, split or "train", split, table)
    rows = table.rows_of(dataset.objects)[dataset.object]
    return ClassImages(table, dataset.features, rows, dataset.split == "test", record)


def train(
    data: StrPath,
    *,
    out: StrPath,
    method: str,
    complementary: bool = False,
    classes: StrPath | None = None,
    features: StrPath | None = None,
    symnet: SymNet | StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    backbone: str | None = None,
    cache: bool = True,
    on_error: str = "stop",
    seed: int = 0,
    device: str | torch.device = "cpu",
    progress: Progress = silent,
) -> ZeroShotModel:
    """Saves the model to `out` and returns it. Whatever `settings` leaves open is chosen on held-out classes."""
    candidates = candidates_for(method, settings or {}, with_symnet=symnet is not None)
    out = require_output(out, (data, features, classes, None if isinstance(symnet, SymNet) else symnet))
    classifier = symnet if symnet is None or isinstance(symnet, SymNet) else load(symnet)
    images = read_class_images(
        data, features, classes, Reading(classifier, backbone, device, cache, on_error), progress
    )
    model = selection_for(images, seed, find_device(device), classifier).fit(method, complementary, candidates)
    warn_about_table(model)
    model = replace(model, backbone=(classifier and classifier.backbone) or images.backbone)
    model.save(out)
    return model


def selection_for(images: ClassImages, seed: int, device: torch.device, symnet: SymNet | None = None) -> Selection:
    if seed < 0:
        raise SymNetError(f"seed must be at least 0, got {seed}")
    if images.is_test.all():
        raise SymNetError("the data has no row whose split is train")
    return Selection(images.table, images.features[~images.is_test], images.rows[~images.is_test], seed, device, symnet)


def warn_about_table(model: ZeroShotModel) -> None:
    described = model.description
    if model.symnet is not None:
        model.symnet_columns()
    if missing := np.count_nonzero(np.isnan(described.table.values)):
        warn(f"{described.table.path} has {missing} missing values; each counts as its attribute's mean, or as absent")
    constant = list(compress(model.attributes, ~described.learnable))
    if constant and model.method in ("dap", "iap", "rank-aggregation"):
        warn(f"the attributes {some(constant)} are the same in all training classes, so they are left out")
    described.warn_of_twins(by_flags=model.method in ("dap", "iap"))
