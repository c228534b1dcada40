"""From a model and partly labelled photos to a copy of their table, which marks the rows to label next."""

from collections.abc import Container
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.datasets.dataset import PICKED, RANDOM, SUGGESTED
from symnet_fast.datasets.layouts import read_labels
from symnet_fast.datasets.unlabelled import ENOUGH_PHOTOS, is_in_test, sample_of_rows
from symnet_fast.errors import SymNetError, log, warn, without_library_noise
from symnet_fast.features.listing import in_table
from symnet_fast.files import folder_of
from symnet_fast.formats.text import folded
from symnet_fast.model.symnet import SymNet
from symnet_fast.options.configs import BackboneRequest, Compute, LabelColumns, LabelledData, Vocabulary
from symnet_fast.progress import Progress
from symnet_fast.reporting.sheets import MOST_TILES, draw_sheet, thumbnails
from symnet_fast.tables.filling import FILLED, heading_of_marks
from symnet_fast.tables.table import Table
from symnet_fast.tables.writers import write_tables
from symnet_fast.tagging.models import symnet_task_for
from symnet_fast.training.picking import hard_rows
from symnet_fast.workflows.inputs import labelled
from symnet_fast.workflows.table_copies import cells_under, copy_of, originals_of, with_column

_POOL_A_PICK = 10  # photos that are scored, at least


@dataclass(frozen=True)
class Picking:
    manner: str  # HARD or RANDOM
    count: int
    seed: int


def lacks_labels(model: SymNet, given: LabelledData) -> bool:
    """Says whether the data has rows that lack a label, for a model of pairs."""
    with without_library_noise():  # the table will be read again
        table = read_labels(_as_partly_labelled(model, given), True).table
    return not (all(table.columns["attribute"]) and (model.has_one_label or all(table.columns["object"])))


def run(
    model: SymNet,
    given: LabelledData,
    request: BackboneRequest,
    picking: Picking,
    out: Path,
    sheet: Path,
    progress: Progress,
) -> list[dict[str, Any]]:
    """Returns an entry for each picked row."""
    data = _as_partly_labelled(model, given)
    table = read_labels(data, with_keys=True).table
    headings = _label_headings(model, given.columns, table)
    copy = _with_label_columns(copy_of(data, table, out), headings, is_of_folder=bool(folder_of(given.source)))
    has_labels = np.array([_holds_labels(copy, heading) for heading in headings.values()])
    # An image may lack any of several attributes, but must have an attribute of each group.
    is_done = has_labels.any(axis=0) if model.kind == "attributes" else has_labels.all(axis=0)
    is_free = ~is_done & ~is_in_test(table)
    free = [row for row in table.sound_rows(given.reading.on_error) if is_free[row]]
    if not free:
        raise SymNetError(f"every row of {given.name} has its labels or is a test row, so there is none to pick")
    if len(free) < picking.count:
        warn(f"only {len(free):,} rows of {given.name} lack labels, so those are all that can be picked")

    if picking.manner == RANDOM:  # with no suggestions, which would sway the labels that are to judge the model
        picked: dict[int, dict[str, str]] = {
            row: {} for row in sample_of_rows(table, free, picking.count, salt=f"random {picking.seed} ")
        }
    else:
        picked = _hard_ones(model, data, request, table, free, picking, progress)
    marks = [earlier if has_labels[:, row].any() else "" for row, earlier in enumerate(cells_under(copy, PICKED))]
    copy = with_column(copy, PICKED, [picking.manner if row in picked else mark for row, mark in enumerate(marks)])
    for column, heading in headings.items():
        copy = _without_filled_cells(copy, heading, picked)
        guesses = [picked.get(row, {}).get(column, "") for row in range(len(copy))]
        if any(guesses) or any(cells_under(copy, SUGGESTED + heading)):
            copy = with_column(copy, SUGGESTED + heading, guesses)
    if table.found_with is None:  # a user's own table keeps its order, which features may follow
        copy = copy.take([*picked, *(row for row in range(len(copy)) if row not in picked)])
    write_tables(out, [copy], copy.schema, originals_of(data, table, out))

    ids = table.columns.get("id") or table.columns.get("image") or [""] * len(table)
    entries = [
        {
            "rank": rank,
            "id": ids[row] or table.name_of(row),
            "pick": picking.manner,
            "suggested": " ".join(tag.values()),
        }
        for rank, (row, tag) in enumerate(picked.items(), start=1)
    ]
    if "image" in table.columns:
        photos = thumbnails(in_table(table, "skip"), list(picked)[:MOST_TILES])
        captions = (f"{entry['rank']}. {entry['id']}\n{entry['suggested']}" for entry in entries)
        draw_sheet(sheet, list(zip(photos, captions, strict=False)), "The photos to label next")
    return entries


