"""The Python side of the CUDA C++ kernels: where they can run, and the shapes of their results."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from symnet_fast.ops import fakes, native
from symnet_fast.ops.checks import check_weights
from symnet_fast.ops.interface import Operators
from symnet_fast.ops.weights import PRECISIONS, round_up

# As in csrc/cuda/layout.h.
_PADDED_WIDTHS = (64, 128, 192, 256, 304, 384, 512, 768, 1024)
_CHUNK = 64

kernels = torch.ops._symnet_fast_cuda

_library = torch.library.Library("_symnet_fast_cuda", "IMPL")


def why_missing() -> str | None:
    return native.load_cuda_operators() or (None if torch.cuda.is_available() else "torch finds no CUDA GPU")


def why_unsuitable(device: torch.device, precision: str, width: int) -> str | None:
    if precision not in ("fp16", "bf16", "fp32"):
        return f"it runs fp16, bf16 and fp32, not {precision}"
    if width > _PADDED_WIDTHS[-1]:
        return f"it takes embeddings up to {_PADDED_WIDTHS[-1]} wide, not {width}"
    return why_not_on(device)


@functools.cache
def why_not_on(device: torch.device) -> str | None:
    if device.type != "cuda":
        return f"it needs a CUDA device, not {device}"
    return importlib.import_module("symnet_fast._C").cuda.why_unusable(device.index)


def operators(precision: str) -> Operators:
    others = (op.default for op in (kernels.moving_distances_packed, kernels.transform_packed, kernels.top_pairs))
    return Operators(functools.partial(kernels.pack_as.default, precision=precision), *others)


def _fake_pack(gate: Tensor, shift: Tensor, w1: Tensor, w2: Tensor, bias: Tensor, precision: str) -> list[Tensor]:
    check_weights([gate, shift, w1, w2, bias])
    (_, a, d), hp = gate.shape, round_up(shift.shape[2], _CHUNK)
    dp = next(padded for padded in _PADDED_WIDTHS if padded >= d)
    wide = [gate.new_empty(shape) for shape in ((2, a, d), (2, a, hp), (2, dp, hp), (2, hp, dp), (2, dp))]
    return [*wide, w1.new_empty(2, hp // _CHUNK, 2, _CHUNK * dp, dtype=PRECISIONS[precision])]


def register() -> None:
    rules: dict[str, Callable[..., Any]] = {
        "pack_as": _fake_pack,
        "moving_distances_packed": fakes.moving_distances,
        "transform_packed": fakes.transform,
        "top_pairs": fakes.top_pairs,
    }
    for name, fake in rules.items():
        torch.library.register_fake(f"_symnet_fast_cuda::{name}", fake)
        _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
