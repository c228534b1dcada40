"""Hugging Face's ClassLabel columns, which hold numbers. Each file's schema has its own names for them."""

import functools
import json
from pathlib import Path

import pyarrow as pa

from symnet_fast.errors import SymNetError

_NO_LABEL = -1


def with_class_names(rows: pa.Table, schema: pa.Schema, path: Path) -> pa.Table:
    """Returns the rows with names in place of those numbers. `schema` is that of their file."""
    for column, names in _class_names((schema.metadata or {}).get(b"huggingface", b"{}")).items():
        if column not in rows.column_names:
            continue
        is_list = pa.types.is_nested(kind := rows[column].type)
        if pa.types.is_integer(kind.value_type if is_list else kind):
            cells = [_named(cell, names, f"{path}: the column {column!r}") for cell in rows[column].to_pylist()]
            named = pa.array(cells, pa.list_(pa.string()) if is_list else pa.string())
            rows = rows.set_column(rows.column_names.index(column), column, named)
    return rows


def _named(cell: int | list[int] | None, names: list[str], where: str) -> object:
    if isinstance(cell, list):
        return [_named(number, names, where) for number in cell]
    if cell is None or cell == _NO_LABEL:
        return None
    if not 0 <= cell < len(names):
        raise SymNetError(f"{where} has the class number {cell}, but only {len(names)} names")
    return names[cell]


@functools.lru_cache(16)
def _class_names(description: bytes) -> dict[str, list[str]]:
    found = {}
    for column, feature in (json.loads(description).get("info", {}).get("features") or {}).items():
        # A list is described as [feature], or as a Sequence or a List of one.
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and feature.get("names"):
            found[column] = list(map(str, feature["names"]))
    return found
