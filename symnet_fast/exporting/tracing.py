"""The one function of an ONNX or AOTInductor file, as a torch.export program."""

import copy

import torch
from torch import Tensor, nn

from symnet_fast.exporting.request import Request
from symnet_fast.exporting.resizing import Resizer
from symnet_fast.exporting.samples import example

_IMAGES_AT_ONCE = 8
_OF_A_GPUS_CHUNK = 4  # a quarter keeps a processor's threads busy, in a few dozen MB


def single_call(request: Request) -> nn.Module:
    steps = [request.contents.single_call()]
    if request.backbone is not None:
        steps.insert(0, copy.deepcopy(request.backbone))
        if request.input == "pixels":
            steps.insert(0, Resizer(request.backbone.record))
    return nn.Sequential(*steps).eval().to(request.device)


def rows_at_once(request: Request) -> int:
    """A file takes a larger batch in chunks of at most this many, which bounds its memory."""
    rows = max(request.contents.chunk_rows(fused=False)[1] // _OF_A_GPUS_CHUNK, 4)
    return min(rows, 1024 if request.backbone is None else _IMAGES_AT_ONCE)


def free_sizes(request: Request) -> dict[int, str]:
    """The input's dimensions that a caller chooses."""
    return {0: "rows", 1: "height", 2: "width"} if request.input == "pixels" else {0: "rows"}


def trace(module: nn.Module, request: Request, rows: int = 2) -> torch.export.ExportedProgram:
    inputs: Tensor = example(request, rows).to(request.device)
    sizes = dict.fromkeys(free_sizes(request), torch.export.Dim.DYNAMIC)
    return torch.export.export(module, (inputs,), dynamic_shapes=(sizes,))
