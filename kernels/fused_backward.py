"""The backward pass of T(f, a) = W2 relu(W1 (f * gate[a]) + shift[a]) + bias over a block of rows, in two kernels.

Tiling. A program of `rows_kernel` takes ROWS rows through four products, each in tiles of ROWS x WIDE with STEP summed
at a time: it recomputes the hidden layer and the output, then carries the gradient back through W2 and W1. Each result
is stored and read back by the same program while it is still in L2, so no width is limited by the registers. A program
of `weights_kernel` sums a WIDE x WIDE tile of a weight's gradient over SPAN rows. The caller adds the spans, so there
are no atomics and results repeat.

Memory. Everything is contiguous. Row r has the image r // per_image and the attribute r % attributes. f [images, D],
gate [attributes, D], shift [attributes, HP], w1 [HP, DP], w2 [DP, HP] and bias [DP]. DP and HP are padded with zeros to
multiples of WIDE. The scratch arrays x and d_out [R, DP], hidden and d_hidden [R, HP] have the weights' type, and R is
padded to a multiple of ROWS. Gradients in them are divided by `scale`, which keeps them within fp16's range.
"""

import triton
import triton.language as tl


@triton.jit
def _product(
    left_rows: tl.tensor,
    right_columns: tl.tensor,
    RIGHT_STRIDE: tl.constexpr,
    DEPTH: tl.constexpr,
    STEP: tl.constexpr,
) -> tl.tensor:
    """`left_rows` is a column of pointers and `right_columns` a row of them, each to the first term of its sum."""
    total = tl.zeros([left_rows.shape[0], right_columns.shape[1]], tl.float32)
    for start in range(0, DEPTH, STEP):
        term = start + tl.arange(0, STEP)
        left, right = tl.load(left_rows + term[None, :]), tl.load(right_columns + term[:, None] * RIGHT_STRIDE)
        total = tl.dot(left, right, total, input_precision="ieee")  # the default would run fp32 as TF32
    return total


@triton.jit(do_not_specialize=["rows", "per_image", "attributes"])
def rows_kernel(
    f: tl.tensor,
    gate: tl.tensor,
    shift: tl.tensor,
    w1: tl.tensor,
    w2: tl.tensor,
    bias: tl.tensor,
    upstream: tl.tensor,
    scale: tl.tensor,
    x: tl.tensor,
    hidden: tl.tensor,
    d_out: tl.tensor,
    d_hidden: tl.tensor,
    d_f: tl.tensor,
    d_gate: tl.tensor,
    d_bias: tl.tensor,
    rows: tl.tensor,
    per_image: tl.tensor,
    attributes: tl.tensor,
    D: tl.constexpr,
    DP: tl.constexpr,
    HP: tl.constexpr,
    OF_DISTANCES: tl.constexpr,
    ROWS: tl.constexpr,
    WIDE: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """`upstream` is [rows] for distances, or else [rows, D]. d_f and d_gate are [R, DP], and d_bias [tiles, DP]."""
    tile = tl.program_id(0).to(tl.int64)
    row = (tile * ROWS + tl.arange(0, ROWS))[:, None]
    source = tl.minimum(row, rows - 1)  # rows past the end repeat the last, with a gradient of zero
    f_rows, gate_rows = f + source // per_image * D, gate + source % attributes * D
    block = tl.arange(0, WIDE)[None, :]
    dtype: tl.constexpr = w1.dtype.element_ty
    by = tl.load(scale)

    for start in range(0, DP, WIDE):
        column = start + block
        gated = tl.load(f_rows + column, column < D, other=0.0) * tl.load(gate_rows + column, column < D, other=0.0)
        tl.store(x + row * DP + column, gated.to(dtype))
    tl.debug_barrier()  # one thread reads what another stored
    for start in range(0, HP, WIDE):
        unit = start + block
        z = _product(x + row * DP, w1 + unit * DP, 1, DP, STEP) + tl.load(shift + source % attributes * HP + unit)
        tl.store(hidden + row * HP + unit, tl.maximum(z, 0.0, propagate_nan=tl.PropagateNan.ALL).to(dtype))
    tl.debug_barrier()

    if OF_DISTANCES:  # d_f holds T(f) - f until its length is known
        squares = tl.zeros([ROWS, 1], tl.float32)
        for start in range(0, DP, WIDE):
            column = start + block
            moved = _product(hidden + row * HP, w2 + column * HP, 1, HP, STEP) + tl.load(bias + column)
            moved -= tl.load(f_rows + column, column < D, other=0.0)
            squares += tl.sum(moved * moved, axis=1, keep_dims=True)
            tl.store(d_f + row * DP + column, moved)
        per_length = tl.load(upstream + row, row < rows, other=0.0) / tl.sqrt_rn(tl.where(squares == 0, 1.0, squares))
        tl.debug_barrier()
    for start in range(0, DP, WIDE):
        column = start + block
        if OF_DISTANCES:
            at_output = tl.load(d_f + row * DP + column) * per_length
        else:
            at_output = tl.load(upstream + row * D + column, (row < rows) & (column < D), other=0.0)
        tl.store(d_out + row * DP + column, (at_output / by).to(dtype))
        tl.store(d_bias + tile * DP + column, tl.sum(at_output, axis=0, keep_dims=True))
    tl.debug_barrier()

    for start in range(0, HP, WIDE):
        unit = start + block
        back = _product(d_out + row * DP, w2 + unit, HP, DP, STEP)
        tl.store(d_hidden + row * HP + unit, tl.where(tl.load(hidden + row * HP + unit) <= 0, 0.0, back).to(dtype))
    tl.debug_barrier()
    for start in range(0, DP, WIDE):
        column = start + block
        at_input = _product(d_hidden + row * HP, w1 + column, DP, HP, STEP) * by
        through_gate = at_input * tl.load(gate_rows + column, column < D, other=0.0)
        if OF_DISTANCES:
            through_gate -= tl.load(d_f + row * DP + column) * per_length
            tl.debug_barrier()
        tl.store(d_f + row * DP + column, through_gate)
        tl.store(d_gate + row * DP + column, at_input * tl.load(f_rows + column, column < D, other=0.0))


@triton.jit(do_not_specialize=["rows"])
def weights_kernel(
    left: tl.tensor,
    right: tl.tensor,
    sums: tl.tensor,
    rows: tl.tensor,
    LEFT: tl.constexpr,
    RIGHT: tl.constexpr,
    SPAN: tl.constexpr,
    WIDE: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """sums [spans, LEFT, RIGHT] gets each span's share of left [rows, LEFT], transposed, times right [rows, RIGHT]."""
    span = tl.program_id(0).to(tl.int64)
    i, j = tl.program_id(1) * WIDE + tl.arange(0, WIDE), tl.program_id(2) * WIDE + tl.arange(0, WIDE)
    total = tl.zeros([WIDE, WIDE], tl.float32)
    for start in range(span * SPAN, tl.minimum((span + 1) * SPAN, rows), STEP):
        row = (start + tl.arange(0, STEP))[:, None]
        transposed = tl.trans(tl.load(left + row * LEFT + i[None, :]))
        total = tl.dot(transposed, tl.load(right + row * RIGHT + j[None, :]), total, input_precision="ieee")
    tl.store(sums + (span * LEFT + i[:, None]) * RIGHT + j[None, :], total)
