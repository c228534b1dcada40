"""From a model and labelled rows to the labels that are probably wrong."""

from collections.abc import Iterator
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.datasets.dataset import HARD, SEPARATOR, Dataset
from symnet_fast.datasets.vocabulary import without_rare_labels
from symnet_fast.errors import SymNetError, log, warn
from symnet_fast.files import StrPath
from symnet_fast.metrics.confidence import Floats
from symnet_fast.names import group_slices, values_of
from symnet_fast.ops.backends import find_device
from symnet_fast.options.configs import BackboneRequest, LabelColumns, LabelledData
from symnet_fast.progress import Progress
from symnet_fast.reporting.sheets import MOST_TILES, draw_sheet, require_sheet, thumbnails
from symnet_fast.tables.writers import require_record_format, write_rows
from symnet_fast.tagging.models import ModelOrPath, open_symnet
from symnet_fast.training.out_of_fold import out_of_fold_probabilities
from symnet_fast.workflows import picking
from symnet_fast.workflows.inputs import RowNames, labelled, row_names
from symnet_fast.workflows.remembered import with_columns_of


class _Opinion(NamedTuple):
    """On one column of labels, for every row."""

    column: str
    labels: list[str]
    suggested: list[str]
    label_scores: Floats  # infinite where the cell is empty
    suggested_scores: Floats


def run(
    model_or_path: ModelOrPath,
    given: LabelledData,
    request: BackboneRequest,
    seed: int,
    out: Path,
    named_sheet: StrPath | None,
    top_k: int,
    pick: str | None,
    progress: Progress,
) -> list[dict[str, Any]]:
    require_record_format(out)
    sheet = Path(named_sheet or f"{out}.sheet.png")
    require_sheet(sheet, ())
    model, device = open_symnet(model_or_path), find_device(request.device)
    given = with_columns_of(model, given)
    if pick or (model.is_from_names and picking.lacks_labels(model, given)):
        if top_k < 1:
            raise SymNetError(f"`top_k` must be at least 1, got {top_k}")
        return picking.run(model, given, request, picking.Picking(pick or HARD, top_k, seed), out, sheet, progress)
    if not 1 <= top_k <= MOST_TILES:
        raise SymNetError(f"`top_k` must be from 1 to {MOST_TILES}, got {top_k}")
    data, _ = labelled(given, resolve_backbone(request, model), progress, uses_splits=False)
    data = without_rare_labels(data, model.training_record.get("min_count", 0))  # or they would fill the top
    names = row_names(given, data)
    if named_sheet is not None and names.pictures is None:
        raise SymNetError(f"{given.name} has no image column, so there can be no `sheet`")

    opinions = list(_opinions(data, given.columns, *out_of_fold_probabilities(data, seed, device, progress)))
    scores = np.stack([opinion.label_scores for opinion in opinions])
    order = [row for row in np.argsort(scores.min(axis=0), kind="stable").tolist() if np.isfinite(scores[:, row]).any()]
    rows = [
        {"rank": rank, "id": names.ids[row]} | _cells(opinions[scores[:, row].argmin()], row)
        for rank, row in enumerate(order, start=1)
    ]
    write_rows(out, rows)
    if names.pictures is None:
        log.info(f"note: there is no contact sheet, because {given.name} has no image column")
    else:
        _draw(sheet, names, list(zip(order[:top_k], rows, strict=False)))
    return rows


def _opinions(data: Dataset, columns: LabelColumns, of_attributes: Floats, of_objects: Floats) -> Iterator[_Opinion]:
    if data.kind == "attributes":
        yield _of_set(data, of_attributes)
    elif data.kind == "pairs":
        yield _of_choice(
            next(iter(columns.attribute_columns), "attribute" if any(data.objects) else "label"),
            data.attributes,
            data.attribute,
            of_attributes,
        )
    else:
        names = values_of(data.attributes, data.groups)
        for (group, own), values in zip(group_slices(data.groups).items(), data.values.T, strict=True):
            yield _of_choice(group, names[own], values - own.start, of_attributes[:, own])
    if len(data.objects) > 1:
        yield _of_choice(columns.object_column or "object", data.objects, data.object, of_objects)


def _of_choice(column: str, names: list[str], labels: NDArray[np.int64], probabilities: Floats) -> _Opinion:
    own = np.where(labels >= 0, probabilities[np.arange(len(labels)), labels.clip(0)], np.inf)
    given, suggested = (
        [names[index] for index in indices] for indices in (labels.clip(0), probabilities.argmax(axis=1))
    )
    return _Opinion(column, given, suggested, own, probabilities.max(axis=1))


def _of_set(data: Dataset, probabilities: Floats) -> _Opinion:
    """It suggests only the change of a row's least likely flag."""
    own, rows = np.where(data.present, probabilities, 1 - probabilities), np.arange(len(data))
    scores, changed = own.min(axis=1), data.present.copy()
    changed[rows, own.argmin(axis=1)] ^= scores < 0.5
    given, suggested = (
        [SEPARATOR.join(compress(data.attributes, row)) for row in flags] for flags in (data.present, changed)
    )
    return _Opinion("attributes", given, suggested, scores, np.maximum(scores, 1 - scores))


def _cells(opinion: _Opinion, row: int) -> dict[str, Any]:
    return {
        "column": opinion.column,
        "label": opinion.labels[row],
        "suggested": opinion.suggested[row],
        "label_score": float(opinion.label_scores[row]),
        "suggested_score": float(opinion.suggested_scores[row]),
    }


def _draw(sheet: Path, names: RowNames, doubtful: list[tuple[int, dict[str, Any]]]) -> None:
    tiles = []
    for photo, (_, cells) in zip(thumbnails(names.pictures, [row for row, _ in doubtful]), doubtful, strict=True):
        label, suggested = cells["label"], cells["suggested"]
        if cells["column"] == "attributes":  # a whole set would not fit
            given, wanted = (set(filter(None, own.split(SEPARATOR))) for own in (label, suggested))
            label, suggested = ("".join(own) or "nothing" for own in (given - wanted, wanted - given))
        caption = f"{cells['rank']}. {cells['id']}\nlabel: {label}\nsuggested: {suggested}"
        tiles.append((photo, caption))
    if blank := sum(picture is None for picture, _ in tiles):
        warn(f"{blank} pictures are missing or unreadable, so their tiles are blank")
    draw_sheet(sheet, tiles, "The labels that are most likely wrong")
