"""An input of photos or features: a series of shards, each of which gives its rows in order, a batch at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from symnet_fast.errors import SymNetError
from symnet_fast.features.listing import Listing
from symnet_fast.features.sidecar import Provenance
from symnet_fast.formats.text import folded
from symnet_fast.options.configs import Reading
from symnet_fast.tables.container import ROWS_AT_ONCE
from symnet_fast.tables.passed import PassedColumns


@dataclass(frozen=True)
class Needs:
    """What a command needs of its input."""

    reading: Reading = Reading()
    width: int | None = None  # of features
    object_column: str | None = None  # of objects that are known already
    only: Literal["photos", "features"] | None = None
    has_backbone: bool = True  # or else photos are of no use
    takes_other_vectors: bool = True  # than those named features, in place of photos that are not there

    @property
    def object_columns(self) -> tuple[str, ...]:
        return () if self.object_column is None else (folded(self.object_column),)


@dataclass(frozen=True)
class Batch:
    first: int  # the number of its first row in the whole input
    content: NDArray[np.floating] | Listing
    where: Callable[[int], str]  # from a row of this batch to its place in the user's files
    ids: pa.Array | None = None  # without them, a row's id is its number
    objects: list[str] | None = None  # those that are known already; "" for the others

    def __len__(self) -> int:
        return len(self.content)


@dataclass(frozen=True)
class Shard(ABC):
    """One machine reads it, and needs nothing but this description."""

    path: Path
    rows: int
    first: int = field(default=0, kw_only=True)  # the number of its first row in the whole input

    has_photos = False

    @property
    def has_ids(self) -> bool:
        return True

    @property
    def backbone(self) -> dict[str, Any] | None:
        """It is the stored record of what made the features, if the files have one."""
        return None

    @abstractmethod
    def batches(self, start: int, step: int) -> Iterator[Batch]:
        """Yields its rows from the input's row `start` on, at most `step` at a time."""

    def parts(self) -> Sequence["Shard"]:
        """Returns its smallest runs of rows that can be read without the others."""
        return [self]

    def provenance(self) -> Provenance | None:
        """Returns whatever could match its rows to those of a table."""
        batches = self.batches(0, ROWS_AT_ONCE)
        return Provenance([id_ for batch in batches if batch.ids for id_ in batch.ids.to_pylist()], [], None)


@dataclass(frozen=True)
class Source:
    shards: Sequence[Shard]
    files: Sequence[Path]  # those whose change would change the input
    passed_columns: Callable[[], PassedColumns] | None = None  # all but the features and photos, if it is a table
    is_sharded: bool = False  # so that several machines can share it
    objects: Callable[[], Iterator[str]] | None = None  # those that another table knows, for every row

    def __post_init__(self) -> None:
        for shard in self.shards:
            if (shard.has_ids, shard.backbone) != (self.has_ids, self.backbone):
                raise SymNetError(
                    f"{shard.path} and {self.shards[0].path} differ in whether they have ids, or in their backbone"
                )
        firsts = accumulate((shard.rows for shard in self.shards), initial=0)
        object.__setattr__(self, "shards", [replace(shard, first=next(firsts)) for shard in self.shards])

    @property
    def rows(self) -> int:
        return self.shards[-1].first + self.shards[-1].rows

    @property
    def has_photos(self) -> bool:
        return self.shards[0].has_photos

    @property
    def has_ids(self) -> bool:
        return self.shards[0].has_ids

    @property
    def backbone(self) -> dict[str, Any] | None:
        return self.shards[0].backbone

    def batches(self, start: int = 0, step: int = ROWS_AT_ONCE) -> Iterator[Batch]:
        """Yields each row from `start` on, once and in order, at most `step` at a time."""
        objects = islice(self.objects(), start, None) if self.objects else None
        for shard in _unfinished(self.shards, start):
            for part in _unfinished(shard.parts(), start) if shard.first < start else [shard]:
                for batch in part.batches(start, step):
                    yield batch if objects is None else replace(batch, objects=list(islice(objects, len(batch))))

    def listings(self) -> Iterator[tuple[int, Listing]]:
        """Yields the batches of a source of photos, each as its first row and its listing."""
        return ((batch.first, batch.content) for batch in self.batches() if isinstance(batch.content, Listing))

    def parts(self, start: int) -> list[Shard]:
        """Returns the smallest shards that have rows from `start` on."""
        return [part for shard in _unfinished(self.shards, start) for part in _unfinished(shard.parts(), start)]

    def provenance(self) -> Provenance | None:
        first, *others = each = [shard.provenance() for shard in self.shards]
        if len({None if own is None else tuple(own.others) for own in each}) > 1:
            raise SymNetError(f"the files beside {self.shards[0].path} differ in their columns")
        if first is None or not others:
            return first
        known = [own for own in each if own is not None]
        ids = [id_ for own in known for id_ in own.ids]
        skipped = [id_ for own in known for id_ in own.skipped]
        columns = {name: [cell for own in known for cell in own.others[name]] for name in first.others}
        return Provenance(ids, skipped, self.backbone, others=columns)


def _unfinished(shards: Sequence[Shard], start: int) -> list[Shard]:
    return [shard for shard in shards if shard.rows and shard.first + shard.rows > start]
