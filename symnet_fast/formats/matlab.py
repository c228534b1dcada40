"""Reads variables from MATLAB files, in which SUN and xlsa17 come."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symnet_fast.errors import SymNetError, quoted
from symnet_fast.files import require_file


def read_variables(path: Path, required: tuple[str, ...], optional: tuple[str, ...] = ()) -> dict[str, NDArray[Any]]:
    import scipy.io

    require_file(path)
    try:
        found = scipy.io.loadmat(str(path), variable_names=(*required, *optional))
    except NotImplementedError as error:
        raise SymNetError(f"{path} is in MATLAB's HDF5 format; save it again with -v7") from error
    except (IndexError, OSError, TypeError, ValueError, zlib.error, scipy.io.matlab.MatReadError) as error:
        raise SymNetError(f"{path} is not a whole MATLAB file ({error})") from error
    if missing := [name for name in required if name not in found]:
        raise SymNetError(f"{path} lacks the variables {quoted(missing)}")
    return {name: found[name] for name in (*required, *optional) if name in found}


def shape_of(path: Path, variable: str) -> tuple[int, ...]:
    """Of a file that is known to be whole. It is empty if the variable is missing."""
    import scipy.io

    return next((shape for name, shape, _ in scipy.io.whosmat(str(path)) if name == variable), ())


def texts_in(cells: NDArray[Any]) -> list[str]:
    """From a cell array, or a matrix of characters."""
    return ["".join(map(str, np.ravel(cell))).strip() for cell in cells.ravel()]
