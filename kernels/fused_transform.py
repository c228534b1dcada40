"""The fused transform T(f, a) = W2 relu(W1 (f * gate[a]) + shift[a]) + bias, giving embeddings or moving distances.

Tiling. A program takes ROWS rows of one network. It walks the hidden layer UNITS at a time and keeps the output in fp32
registers. Block sizes are powers of two, so the D columns are covered by a WIDE and a NARROW block: 256 + 64 for
D = 300. A larger D takes several spans, and the hidden layer is recomputed for each. There are three kinds of rows:

    IMAGES   distances of ROWS images to one attribute, whose gate and shift are then single vectors
    PAIRS    distances of consecutive (image, attribute) pairs, so that a small batch still fills its tiles
    GIVEN    embeddings, each row with its own attribute

Memory. Everything is contiguous: f [B, D], gate [2, A, D], shift [2, A, HP], w1 and transposed w2 [2, HP, DP], and
bias [2, DP]. HP and DP are padded with zeros to whole blocks, which lets Triton copy the weights ahead of their use.
Offsets are 64-bit. Only w1, w2 and the operands that meet them may be 16-bit.
"""

import triton
import triton.language as tl

IMAGES, PAIRS, GIVEN = (tl.constexpr(kind) for kind in range(3))


@triton.jit
def _load_rows(starts: tl.tensor, columns: tl.tensor, D: tl.constexpr) -> tl.tensor:
    """A block of rows of D values, with zeros beyond their ends. `starts` is one pointer, or a column of them."""
    if len(starts.shape) == 0:  # loaded as a vector: Triton would convert whole tiles to the layout of a 1 x N block
        block = tl.load(starts + columns, columns < D, other=0.0)[None, :]
    else:
        block = tl.load(starts + columns[None, :], (columns < D)[None, :], other=0.0)
    return block


@triton.jit
def _gated(
    f_rows: tl.tensor, gate_rows: tl.tensor, columns: tl.tensor, D: tl.constexpr, dtype: tl.constexpr
) -> tl.tensor:
    gated = _load_rows(f_rows, columns, D) * _load_rows(gate_rows, columns, D)
    if dtype == tl.float16:  # as an infinity, an overflow could drive a unit to -inf, which the ReLU would hide
        gated = tl.where(tl.abs(gated) > 65504, float("nan"), gated)
    return gated.to(dtype)


@triton.jit
def _dot(x: tl.tensor, weights: tl.tensor, total: tl.tensor) -> tl.tensor:
    return tl.dot(x, weights, total, input_precision="ieee")  # the default would run fp32 as TF32


@triton.jit
def _start(
    f_rows: tl.tensor, bias: tl.tensor, columns: tl.tensor, D: tl.constexpr, weight_of_f: tl.tensor
) -> tl.tensor:
    return tl.load(bias + columns)[None, :] + weight_of_f * _load_rows(f_rows, columns, D)


@triton.jit
def _finish(
    moved: tl.tensor, out_rows: tl.tensor, live: tl.tensor, columns: tl.tensor, D: tl.constexpr, KIND: tl.constexpr
) -> tl.tensor:
    """Stores the block if embeddings are wanted, and returns its share of each squared distance."""
    if KIND == GIVEN:
        tl.store(out_rows[:, None] + columns[None, :], moved, live[:, None] & (columns < D)[None, :])
    return tl.sum(moved * moved, axis=1)


