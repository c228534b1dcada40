"""Launches the kernels of fused_backward.py. Their block sizes are fixed, so that results repeat from run to run."""

import torch
import triton
from symnet_fast.kernels.fused_backward import rows_kernel, weights_kernel
from torch import Tensor
from torch.nn import functional as F

WIDE, SPAN = 64, 4096


def block_sizes(operand_bytes: int) -> tuple[int, int]:
    """ROWS and STEP. fp32 has no tensor cores to hold its operands, so it needs smaller tiles."""
    return (128, 32) if operand_bytes == 2 else (32, 16)


def pull_back_rows(
    f: Tensor, gate: Tensor, shift: Tensor, w1: Tensor, w2: Tensor, bias: Tensor, upstream: Tensor, of_distances: bool
) -> tuple[Tensor, ...]:
    """As `ops.backward.pull_back_rows`."""
    (units, width), attributes = w1.shape, len(gate)
    per_image = attributes if of_distances else 1
    rows, (tile_rows, step) = len(f) * per_image, block_sizes(w1.itemsize)
    tiles, dp, hp = triton.cdiv(rows, tile_rows), triton.cdiv(width, WIDE) * WIDE, triton.cdiv(units, WIDE) * WIDE
    padded = (
        F.pad(shift, (0, hp - units)),
        F.pad(w1, (0, dp - width, 0, hp - units)),
        F.pad(w2, (0, hp - units, 0, dp - width)),
        F.pad(bias, (0, dp - width)),
    )
    inputs = [tensor.contiguous() for tensor in (f, gate, *padded, upstream)]
    scale = upstream.abs().amax().clamp(min=torch.finfo(torch.float32).tiny)
    x, hidden, d_out, d_hidden = scratch = [w1.new_empty(tiles * tile_rows, size) for size in (dp, hp, dp, hp)]
    d_f, d_gate, d_bias = results = [f.new_empty(count, dp) for count in (len(x), len(x), tiles)]

    def weight_gradient(left: Tensor, right: Tensor) -> Tensor:
        sums = f.new_empty(triton.cdiv(len(x), SPAN), left.shape[1], right.shape[1])
        programs = (len(sums), sums.shape[1] // WIDE, sums.shape[2] // WIDE)
        weights_kernel[programs](left, right, sums, len(x), *sums.shape[1:], SPAN, WIDE, step)
        return sums.sum(dim=0) * scale

    with torch.cuda.device_of(f):
        sizes = (rows, per_image, attributes, width, dp, hp, of_distances, tile_rows, WIDE, step)
        rows_kernel[(tiles,)](*inputs, scale, *scratch, *results, *sizes, num_warps=8)
        d_w1, d_w2 = weight_gradient(d_hidden, x)[:units, :width], weight_gradient(d_out, hidden)[:width, :units]

    def by_row(values: Tensor, size: int, summed: int) -> Tensor:
        values = values[:rows, :size]
        return values.unflatten(0, (-1, attributes)).sum(summed, dtype=f.dtype) if of_distances else values.to(f.dtype)

    of_rows = by_row(d_f, width, 1), by_row(d_gate, width, 0), by_row(d_hidden, units, 0) * scale
    return *of_rows, d_w1, d_w2, d_bias.sum(dim=0)[:width]
