"""Writes scored pairs as CSV, JSON Lines or Parquet: one record for each input and rank."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray

from symnet_fast.errors import SymNetError
from symnet_fast.files import replacing

SUFFIXES = (".csv", ".jsonl", ".parquet")

_FIELDS = {"rank": pa.int32(), "attribute": pa.string(), "object": pa.string(), "score": pa.float32()}
_FORMULA_STARTS = ("=", "+", "-", "@")

# The inputs' rows; then their scores, attribute indices and object indices, each [rows, k].
Block = tuple[NDArray[np.int64], NDArray[np.floating], NDArray[np.int64], NDArray[np.int64]]


def write_records(
    path: Path, blocks: Iterable[Block], attributes: Sequence[str], objects: Sequence[str], ids: Sequence[str] | None
) -> None:
    """Without `ids`, a row's id is its number. The file appears only when it is complete."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise SymNetError(f"cannot tell the format of {path}; end its name with {', '.join(SUFFIXES)}")
    if suffix == ".csv":
        attributes, objects = _inert(attributes), _inert(objects)
        ids = None if ids is None else _inert(ids)
    schema = pa.schema({"id": pa.int64() if ids is None else pa.string(), **_FIELDS})
    batches = _batches(blocks, schema, pa.array(attributes), pa.array(objects), None if ids is None else pa.array(ids))
    with replacing(path) as partial, partial.open("wb") as file:
        if suffix == ".jsonl":
            for batch in batches:
                file.write("".join(map(_json_line, batch.to_pylist())).encode())
            return
        if suffix == ".csv":
            file.write(",".join(schema.names).encode() + b"\n")  # pyarrow would quote the names
            writer = pyarrow.csv.CSVWriter(file, schema, write_options=pyarrow.csv.WriteOptions(include_header=False))
        else:
            writer = pyarrow.parquet.ParquetWriter(file, schema)
        with writer:
            for batch in batches:
                writer.write_batch(batch)


def _batches(
    blocks: Iterable[Block], schema: pa.Schema, attributes: pa.Array, objects: pa.Array, ids: pa.Array | None
) -> Iterable[pa.RecordBatch]:
    for rows, scores, attribute, object_ in blocks:
        k = scores.shape[1]
        ranks = np.tile(np.arange(1, k + 1, dtype=np.int32), len(rows))
        names = attributes.take(attribute.ravel()), objects.take(object_.ravel())
        own_ids = rows.repeat(k) if ids is None else ids.take(rows.repeat(k))
        yield pa.record_batch([own_ids, ranks, *names, scores.ravel().astype(np.float32)], schema=schema)


def _inert(names: Sequence[str]) -> list[str]:
    """A leading apostrophe keeps a spreadsheet from running a label as a formula."""
    return [f"'{name}" if name.startswith(_FORMULA_STARTS) else name for name in names]


def _json_line(record: dict[str, float]) -> str:
    shortest = float(str(np.float32(record["score"])))  # the digits that identify the float32, and no more
    return json.dumps(record | {"score": shortest}, ensure_ascii=False) + "\n"
