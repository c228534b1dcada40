"""Finds the ids that do not tell a table's photos apart."""

from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from symnet_fast.tables.columns import BOX_NUMBERS
from symnet_fast.tables.table import Table


def repeated_ids(pieces: Iterable[Table]) -> set[int]:
    """Returns the hashes of the ids that several rows have. It keeps 8 bytes a row, so a table may be huge."""
    hashes = array("q")
    for piece in pieces:
        hashes.extend(map(hash, piece.columns.get("id") or _regions_of(piece)))
    ordered = np.frombuffer(hashes, np.int64)
    ordered.sort()
    return set(ordered[1:][ordered[1:] == ordered[:-1]].tolist())


def id_clashes(pieces: Iterable[Table], among: set[int] | None = None) -> Iterator[str]:
    """Yields a message for each row whose id is that of another photo. `among` has the hashes of the ids to look at."""
    first: dict[str, tuple[str, str]] = {}
    for piece in pieces:
        for row, (id_, image) in enumerate(zip(piece.columns.get("id", ()), piece.columns["image"], strict=False)):
            if id_ and image and (among is None or hash(id_) in among) and piece.lines[row] not in piece.faults:
                first_image, place = first.setdefault(id_, (image, piece.where(row)))
                if image != first_image:
                    yield (
                        f"{piece.where(row)}: the id {id_!r} is that of another image, on "
                        f"{place.removeprefix(f'{piece.path}, ')}; name a unique column with `id_column`"
                    )


def _regions_of(piece: Table) -> Iterator[tuple[str, ...]]:
    """A row with no id is known by its image and its box."""
    return zip(*(piece.columns[name] for name in ("image", *BOX_NUMBERS) if name in piece.columns), strict=True)
