"""The formats, and the check that a file must pass before it is kept."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from symnet_fast.errors import SymNetError
from symnet_fast.exporting import aoti, onnx, torchscript
from symnet_fast.exporting.request import Loaded, Request
from symnet_fast.exporting.samples import checks
from symnet_fast.exporting.tracing import rows_at_once
from symnet_fast.files import replacing

_TOLERANCE = 1e-4
_LOOSE_TOLERANCE = 1e-3  # a deep network's sums change order between runtimes


class Format(NamedTuple):
    write: Callable[[Request, Path], None]
    load: Callable[[Request, Path], Loaded]
    suffix: str | None = None  # that chooses it
    has_one_function: bool = False  # so k and the world are fixed in the file
    is_compiled: bool = False  # for one kind of device


FORMATS = {
    "torchscript": Format(torchscript.write, torchscript.load),
    "torchscript-portable": Format(torchscript.write, torchscript.load),
    "aoti": Format(aoti.write, aoti.load, ".pt2", has_one_function=True, is_compiled=True),
    "onnx": Format(onnx.write, onnx.load, ".onnx", has_one_function=True),
}


def write_checked(request: Request, out: Path) -> float:
    """Returns the file's largest relative error, once it is loaded back, or refuses it."""
    format, errors = FORMATS[request.format], []
    with torch.no_grad(), torch.autocast("cpu", enabled=False), replacing(out) as partial:
        format.write(request, partial)
        loaded = format.load(request, partial)
        for inputs, features in checks(request, (1, rows_at_once(request) + 3 if format.has_one_function else 5)):
            outputs = {name: output.cpu() for name, output in loaded(inputs).items()}
            errors.append(request.contents.error_of(outputs, features))
        error, loosely = float(torch.stack(errors).max()), request.backbone is not None or request.contents.is_iterative
        if not error < (_LOOSE_TOLERANCE if loosely else _TOLERANCE):
            raise SymNetError(
                f"the {request.format} export differs from the scorer by {error:.1e} under torch {torch.__version__}, "
                "so it was not saved; try another format"
            )
    return error
