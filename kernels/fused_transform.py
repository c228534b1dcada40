"""The fused transform T(f, a) = W2 relu(W1 (f * gate[a]) + shift[a]) + bias, giving embeddings or moving distances.

Tiling. A program takes ROWS rows of one network. For distances a row is an (image, attribute) pair, so a single image
still fills its tiles. The program walks the hidden layer UNITS at a time and keeps the output in fp32 registers.
Block sizes are powers of two, so the D columns are covered by a WIDE and a NARROW block: 256 + 64 for D = 300.
A larger D takes several such spans, and the hidden layer is recomputed for each.

Memory. Everything is contiguous and unpadded: f [B, D], gate [2, A, D], shift [2, A, H], w1 [2, H, D], w2 [2, D, H] and
bias [2, D]. Edges are masked. Row offsets are 64-bit. Only w1, w2 and the operands that meet them may be 16-bit.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _load(row_starts: tl.tensor, row_mask: tl.tensor, columns: tl.tensor, width: tl.constexpr) -> tl.tensor:
    """A [rows, columns] block of a row-major matrix, with zeros beyond its edges."""
    return tl.load(row_starts[:, None] + columns[None, :], row_mask[:, None] & (columns < width)[None, :], other=0.0)


@triton.jit
def _times_transposed(x: tl.tensor, weights: tl.tensor, total: tl.tensor) -> tl.tensor:
    # "ieee" keeps fp32 products in true fp32; the default is TF32.
    return tl.dot(x.to(weights.dtype), tl.trans(weights), total, input_precision="ieee")


@triton.jit
def transform_kernel(
    f: tl.tensor,
    attribute: tl.tensor,
    gate: tl.tensor,
    shift: tl.tensor,
    w1: tl.tensor,
    w2: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    rows: int,
    attributes: int,
    first_network: int,
    D: tl.constexpr,
    H: tl.constexpr,
    DISTANCES: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
    WIDE: tl.constexpr,
    NARROW: tl.constexpr,
) -> None:
    network = (first_network + tl.program_id(1)).to(tl.int64)
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live = row < rows
    if DISTANCES:
        image, condition = row // attributes, row % attributes
    else:
        image, condition = row, tl.load(attribute + row, live, other=0)
    condition += network * attributes
    f_rows, gate_rows, shift_rows = f + image * D, gate + condition * D, shift + condition * H
    w1, w2, bias = w1 + network * H * D, w2 + network * D * H, bias + network * D

    squares = tl.zeros([ROWS], tl.float32)
    for span in range(0, D, WIDE + NARROW):
        wide, narrow = span + tl.arange(0, WIDE), span + WIDE + tl.arange(0, NARROW)
        out_wide, out_narrow = tl.zeros([ROWS, WIDE], tl.float32), tl.zeros([ROWS, NARROW], tl.float32)
        for first_unit in range(0, H, UNITS):
            unit = first_unit + tl.arange(0, UNITS)
            hidden = _load(shift_rows, live, unit, H)
            # With one span this loop runs once, and the compiler lifts the gated input out of the loop over units.
            for start in range(0, D, WIDE + NARROW):
                in_wide, in_narrow = start + tl.arange(0, WIDE), start + WIDE + tl.arange(0, NARROW)
                x_wide = _load(f_rows, live, in_wide, D) * _load(gate_rows, live, in_wide, D)
                hidden = _times_transposed(x_wide, _load(w1 + unit * D, unit < H, in_wide, D), hidden)
                if D > WIDE:
                    x_narrow = _load(f_rows, live, in_narrow, D) * _load(gate_rows, live, in_narrow, D)
                    hidden = _times_transposed(x_narrow, _load(w1 + unit * D, unit < H, in_narrow, D), hidden)
            hidden = tl.where(hidden < 0, 0.0, hidden)  # unlike tl.maximum, this keeps a NaN
            out_wide = _times_transposed(hidden, _load(w2 + wide * H, wide < D, unit, H), out_wide)
            if D > WIDE:
                out_narrow = _times_transposed(hidden, _load(w2 + narrow * H, narrow < D, unit, H), out_narrow)
        squares += _finish(out_wide, wide, bias, f_rows, out + row * D, live, D, DISTANCES)
        if D > WIDE:
            squares += _finish(out_narrow, narrow, bias, f_rows, out + row * D, live, D, DISTANCES)
    if DISTANCES:
        tl.store(out + network * rows + row, tl.sqrt_rn(squares), live)


@triton.jit
def _finish(
    moved: tl.tensor,
    columns: tl.tensor,
    bias: tl.tensor,
    f_rows: tl.tensor,
    out_rows: tl.tensor,
    live: tl.tensor,
    D: tl.constexpr,
    DISTANCES: tl.constexpr,
) -> tl.tensor:
    """Adds the bias, stores the block if embeddings are wanted, and returns its share of each squared distance."""
    moved += tl.load(bias + columns, columns < D, other=0.0)[None, :]
    if not DISTANCES:
        tl.store(out_rows[:, None] + columns[None, :], moved, live[:, None] & (columns < D)[None, :])
    difference = moved - _load(f_rows, live, columns, D)
    return tl.sum(difference * difference, axis=1)


INTERPRETED = not isinstance(transform_kernel, triton.runtime.JITFunction)


class Tiling(NamedTuple):
    ROWS: int
    UNITS: int
    WIDE: int
    NARROW: int
    num_warps: int
    num_stages: int


def choose_tiling(width: int, operand_dtype: torch.dtype) -> Tiling:
    """Sized to fit the 99 KiB of shared memory that the smallest sm_80-class GPU gives a program."""
    smallest, widest, widest_narrow = 16, 256, 64
    wide = min(max(triton.next_power_of_2(width), smallest), widest)
    narrow = min(max(triton.next_power_of_2(max(width - wide, 1)), smallest), widest_narrow)
    rows, units = (32, 16) if operand_dtype == torch.float32 else (64, 32)
    return Tiling(rows, units, wide, narrow, num_warps=8, num_stages=1)


def moving_distances(f: Tensor, gate: Tensor, *others: Tensor) -> Tensor:
    """Returns [2, B, A]: d+ and then d-."""
    out = f.new_empty(2, len(f), gate.shape[1])
    _launch(f, None, (gate, *others), out, rows=out[0].numel(), networks=range(2))
    return out


def transform(f: Tensor, attribute: Tensor, *weights: Tensor, network: int) -> Tensor:
    out = f.new_empty(f.shape)
    _launch(f, attribute.contiguous(), weights, out, rows=len(f), networks=range(network, network + 1))
    return out


def _launch(
    f: Tensor, attribute: Tensor | None, weights: tuple[Tensor, ...], out: Tensor, rows: int, networks: range
) -> None:
    if rows == 0:
        return
    gate, _, w1, *_ = weights
    _, hidden, width = w1.shape
    tiling = choose_tiling(width, w1.dtype)
    with torch.cuda.device_of(f):
        transform_kernel[triton.cdiv(rows, tiling.ROWS), len(networks)](
            f.contiguous(),
            attribute,
            *(tensor.contiguous() for tensor in weights),
            out,
            rows,
            gate.shape[1],
            networks.start,
            D=width,
            H=hidden,
            DISTANCES=attribute is None,
            **tiling._asdict(),
        )
