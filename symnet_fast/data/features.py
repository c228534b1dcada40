"""Opens a matrix of backbone features without loading it."""

from tokenize import TokenError

import numpy as np
from numpy.typing import NDArray

from symnet_fast.errors import SymNetError
from symnet_fast.files import StrPath, require_file

_CHECKED_AT_ONCE = 4096  # rows


def open_features(path: StrPath, width: int | None = None) -> NDArray[np.floating]:
    """Maps a .npy file of shape [images, width]."""
    path = require_file(path)
    try:
        matrix = np.lib.format.open_memmap(path, mode="r")
    except (SyntaxError, TokenError, TypeError, ValueError) as error:  # NumPy parses the header as Python
        raise SymNetError(f"{path} is not a whole .npy file of numbers ({error}); write it with numpy.save") from error
    if matrix.ndim != 2 or matrix.shape[1] == 0 or matrix.dtype.kind != "f":
        raise SymNetError(
            f"{path} must hold floating point features of shape [images, width], "
            f"but holds {matrix.dtype} of shape {list(matrix.shape)}"
        )
    if width is not None and matrix.shape[1] != width:
        raise SymNetError(
            f"{path} has {matrix.shape[1]} features an image but the model takes {width}; "
            "use features from the backbone that the model was trained on"
        )
    return matrix


def require_finite(matrix: NDArray[np.floating], path: StrPath, first_row: int = 0) -> None:
    for start in range(0, len(matrix), _CHECKED_AT_ONCE):
        with np.errstate(over="ignore"):  # beyond float32 counts as infinite
            block = matrix[start : start + _CHECKED_AT_ONCE].astype(np.float32, copy=False)
        if len(bad := np.flatnonzero(~np.isfinite(block).all(axis=1))):
            raise SymNetError(
                f"{path}, row {first_row + start + bad[0]} (counting from 0): a feature is NaN or infinite; "
                "extract that image again or remove it"
            )


def overflow_error(path: StrPath, row: int) -> SymNetError:
    """For finite features whose scores are not."""
    return SymNetError(
        f"{path}, row {row} (counting from 0): the scores overflow; "
        "check that these features are on the scale of the training features"
    )
