"""Chooses what runs when Python calls `torch.ops.symnet_fast` on CUDA tensors.

The operators for inference take the CUDA kernels as "auto" does, once those have passed their trial. The differentiable
ones take them only with SYMNET_GPU_BACKEND, or failing that the Triton kernels, which also run their backward pass.
Plain torch runs otherwise. Packed weights go back to whichever made them.
"""

import importlib
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from symnet_fast.ops import backends, backward, torch_backend
from symnet_fast.ops.cuda_backend import PACKED_TENSORS, kernels
from symnet_fast.ops.qualification.trial import Shape
from symnet_fast.ops.weights import PRECISIONS

_PRECISION_OF = {dtype: name for name, dtype in PRECISIONS.items()}


def uses_kernels(operand: Tensor, shape: Shape) -> bool:
    precision = _PRECISION_OF.get(operand.dtype)
    if precision is None or not (operand.is_cuda or backends.requested_on_gpu()) or min(shape) < 1:
        return False
    return backends.automatic_on_gpu(operand.device, precision, shape, fused=["cuda"]) == "cuda"


def uses_triton(f: Tensor) -> bool:
    if not (f.is_cuda and f.dtype == PRECISIONS["fp32"] and "triton" in backends.requested_on_gpu()):
        return False
    return not backends.why_unsuitable("triton", f.device, "fp32", width=1)


def pull_back_for(f: Tensor) -> backward.PullBack:
    return _triton().pull_back_rows if uses_triton(f) else backward.pull_back_rows


def kernels_take(gate: Tensor, shift: Tensor, w1: Tensor, w2: Tensor, bias: Tensor) -> bool:
    if gate.ndim != 3 or w1.ndim != 3:  # plain torch says what is wrong
        return False
    return uses_kernels(w1, Shape(int(gate.shape[1]), width=int(w1.shape[2]), hidden=int(w1.shape[1])))


def _kernels_train(*plain: Tensor) -> bool:
    return bool(backends.requested_on_gpu()) and kernels_take(*plain)


def pack(*plain: Tensor) -> list[Tensor]:
    return kernels.pack.default(*plain) if kernels_take(*plain) else torch_backend.pack(*plain)


def moving_distances_packed(f: Tensor, packed: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    run = kernels.moving_distances_packed.default if _is_for_kernels(packed) else torch_backend.moving_distances
    return run(f, packed)


def transform_packed(f: Tensor, attribute: Tensor, packed: Sequence[Tensor], decouple: bool) -> Tensor:
    run = kernels.transform_packed.default if _is_for_kernels(packed) else torch_backend.transform
    return run(f, attribute, packed, decouple)


def moving_distances(f: Tensor, *plain: Tensor) -> tuple[Tensor, Tensor]:
    if not _kernels_train(*plain) and uses_triton(f):
        return _triton().moving_distances(f, _packed_for_triton(plain))
    return moving_distances_packed(f, _packed_if_needed(plain))


def transform(
    f: Tensor, attribute: Tensor, gate: Tensor, shift: Tensor, w1: Tensor, w2: Tensor, bias: Tensor, decouple: bool
) -> Tensor:
    plain = (gate, shift, w1, w2, bias)
    if not _kernels_train(*plain) and uses_triton(f):
        return _triton().transform(f, attribute, _packed_for_triton(plain), decouple)
    return transform_packed(f, attribute, _packed_if_needed(plain), decouple)


def top_pairs(attribute_scores: Tensor, object_scores: Tensor, pair_bias: Tensor, k: int) -> tuple[Tensor, ...]:
    fused = (pair_bias.dtype, pair_bias.ndim) == (PRECISIONS["fp32"], 2) and uses_kernels(
        pair_bias, Shape(*pair_bias.shape)
    )
    return (kernels.top_pairs.default if fused else torch_backend.top_pairs)(
        attribute_scores, object_scores, pair_bias, k
    )


def _triton() -> Any:
    return importlib.import_module("symnet_fast.ops.triton_backend")


def _packed_for_triton(plain: Sequence[Tensor]) -> list[Tensor]:
    gate, shift, w1, w2, bias = plain
    return _triton().pack(gate, shift, w1.float(), w2.float(), bias, operand_dtype=w1.dtype)


def _packed_if_needed(plain: Sequence[Tensor]) -> Sequence[Tensor]:
    return kernels.pack.default(*plain) if _kernels_train(*plain) else plain


def _is_for_kernels(packed: Sequence[Tensor]) -> bool:
    return len(packed) == PACKED_TENSORS and hasattr(kernels, "pack")
