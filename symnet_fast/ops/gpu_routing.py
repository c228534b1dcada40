"""Chooses what runs when Python calls `torch.ops.symnet_fast` on CUDA tensors.

The CUDA kernels run if "auto" means them and they suit the call. Failing that, the differentiable operators take the
Triton kernels on the same terms, and always for their backward pass. Plain torch runs otherwise. Packed weights go back
to whichever made them.
"""

import importlib
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from symnet_fast.ops import backends, backward, cuda_backend, torch_backend
from symnet_fast.ops.cuda_backend import PACKED_TENSORS, kernels
from symnet_fast.ops.weights import PRECISIONS

_PRECISION_OF = {dtype: name for name, dtype in PRECISIONS.items()}


def uses_kernels(operand: Tensor, width: int) -> bool:
    precision = _PRECISION_OF.get(operand.dtype, str(operand.dtype))
    return "cuda" in backends.automatic_on_gpu() and not cuda_backend.why_unsuitable(operand.device, precision, width)


def uses_triton(f: Tensor) -> bool:
    if not (f.is_cuda and f.dtype == PRECISIONS["fp32"] and "triton" in backends.automatic_on_gpu()):
        return False
    return not backends.why_unsuitable("triton", f.device, "fp32", width=1)


def pull_back_for(f: Tensor) -> backward.PullBack:
    return _triton().pull_back_rows if uses_triton(f) else backward.pull_back_rows


def kernels_take(gate: Tensor, shift: Tensor, w1: Tensor, w2: Tensor, bias: Tensor) -> bool:
    return w1.ndim == 3 and uses_kernels(w1, w1.shape[2])


def pack(*plain: Tensor) -> list[Tensor]:
    return kernels.pack.default(*plain) if kernels_take(*plain) else torch_backend.pack(*plain)


def moving_distances_packed(f: Tensor, packed: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    run = kernels.moving_distances_packed.default if _is_for_kernels(packed) else torch_backend.moving_distances
    return run(f, packed)


def transform_packed(f: Tensor, attribute: Tensor, packed: Sequence[Tensor], decouple: bool) -> Tensor:
    run = kernels.transform_packed.default if _is_for_kernels(packed) else torch_backend.transform
    return run(f, attribute, packed, decouple)


def moving_distances(f: Tensor, *plain: Tensor) -> tuple[Tensor, Tensor]:
    if not kernels_take(*plain) and uses_triton(f):
        return _triton().moving_distances(f, _packed_for_triton(plain))
    return moving_distances_packed(f, _packed_if_needed(plain))


def transform(
    f: Tensor, attribute: Tensor, gate: Tensor, shift: Tensor, w1: Tensor, w2: Tensor, bias: Tensor, decouple: bool
) -> Tensor:
    plain = (gate, shift, w1, w2, bias)
    if not kernels_take(*plain) and uses_triton(f):
        return _triton().transform(f, attribute, _packed_for_triton(plain), decouple)
    return transform_packed(f, attribute, _packed_if_needed(plain), decouple)


def top_pairs(attribute_scores: Tensor, object_scores: Tensor, pair_bias: Tensor, k: int) -> tuple[Tensor, ...]:
    fused = pair_bias.dtype == PRECISIONS["fp32"] and uses_kernels(pair_bias, width=1)
    return (kernels.top_pairs.default if fused else torch_backend.top_pairs)(
        attribute_scores, object_scores, pair_bias, k
    )


def _triton() -> Any:
    return importlib.import_module("symnet_fast.ops.triton_backend")


def _packed_for_triton(plain: Sequence[Tensor]) -> list[Tensor]:
    gate, shift, w1, w2, bias = plain
    return _triton().pack(gate, shift, w1.float(), w2.float(), bias, operand_dtype=w1.dtype)


def _packed_if_needed(plain: Sequence[Tensor]) -> Sequence[Tensor]:
    return kernels.pack.default(*plain) if kernels_take(*plain) else plain


def _is_for_kernels(packed: Sequence[Tensor]) -> bool:
    return len(packed) == PACKED_TENSORS and hasattr(kernels, "pack")
