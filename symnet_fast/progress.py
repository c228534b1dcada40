"""How a workflow tells its caller how far it is."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

# Called with the amount done and the total.
Progress = Callable[[int, int], None]

_PIECE_ROWS = 4096


def silent(*_: object) -> None:
    pass


def pieces(features: NDArray[np.floating], progress: Progress) -> Iterator[tuple[int, NDArray[np.floating]]]:
    """Yields a matrix piece by piece, each with the number of its first row, and reports them as they are used."""
    progress(0, len(features))
    for start in range(0, len(features), _PIECE_ROWS):
        yield start, features[start : start + _PIECE_ROWS]
        progress(min(start + _PIECE_ROWS, len(features)), len(features))
