"""Parquet files, which are read a row group at a time, or a few small ones."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Self

import pyarrow as pa
import pyarrow.parquet

from symnet_fast.errors import SymNetError
from symnet_fast.storage import is_on_s3, open_file
from symnet_fast.tables.class_labels import with_class_names
from symnet_fast.tables.columnar import Columnar
from symnet_fast.tables.container import RowBatch


@dataclass(frozen=True)
class Parquet(Columnar):
    is_shard = True

    group: int | None = None  # the only one to read
    first_line: int = 1

    @cached_property
    def schema(self) -> pa.Schema:
        with self._opened() as file:
            return with_class_names(file.schema_arrow.empty_table(), file.schema_arrow, self.path).schema

    def __len__(self) -> int:
        with self._opened() as file:
            return file.metadata.num_rows

    def selected(self, names: Sequence[str], rows: int) -> Iterator[RowBatch]:
        line = self.first_line
        with self._opened() as file:
            schema = file.schema_arrow
            for groups in _runs_of_groups(file, rows) if self.group is None else [[self.group]]:
                for batch in file.iter_batches(rows, groups, names, use_threads=False):
                    yield RowBatch(with_class_names(pa.table(batch), schema, self.path), range(line, line + len(batch)))
                    line += len(batch)

    def parts(self) -> list[tuple[Self, int, int]]:
        with self._opened() as file:
            sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        runs = enumerate(zip(accumulate(sizes, initial=0), sizes, strict=False))
        return [(replace(self, group=group, first_line=before + 1), before, rows) for group, (before, rows) in runs]

    @contextmanager
    def _opened(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        """Without a buffer, pyarrow reads a whole row group of a column at once."""
        try:
            with (
                open_file(self.path, is_read_in_order=False)
                if is_on_s3(self.path)
                else nullcontext(self.path) as source,
                pyarrow.parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False) as file,
            ):
                yield file
        except pa.ArrowException as error:
            raise SymNetError(f"{self.path} is not a whole Parquet file ({error})") from error


def _runs_of_groups(file: pyarrow.parquet.ParquetFile, most_rows: int) -> Iterator[list[int]]:
    """Yields as many neighbours as fit one batch. A downloader writes groups of a hundred rows."""
    run, rows = list[int](), 0
    for group in range(file.num_row_groups):
        size = file.metadata.row_group(group).num_rows
        if run and rows + size > most_rows:
            yield run
            run, rows = [], 0
        run.append(group)
        rows += size
    if run:
        yield run
