"""Block sizes for fused_transform.py. They are fixed, not autotuned, so that results repeat from run to run."""

from typing import NamedTuple

import triton

MOST_UNITS = 64
HOPPER_SHARED_BYTES = 227 * 1024

_NARROWEST, _WIDEST = 16, 256


class Tiling(NamedTuple):
    ROWS: int
    UNITS: int
    num_warps: int
    num_stages: int


def column_blocks(width: int) -> tuple[int, int]:
    """The WIDE and NARROW blocks of one span. NARROW may be 0."""
    if width > _WIDEST + 64:
        return _WIDEST, 0
    whole = max(triton.next_power_of_2(width), _NARROWEST)
    rest = max(triton.next_power_of_2(width - whole // 2), _NARROWEST)
    if rest >= whole // 2:
        return whole, 0
    return whole // 2, rest


def padded_width(width: int) -> int:
    span = sum(column_blocks(width))
    return triton.cdiv(width, span) * span


def choose_tiling(width: int, operand_bytes: int, shared_bytes: int, one_attribute: bool) -> Tiling:
    """The largest tiles that fit the registers and `shared_bytes`, the GPU's limit for one program."""
    if operand_bytes == 4:
        return Tiling(32, 16, num_warps=8, num_stages=1)
    wide, narrow = column_blocks(width)
    span = wide + narrow
    if width > span or (span > _WIDEST and not one_attribute):  # these need registers for more addresses
        return Tiling(32, 16 if width <= span else 32, num_warps=4, num_stages=2)
    # Hopper's tensor cores read the weights from shared memory; earlier ones need registers for them too.
    units = 64 if span <= 192 else 32 if shared_bytes >= HOPPER_SHARED_BYTES else 16
    for rows in (128, 64) if one_attribute else (64,):  # the other kinds serve small batches
        for stages in (3, 2):
            in_flight = stages * units * (2 * span * operand_bytes + (4 if one_attribute else 4 * rows))
            # Before the loop, the sums' first values change layout through the memory that the stages later take.
            if rows * span * operand_bytes + max(in_flight, 4 * rows * wide) < shared_bytes:
                return Tiling(rows, units, num_warps=rows // 16, num_stages=stages)
    return Tiling(32, min(units, 32), num_warps=4, num_stages=2)
