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
    """Other tools write this key too, so whatever has another shape names no classes."""
    try:
        features = json.loads(description)["info"]["features"].items()
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}
    return {column: names for column, feature in features if (names := _names_in(feature))}


def _names_in(feature: object) -> list[str]:
    match feature:
        case {"_type": "ClassLabel", "names": [*names]}:
            return list(map(str, names))
        case [{"_type": "ClassLabel"} as item] | {"feature": {"_type": "ClassLabel"} as item}:  # a list of them
            return _names_in(item)
    return []
