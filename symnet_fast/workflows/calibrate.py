"""From a model and a labelled sample of new stock to a copy whose scores and thresholds suit that stock."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.datasets.dataset import HARD, PICKED, RANDOM, Dataset
from symnet_fast.datasets.digests import are_among, digests_of
from symnet_fast.datasets.likeness import first_copies
from symnet_fast.datasets.unlabelled import has_label, is_in_test
from symnet_fast.errors import SymNetError, log, quoted, warn
from symnet_fast.formats.text import folded
from symnet_fast.metrics.confidence import reliability
from symnet_fast.model.acceptance import require_target
from symnet_fast.model.symnet import SymNet
from symnet_fast.options.configs import BackboneRequest, Candidates, Compute, LabelledData, Vocabulary
from symnet_fast.progress import Progress
from symnet_fast.tables.table import Table
from symnet_fast.tagging.models import symnet_task_for
from symnet_fast.training.confidence import as_floats, best_scores, fit_sharpness
from symnet_fast.training.recalibrating import NO_LABEL, OTHER_LABEL, Sample, recalibrate
from symnet_fast.workflows.inputs import labelled
from symnet_fast.workflows.remembered import with_columns_of
from symnet_fast.zsl.model import ZeroShotModel
from symnet_fast.zsl.scorer import ClassScorer

_FEWEST_ROWS = 10


def run(
    model: SymNet | ZeroShotModel,
    data: LabelledData,
    request: BackboneRequest,
    target_precision: float,
    seed: int,
    out: Path,
    progress: Progress,
) -> dict[str, Any]:
    require_target(target_precision)
    if isinstance(model, ZeroShotModel):
        return _of_zero_shot(model, data, request, out, progress)
    model = copy.deepcopy(model).cpu().float()
    rows = _sampled_rows(model, with_columns_of(model, data), request, progress)
    figures = recalibrate(model, _in_models_terms(model, rows), target_precision, seed)
    if model.trained_rows is not None:
        model.trained_rows = torch.from_numpy(np.union1d(model.trained_rows.numpy(), digests_of(rows)))
    model.save(out)
    if model.kind != "attributes":  # making its task tells of any part that nothing is accepted of
        symnet_task_for(model, Compute(), Candidates(target_precision=target_precision))
    return {"images": len(rows), "target_precision": None if model.kind == "attributes" else target_precision} | figures


def _sampled_rows(model: SymNet, data: LabelledData, request: BackboneRequest, progress: Progress) -> Dataset:
    columns = [*model.groups, "attribute", "attributes", "object"]
    if model.kind == "attributes":
        columns += model.attributes  # as columns of flags, where a 0 is a label too
    else:
        data = replace(data, vocabulary=Vocabulary(model.attributes, model.objects))
    wanted = partial(_rows_to_read, columns=columns, may_be_blank=model.kind == "attributes")
    rows, _ = labelled(data, resolve_backbone(request, model), progress, uses_splits=False, wanted=wanted)
    if rows.kind != model.kind or {*map(folded, rows.groups)} - {*map(folded, model.groups)}:
        raise SymNetError(f"{data.name} has another kind of labels than the model was trained on")
    if model.trained_rows is not None and (is_known := are_among(rows, model.trained_rows.numpy())).any():
        warn(f"{is_known.sum():,} of the {len(rows):,} rows are left out, because the model has learnt from them")
        rows = rows.rows(~is_known)
    originals = np.unique(first_copies(rows.features))
    if len(originals) < len(rows):
        log.info(f"note: {len(rows) - len(originals):,} rows are passed over, because they repeat a photo")
    _require_enough(rows.features[originals], data)
    return rows.rows(originals)


def _rows_to_read(table: Table, columns: Sequence[str], may_be_blank: bool = False) -> list[int]:
    """If rows `may_be_blank`, one that `review` has drawn counts even so: its photo has none of the attributes."""
    picks = np.array(list(map(folded, table.columns.get(PICKED) or [""] * len(table))))
    is_kept = has_label(table, columns)
    if may_be_blank and (is_kept & (picks == RANDOM)).any():
        is_kept |= picks == RANDOM

    def pass_over(rows: NDArray[np.bool_], reason: str) -> None:
        if rows.any():
            log.info(f"note: {rows.sum():,} rows of {table.path} are passed over, because they {reason}")
        is_kept[rows] = False

    pass_over(~is_kept, "have no label")
    pass_over(is_kept & (picks == HARD), "were picked for being hard")
    if (is_kept & (picks == RANDOM)).any():  # the others are probably older stock
        pass_over(is_kept & (picks != RANDOM), "are not in the random sample")
    if (is_kept & ~is_in_test(table)).any():
        pass_over(is_kept & is_in_test(table), "are test rows")
    if not is_kept.any():
        raise SymNetError(f"{table.path} has no labelled row that was drawn at random")
    return np.flatnonzero(is_kept).tolist()


def _require_enough(features: NDArray[np.floating], data: LabelledData) -> None:
    if len(features) < _FEWEST_ROWS:
        raise SymNetError(
            f"{data.name} gives {len(features)} rows to calibrate on; label a few hundred of the new stock"
        )


def _in_models_terms(model: SymNet, rows: Dataset) -> Sample:
    """Labels that the model lacks stay, since the stock has them and their tags are wrong."""
    of_attributes, of_objects = _places(rows.attributes, model.attributes), _places(rows.objects, model.objects)
    objects = of_objects[rows.object] if any(model.objects) else np.zeros(len(rows), np.int64)
    used = zip(
        [*rows.attributes, *rows.objects],
        [*of_attributes, *of_objects],
        np.concatenate(rows.label_counts()),
        strict=True,
    )
    if lacking := [name for name, place, images in used if place == OTHER_LABEL and images]:
        warn(
            f"the model lacks the labels {quoted(lacking)}, so it cannot tag their rows right; to add them, train again"
        )
    attributes: NDArray[Any]
    if model.kind == "attributes":
        attributes = np.zeros((len(rows), len(model.attributes)), bool)
        attributes[:, of_attributes[of_attributes >= 0]] = rows.present[:, of_attributes >= 0]
    else:
        own = np.where(rows.values >= 0, of_attributes[rows.values], NO_LABEL)
        by_group = dict(zip(map(folded, rows.groups or [""]), own.T, strict=True))
        nothing = np.full(len(rows), NO_LABEL)
        attributes = np.column_stack([by_group.get(folded(group), nothing) for group in model.groups or [""]])
    if model.kind == "pairs" and not ((attributes[:, 0] != NO_LABEL) & (objects != NO_LABEL)).any():
        raise SymNetError("no row has both an attribute and an object; name their columns, or fill them in")
    return Sample(rows.features.astype(np.float32), attributes, objects)


def _places(names: Sequence[str], vocabulary: Sequence[str]) -> NDArray[np.int64]:
    index = {folded(name): place for place, name in enumerate(vocabulary)} | {"": NO_LABEL}
    return np.array([index.get(folded(name), OTHER_LABEL) for name in names], np.int64)


def _of_zero_shot(
    model: ZeroShotModel, data: LabelledData, request: BackboneRequest, out: Path, progress: Progress
) -> dict[str, Any]:
    """It has no thresholds, so only the scale of its scores is fitted."""
    table = model.description.table
    wanted = partial(_rows_to_read, columns=["object"])
    rows, _ = labelled(
        data, resolve_backbone(request, model), progress, classes=table, uses_splits=False, wanted=wanted
    )
    _require_enough(rows.features, data)
    logits = ClassScorer(model).logits(rows.features)
    right = logits.argmax(dim=1).numpy() == table.rows_of(rows.objects)[rows.object]

    def figures_at(sharpness: float) -> dict[str, Any]:
        error = reliability(as_floats(best_scores(logits, sharpness)), right).error
        accuracy = float(right.mean())
        return {"class": {"accuracy": accuracy, "precision": accuracy, "coverage": 1.0, "calibration_error": error}}

    sharpness = fit_sharpness(partial(best_scores, logits), right)
    replace(model, scale=model.scale * sharpness).save(out)
    return {"images": len(rows), "target_precision": None, "before": figures_at(1), "after": figures_at(sharpness)}