def _as_partly_labelled(model: SymNet, given: LabelledData) -> LabelledData:
    if model.kind == "pairs":
        return replace(given, vocabulary=Vocabulary(model.attributes, model.objects))
    return replace(given, columns=LabelColumns(), classes=None, vocabulary=Vocabulary([], []))


def _label_headings(model: SymNet, named: LabelColumns, table: Table) -> dict[str, str]:
    """Returns the table's heading for each column of the model's wide output that holds a tag."""
    remembered = LabelColumns(model.columns.get("attribute_column", ()), model.columns.get("object_column"))
    found = [table.headings[part] for part in ("attribute", "object") if part in table.headings]
    if model.has_one_label:
        return {"label": next(filter(None, [*named.attribute_columns, model.label_heading, *found]), "label")}
    if model.groups:
        headings = {group: group for group in model.groups}
    elif model.kind == "attributes":
        has_flags = set(map(folded, model.attributes)) <= set(map(folded, table.header))
        columns = named.attribute_columns or remembered.attribute_columns
        columns = columns or (model.attributes if has_flags else ["attributes"])
        headings = {"attributes": columns[0]} if len(columns) == 1 else {column: column for column in columns}
    else:
        headings = {"attribute": table.headings.get("attribute") or [*remembered.attribute_columns, "attribute"][0]}
    if any(model.objects):
        headings["object"] = named.object_column or table.headings.get("object") or remembered.object_column or "object"
    return headings


def _holds_labels(copy: pa.Table, heading: str) -> list[bool]:
    cells = zip(cells_under(copy, heading), cells_under(copy, heading_of_marks(heading)), strict=True)
    return [bool(cell) and mark != FILLED for cell, mark in cells]


def _without_filled_cells(copy: pa.Table, heading: str, picked: Container[int]) -> pa.Table:
    """A picked row is to get a person's label in place of the model's tag."""
    marks = cells_under(copy, heading_of_marks(heading))
    rows = {row for row, mark in enumerate(marks) if mark == FILLED and row in picked}
    for name in (heading, heading_of_marks(heading)) if rows else ():
        copy = with_column(
            copy, name, ["" if row in rows else cell for row, cell in enumerate(cells_under(copy, name))]
        )
    return copy


def _with_label_columns(copy: pa.Table, headings: dict[str, str], is_of_folder: bool) -> pa.Table:
    if is_of_folder:  # whose table is ours, and has our headings
        copy = copy.select([name for name in copy.column_names if any(cells_under(copy, name))])
        copy = copy.rename_columns([headings.get(name, name) for name in copy.column_names])
    for heading in headings.values():
        if folded(heading) not in map(folded, copy.column_names):
            copy = with_column(copy, heading, [""] * len(copy))
    return copy


def _hard_ones(
    model: SymNet,
    data: LabelledData,
    request: BackboneRequest,
    table: Table,
    free: list[int],
    picking: Picking,
    progress: Progress,
) -> dict[int, dict[str, str]]:
    """Returns the picked rows, each with the model's tag by column."""
    pool = sample_of_rows(table, free, max(ENOUGH_PHOTOS, _POOL_A_PICK * picking.count))
    row_of_line = {table.lines[row]: row for row in pool}
    log.info(f"Looking for the hardest of {len(pool):,} unlabelled photos.")

    def in_pool(read: Table) -> list[int]:
        return [row for row, line in enumerate(read.lines) if line in row_of_line]

    rows, _ = labelled(data, resolve_backbone(request, model), progress, wanted=in_pool)
    assert rows.lines is not None
    task = symnet_task_for(model, Compute(request.device))
    tags = task.tag(rows.features, task.count if task.wide_needs_every_tag else 1)
    certainties = tags.scores.maximum(1 - tags.scores) if task.wide_needs_every_tag else tags.scores
    chosen = hard_rows(model, rows.features, 1 - certainties.prod(dim=1).cpu().numpy(), picking.count, picking.seed)
    named = {name: column for name, column in task.wide_columns().items() if isinstance(column.cells, list)}
    cells = {name: column.of_rows(tags) for name, column in named.items()}
    return {
        row_of_line[int(rows.lines[row])]: {
            name: column.spelled(int(cells[name][row])) for name, column in named.items()
        }
        for row in chosen
    }
