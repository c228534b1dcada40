"""Launches the kernel of fused_transform.py, and launches it again in fp32 for the rows that overflow fp16."""

import functools
from typing import Any, NamedTuple

import torch
import triton
from symnet_fast.kernels.fused_transform import GIVEN, IMAGES, INTERPRETED, PAIRS, transform_kernel
from symnet_fast.kernels.tiling import HOPPER_SHARED_BYTES, Tiling, choose_tiling, column_blocks, padded_width
from torch import Tensor

_REDO_TILES = 16  # most programs of that launch only look at their outputs and leave, so there should be few
_LEAST_FILL = 0.7  # of tiles of IMAGES; emptier ones waste more than PAIRS costs


class Packed(NamedTuple):
    gate: Tensor
    shift: Tensor
    w1: Tensor
    w2: Tensor
    bias: Tensor
    w1_operands: Tensor
    w2_operands: Tensor


def moving_distances(f: Tensor, packed: Packed, tiling: Tiling | None = None) -> tuple[Tensor, Tensor]:
    """`tiling` is for trying other block sizes."""
    images, attributes = len(f), packed.gate.shape[1]
    outputs = f.new_empty(images, attributes), f.new_empty(images, attributes)
    _run(f, None, packed, outputs, range(2), tiling)
    return outputs


def transform(f: Tensor, attribute: Tensor, packed: Packed, network: int) -> Tensor:
    moved = f.new_empty(f.shape)
    _run(f, attribute.contiguous(), packed, (moved, moved), range(network, network + 1), None)
    return moved


def constants(width: int, padded_hidden: int, kind: Any, redo: bool, tiling: Tiling) -> dict[str, Any]:
    wide, narrow = column_blocks(width)
    shape = {"D": width, "DP": padded_width(width), "HP": padded_hidden, "WIDE": wide, "NARROW": narrow}
    return shape | {"KIND": kind.value, "REDO_TILES": _REDO_TILES if redo else 0} | tiling._asdict()


def _run(
    f: Tensor,
    given: Tensor | None,
    packed: Packed,
    outputs: tuple[Tensor, Tensor],
    networks: range,
    tiling: Tiling | None,
) -> None:
    (images, width), attributes = f.shape, packed.gate.shape[1]
    if images == 0:
        return
    f, shared_bytes = f.contiguous(), _shared_bytes(f.device)
    kind, rows = (PAIRS, images * attributes) if given is None else (GIVEN, images)

    def launch(w1: Tensor, w2: Tensor, kind: Any, redo: bool, tiling: Tiling) -> None:
        if kind is IMAGES:
            programs = triton.cdiv(images, tiling.ROWS) * attributes
        else:
            programs = triton.cdiv(rows, tiling.ROWS * (_REDO_TILES if redo else 1))
        arrays = (f, f if given is None else given, packed.gate, packed.shift, w1, w2, packed.bias, *outputs)
        transform_kernel[programs, len(networks)](
            *arrays, images, attributes, networks.start, **constants(width, w1.shape[1], kind, redo, tiling)
        )

    operands = packed.w1_operands, packed.w2_operands
    by_images = tiling or choose_tiling(width, operands[0].itemsize, shared_bytes, one_attribute=True)
    with torch.cuda.device_of(f):
        if given is None and images >= _LEAST_FILL * triton.cdiv(images, by_images.ROWS) * by_images.ROWS:
            launch(*operands, IMAGES, False, by_images)
        else:
            launch(
                *operands, kind, False, choose_tiling(width, operands[0].itemsize, shared_bytes, one_attribute=False)
            )
        if operands[0].dtype == torch.float16:
            launch(packed.w1, packed.w2, kind, True, choose_tiling(width, 4, shared_bytes, one_attribute=False))


@functools.cache
def _shared_bytes(device: torch.device) -> int:
    if INTERPRETED:
        return HOPPER_SHARED_BYTES
    return triton.runtime.driver.active.utils.get_device_properties(device.index)["max_shared_mem"]
