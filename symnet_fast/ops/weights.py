"""The folded weights of CoN and DecoN, which every operator takes."""

from typing import NamedTuple

import torch
from torch import Tensor

PRECISIONS = {
    "fp32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp64": torch.float64,
    "int8": torch.int8,
}


class TransformWeights(NamedTuple):
    """T(f, a) = w2 relu(w1 (f * gate[a]) + shift[a]) + bias. Index 0 is CoN and index 1 is DecoN."""

    gate: Tensor  # [2, A, D]
    shift: Tensor  # [2, A, H]
    w1: Tensor  # [2, H, D]
    w2: Tensor  # [2, D, H]
    bias: Tensor  # [2, D]

    def to(self, device: torch.device, operand_dtype: torch.dtype) -> "TransformWeights":
        """RMD is a difference of close distances, so only the products' operands are rounded below float32."""
        wide = accumulator_dtype(operand_dtype)
        dtypes = (wide, wide, operand_dtype, operand_dtype, wide)
        return TransformWeights(*(t.to(device, dtype).contiguous() for t, dtype in zip(self, dtypes, strict=True)))


def accumulator_dtype(operand_dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(operand_dtype, torch.float32)


def round_up(size: int, step: int) -> int:
    return (size + step - 1) // step * step
