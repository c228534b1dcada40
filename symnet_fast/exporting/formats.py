"""The formats: which one suits the options, and the check that a file must pass before it is kept."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from symnet_fast.errors import SymNetError, warn
from symnet_fast.exporting import aoti, onnx, torchscript
from symnet_fast.exporting.request import Loaded, Request, Target
from symnet_fast.exporting.samples import checks
from symnet_fast.exporting.tracing import rows_at_once
from symnet_fast.files import replacing
from symnet_fast.model.symnet import SymNet
from symnet_fast.ops import cpu_backend
from symnet_fast.options.configs import Candidates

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


def format_for(target: Target, candidates: Candidates) -> str:
    """Returns the name of the format, and refuses the options that it has no use for."""
    out = target.out
    by_suffix = (name for name, format in FORMATS.items() if format.suffix == out.suffix.lower())
    name: str = target.format or next(by_suffix, "torchscript")
    format = FORMATS[name]
    if not format.has_one_function and (target.top_k is not None or candidates.world is not None):
        raise SymNetError("`top_k` and `world` are for aoti and onnx; a TorchScript export takes them at each call")
    if not format.has_one_function and target.wide:
        raise SymNetError("`wide` is for aoti and onnx; a TorchScript export always has the method tags")
    if format.has_one_function and candidates.target_precision is not None and not target.wide:
        raise SymNetError(f"`target_precision` adds outputs to an {name} export, so it needs `wide`")
    if not format.is_compiled and target.device is not None:
        raise SymNetError(f"`device` is for aoti; one {name} file runs on any device")
    if format.is_compiled and out.suffix != format.suffix:
        raise SymNetError(f"torch loads an {name} export only from a name that ends in {format.suffix}, not from {out}")
    if name == "torchscript" and (reason := cpu_backend.why_missing()):
        raise SymNetError(f"the torchscript format needs the fused operators, but {reason}; try torchscript-portable")
    return name


def format_that_runs(name: str, symnet: SymNet | None) -> str:
    variant = symnet and symnet.architecture.unfused_variant
    if name == "torchscript" and variant:
        warn(f"no fused kernel has {variant}, so the file is written as torchscript-portable")
        return "torchscript-portable"
    return name


def write_checked(request: Request, out: Path) -> float:
    """Returns the file's largest relative error, once it is loaded back, or refuses it."""
    format = FORMATS[request.format]
    errors = []
    with torch.no_grad(), torch.autocast("cpu", enabled=False), replacing(out) as partial:
        format.write(request, partial)
        loaded = format.load(request, partial)
        for inputs, features in checks(request, (1, rows_at_once(request) + 3 if format.has_one_function else 5)):
            outputs = {name: output.cpu() for name, output in loaded(inputs).items()}
            errors.append(request.contents.error_of(outputs, features))
        error = float(torch.stack(errors).max())
        loosely = request.backbone is not None or request.contents.is_iterative
        if not error < (_LOOSE_TOLERANCE if loosely else _TOLERANCE):
            raise SymNetError(
                f"the {request.format} export differs from the scorer by {error:.1e} under torch {torch.__version__}, "
                "so it was not saved; try another format"
            )
    return error
