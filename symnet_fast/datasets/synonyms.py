"""Reads which attributes an evaluation treats as equal."""

import numpy as np
from numpy.typing import NDArray

from symnet_fast.errors import SymNetError, quoted
from symnet_fast.files import StrPath
from symnet_fast.names import indices_of
from symnet_fast.tables.opening import read_table


def read_synonyms(path: StrPath, attributes: list[str], encoding: str | None = None) -> NDArray[np.bool_]:
    """Booleans [A, A]. A row holds both ways, and rows that share a name join into one group."""
    from scipy.sparse.csgraph import connected_components

    table, linked = read_table(path, ("attribute", "synonym"), encoding=encoding), np.eye(len(attributes), dtype=bool)
    advice = f"it has {quoted(attributes)}"
    try:
        first, second = (
            indices_of("attribute", names, attributes, advice)
            for names in map(table.columns.__getitem__, ("attribute", "synonym"))
        )
    except SymNetError as error:
        raise SymNetError(f"{path}: {error}") from error
    linked[first, second] = True
    group = connected_components(linked, directed=False)[1]
    return np.asarray(group[:, None] == group)