@triton.jit
def _move_tile(
    arrays: tl.tuple,
    network: tl.tensor,
    tile: tl.tensor,
    wanted: tl.tensor,
    images: tl.tensor,
    attributes: tl.tensor,
    D: tl.constexpr,
    DP: tl.constexpr,
    HP: tl.constexpr,
    KIND: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
    WIDE: tl.constexpr,
    NARROW: tl.constexpr,
) -> None:
    """Rows past the end repeat the last image. Neither they nor rows that are not `wanted` are stored."""
    f, given, gate, shift, w1, w2, bias, out = arrays
    weight_of_f = -1.0  # the sums start at bias - f, and so end as T(f) - f
    if KIND == IMAGES:
        image, attribute = tile // attributes * ROWS + tl.arange(0, ROWS), tile % attributes
        place, chosen = image * attributes + attribute, attribute
    elif KIND == PAIRS:
        place = tile * ROWS + tl.arange(0, ROWS)
        image, chosen = place // attributes, (place % attributes)[:, None]
    else:
        image = tile * ROWS + tl.arange(0, ROWS)
        place, index = image * D, tl.load(given + tl.minimum(image, images - 1))[:, None]
        known = (index >= 0) & (index < attributes)
        chosen, weight_of_f = tl.where(known, index, 0), tl.where(known, 0.0, float("nan"))
    live = (image < images) & wanted
    f_rows = f + tl.minimum(image, images - 1)[:, None] * D
    gate_rows, shift_rows = gate + (network * attributes + chosen) * D, shift + (network * attributes + chosen) * HP
    w1, w2, bias = w1 + network * HP * DP, w2 + network * HP * DP, bias + network * DP
    dtype: tl.constexpr = w1.dtype.element_ty
    # A product holds its left operand in registers. With all of f * gate there, the kernel would spill.
    inputs: tl.constexpr = 16 if dtype == tl.float32 else min(64, NARROW if NARROW else WIDE)
    keep_inputs: tl.constexpr = DP == WIDE + NARROW and dtype != tl.float32

    kept: tl.tuple = ()
    if keep_inputs:
        for block in tl.static_range(DP // inputs):
            kept += (_gated(f_rows, gate_rows, block * inputs + tl.arange(0, inputs), D, dtype),)
    squares = tl.zeros([ROWS], tl.float32)
    for span in range(0, DP, WIDE + NARROW):
        wide = span + tl.arange(0, WIDE)
        moved_wide = _start(f_rows, bias, wide, D, weight_of_f)
        if NARROW:
            narrow = span + WIDE + tl.arange(0, NARROW)
            moved_narrow = _start(f_rows, bias, narrow, D, weight_of_f)
        for first_unit in range(0, HP, UNITS):
            unit = first_unit + tl.arange(0, UNITS)
            w1_units, w2_units = w1 + unit[None, :] * DP, w2 + unit[:, None] * DP
            hidden = tl.zeros([ROWS, UNITS], tl.float32)
            if keep_inputs:
                for block in tl.static_range(DP // inputs):
                    columns = block * inputs + tl.arange(0, inputs)
                    hidden = _dot(kept[block], tl.load(w1_units + columns[:, None]), hidden)
            else:
                for start in range(0, DP, inputs):
                    columns = start + tl.arange(0, inputs)
                    x = _gated(f_rows, gate_rows, columns, D, dtype)
                    hidden = _dot(x, tl.load(w1_units + columns[:, None]), hidden)
            hidden += _load_rows(shift_rows, unit, HP)
            active = tl.maximum(hidden, 0.0, propagate_nan=tl.PropagateNan.ALL).to(dtype)
            moved_wide = _dot(active, tl.load(w2_units + wide[None, :]), moved_wide)
            if NARROW:
                moved_narrow = _dot(active, tl.load(w2_units + narrow[None, :]), moved_narrow)
        squares += _finish(moved_wide, out + place, live, wide, D, KIND)
        if NARROW:
            squares += _finish(moved_narrow, out + place, live, narrow, D, KIND)
    if KIND != GIVEN:
        tl.store(out + place, tl.sqrt_rn(squares), live)


@triton.jit
def _overflowed(out: tl.tensor, row: tl.tensor, rows: tl.tensor, STEP: tl.constexpr) -> tl.tensor:
    """An overflow reaches every column of its row, so the first one tells."""
    return ~(tl.abs(tl.load(out + row * STEP, row < rows, other=0.0)) < float("inf"))


@triton.jit(do_not_specialize=["images", "attributes", "first_network"])
def transform_kernel(
    f: tl.tensor,
    given: tl.tensor,
    gate: tl.tensor,
    shift: tl.tensor,
    w1: tl.tensor,
    w2: tl.tensor,
    bias: tl.tensor,
    coupled: tl.tensor,
    decoupled: tl.tensor,
    images: tl.tensor,
    attributes: tl.tensor,
    first_network: tl.tensor,
    D: tl.constexpr,
    DP: tl.constexpr,
    HP: tl.constexpr,
    KIND: tl.constexpr,
    REDO_TILES: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
    WIDE: tl.constexpr,
    NARROW: tl.constexpr,
) -> None:
    """With REDO_TILES, a program looks at that many tiles of PAIRS or GIVEN rows, and redoes those that overflowed."""
    network, program = (first_network + tl.program_id(1)).to(tl.int64), tl.program_id(0).to(tl.int64)
    out = coupled
    if network == 1:
        out = decoupled
    arrays = (f, given, gate, shift, w1, w2, bias, out)
    if REDO_TILES == 0:
        _move_tile(arrays, network, program, True, images, attributes, D, DP, HP, KIND, ROWS, UNITS, WIDE, NARROW)
    else:
        step: tl.constexpr = D if KIND == GIVEN else 1
        rows = images if KIND == GIVEN else images.to(tl.int64) * attributes
        every_row = program * REDO_TILES * ROWS + tl.arange(0, REDO_TILES * ROWS)
        if tl.max(_overflowed(out, every_row, rows, step).to(tl.int32)) > 0:
            for turn in range(REDO_TILES):
                tile = program * REDO_TILES + turn
                wanted = _overflowed(out, tile * ROWS + tl.arange(0, ROWS), rows, step)
                if tl.max(wanted.to(tl.int32)) > 0:
                    _move_tile(
                        arrays, network, tile, wanted, images, attributes, D, DP, HP, KIND, ROWS, UNITS, WIDE, NARROW
                    )


INTERPRETED = not isinstance(transform_kernel, triton.runtime.JITFunction)
