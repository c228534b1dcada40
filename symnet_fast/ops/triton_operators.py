"""Packs weights for the Triton kernels, checks arguments and launches them. Importing it needs Triton."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.errors import SymNetError
from symnet_fast.kernels import launch, launch_backward, tiling
from symnet_fast.ops import fakes
from symnet_fast.ops.checks import check_indices, check_rows, check_weights, require
from symnet_fast.ops.weights import round_up


def pack(*plain: Tensor, operand_dtype: torch.dtype) -> list[Tensor]:
    """The layout of kernels/fused_transform.py, followed by w1 and w2 in the operands' type."""
    gate, shift, w1, w2, bias = check_weights(plain)
    require("w1", w1, w1.shape, torch.float32, gate.device)
    _, hidden, width = w1.shape
    more_columns, more_units = tiling.padded_width(width) - width, round_up(hidden, tiling.MOST_UNITS) - hidden
    matrices = torch.stack([F.pad(matrix, (0, more_columns, 0, more_units)) for matrix in (w1, w2.mT)])
    operands = matrices.to(operand_dtype)
    # The kernels look for overflow in a row's first column, so one weight out of range must spoil them all.
    operands = operands if operand_dtype != torch.float16 else operands.where(operands.isfinite().all(), torch.nan)
    wide = (gate.clone(), F.pad(shift, (0, more_units)), *matrices, F.pad(bias, (0, more_columns)))
    return [tensor.contiguous() for tensor in (*wide, *operands)]


def _moving_distances(f: Tensor, packed: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    return launch.moving_distances(f, checked(f, None, packed))


def _transform(f: Tensor, attribute: Tensor, packed: Sequence[Tensor], decouple: bool) -> Tensor:
    weights = checked(f, attribute, packed)
    if not (f.is_cuda and torch.cuda.is_current_stream_capturing()):  # there, a bad index gives a row of NaN
        check_indices(attribute, weights.gate.shape[1])
    return launch.transform(f, attribute, weights, network=int(decouple))


def checked(f: Tensor, attribute: Tensor | None, packed: Sequence[Tensor]) -> launch.Packed:
    if len(packed) != len(launch.Packed._fields):
        raise SymNetError(
            f"packed must be the {len(launch.Packed._fields)} tensors that pack returned, got {len(packed)}"
        )
    weights = launch.Packed(*(tensor.contiguous() for tensor in packed))
    if weights.gate.ndim != 3 or weights.shift.ndim != 3 or weights.gate.numel() == 0:
        raise SymNetError("packed must have shapes as pack returned them")
    (_, a, d), hp = weights.gate.shape, round_up(max(weights.shift.shape[2], 1), tiling.MOST_UNITS)
    dp, operand = tiling.padded_width(d), weights.w1_operands.dtype
    operand = operand if operand in (torch.float16, torch.bfloat16) else torch.float32
    shapes = ((2, a, d), (2, a, hp), (2, hp, dp), (2, hp, dp), (2, dp), (2, hp, dp), (2, hp, dp))
    for name, tensor, shape, dtype in zip(
        weights._fields, weights, shapes, [torch.float32] * 5 + [operand] * 2, strict=True
    ):
        require(f"packed {name}", tensor, shape, dtype, weights.gate.device)
    check_rows(f, weights.gate, attribute)
    return weights


# As operators, so that torch.compile calls the kernels and does not trace their launch.
_library = torch.library.Library("_symnet_fast_triton", "DEF")
_library.define("moving_distances(Tensor f, Tensor[] packed) -> (Tensor, Tensor)")
_library.define("transform(Tensor f, Tensor attribute, Tensor[] packed, bool decouple) -> Tensor")
for _name, _kernel in (("moving_distances", _moving_distances), ("transform", _transform)):
    _library.impl(_name, _kernel, "CompositeExplicitAutograd")
    _library.impl(_name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"_symnet_fast_triton::{_name}", getattr(fakes, _name))

pull_back_rows = launch_backward.pull_back_rows
moving_distances = torch.ops._symnet_fast_triton.moving_distances.default
transform = torch.ops._symnet_fast_triton.transform.default
