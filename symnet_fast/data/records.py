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

_SCHEMA = pa.schema(
    {"id": pa.int64(), "rank": pa.int32(), "attribute": pa.string(), "object": pa.string(), "score": pa.float32()}
)
_FORMULA_STARTS = ("=", "+", "-", "@")

# Scores, attribute indices and object indices, each [rows, k].
Block = tuple[NDArray[np.floating], NDArray[np.int64], NDArray[np.int64]]


def write_records(path: Path, blocks: Iterable[Block], attributes: Sequence[str], objects: Sequence[str]) -> None:
    """Ids count the blocks' rows from 0. The file appears only when it is complete."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise SymNetError(f"cannot tell the format of {path}; end its name with {', '.join(SUFFIXES)}")
    if suffix == ".csv":
        attributes, objects = _inert(attributes), _inert(objects)
    batches = _batches(blocks, pa.array(attributes), pa.array(objects))
    with replacing(path) as partial, partial.open("wb") as file:
        if suffix == ".jsonl":
            for batch in batches:
                file.write("".join(map(_json_line, batch.to_pylist())).encode())
            return
        if suffix == ".csv":
            file.write(",".join(_SCHEMA.names).encode() + b"\n")  # pyarrow would quote the names
            writer = pyarrow.csv.CSVWriter(file, _SCHEMA, write_options=pyarrow.csv.WriteOptions(include_header=False))
        else:
            writer = pyarrow.parquet.ParquetWriter(file, _SCHEMA)
        with writer:
            for batch in batches:
                writer.write_batch(batch)


def _batches(blocks: Iterable[Block], attributes: pa.Array, objects: pa.Array) -> Iterable[pa.RecordBatch]:
    first = 0
    for scores, attribute, object_ in blocks:
        rows, k = scores.shape
        ids, ranks = np.arange(first, first + rows).repeat(k), np.tile(np.arange(1, k + 1, dtype=np.int32), rows)
        names = attributes.take(attribute.ravel()), objects.take(object_.ravel())
        yield pa.record_batch([ids, ranks, *names, scores.ravel().astype(np.float32)], schema=_SCHEMA)
        first += rows


def _inert(names: Sequence[str]) -> list[str]:
    """A leading apostrophe keeps a spreadsheet from running a label as a formula."""
    return [f"'{name}" if name.startswith(_FORMULA_STARTS) else name for name in names]


def _json_line(record: dict[str, float]) -> str:
    shortest = float(str(np.float32(record["score"])))  # the digits that identify the float32, and no more
    return json.dumps(record | {"score": shortest}, ensure_ascii=False) + "\n"
