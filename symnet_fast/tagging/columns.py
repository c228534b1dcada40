"""The columns in which files, `predict` and the `Tagger` show a TagBatch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from symnet_fast.formats.layout import Cells
from symnet_fast.runtime.tags import TagBatch

# For each row, its best tags, each with its cells by column.
Ranked = list[list[dict[str, Any]]]


@dataclass(frozen=True)
class Column:
    field: str  # of a TagBatch
    cells: Cells
    place: int = 0  # of the tag that a wide record shows, among its row's

    def of_tags(self, tags: TagBatch) -> Tensor:
        return getattr(tags, self.field)

    def of_rows(self, tags: TagBatch) -> Tensor:
        return self.of_tags(tags)[:, self.place]

    def spelled(self, value: Any) -> Any:
        """Returns the name for an index, and any other value as it is."""
        return self.cells[value] if isinstance(self.cells, list) else value


Columns = dict[str, Column]

SCORE = {"score": Column("scores", float)}
DETAILS = {
    "attribute_score": Column("attribute_scores", float),
    "object_score": Column("object_scores", float),
    "unseen": Column("unseen", bool),
    "unknown": Column("unknown", bool),
}
ACCEPTANCES = {name: Column(name, bool) for name in ("accepted", "attribute_accepted", "object_accepted")}


class GroupColumn(Column):
    """Names each tag's group. The groups take turns, with equally many places."""

    def of_tags(self, tags: TagBatch) -> Tensor:
        assert isinstance(self.cells, list)
        places = torch.arange(tags.scores.shape[1], device=tags.scores.device)
        groups = places // (len(places) // len(self.cells))
        return groups.where(tags.attributes >= 0, -1)


class LikelyAttributesColumn(Column):
    """Lists those of a row's attributes that are likelier present than not."""

    def of_rows(self, tags: TagBatch) -> Tensor:
        return tags.attributes.where(tags.scores >= 0.5, -1)


def filled(columns: Mapping[str, Column], tags: TagBatch) -> Columns:
    """Returns the columns that the model could fill."""
    return {name: column for name, column in columns.items() if getattr(tags, column.field).shape[1]}


def spelled_out(columns: Mapping[str, Column], tags: TagBatch) -> Ranked:
    """Returns the tags with names for indices, and without the empty places. The first column must hold names."""
    columns = filled(columns, tags)

    def entry_of(cells: tuple[Any, ...]) -> dict[str, Any]:
        return {name: column.spelled(cell) for (name, column), cell in zip(columns.items(), cells, strict=True)}

    rows = zip(*(column.of_tags(tags).tolist() for column in columns.values()), strict=True)
    return [[entry_of(cells) for cells in zip(*row, strict=True) if cells[0] >= 0] for row in rows]
