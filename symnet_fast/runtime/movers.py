"""How a scorer moves embeddings: on a backend's packed operators, or in plain torch where there are none."""

import torch
from torch import Tensor

from symnet_fast.errors import SymNetError, warn
from symnet_fast.model.config import Architecture
from symnet_fast.model.folding import Folded
from symnet_fast.ops import backends, torch_backend
from symnet_fast.ops.checks import check_indices, require
from symnet_fast.ops.qualification.trial import Shape
from symnet_fast.runtime.plain import plain_kernels


def backend_for(
    folded: Folded, sizes: Architecture, backend: str, device: torch.device, precision: str
) -> backends.Backend:
    if (variant := sizes.unfused_variant) is None:
        shape = Shape(folded.gamma.shape[1], len(folded.object_head.output_bias), sizes.embedding_dim, sizes.hidden_dim)
        return backends.select(backend, device, precision, shape)
    if backend not in ("auto", "torch") or precision not in ("auto", "fp32", "fp64"):
        raise SymNetError(f"a model with {variant} runs only on the 'torch' backend, in fp32 or fp64")
    if backend == "auto":
        warn(f"scoring on the slower 'torch' backend, because no fused kernel has {variant}")
    return backends.select("torch", device, precision)


class PackedMover:
    def __init__(self, folded: Folded, backend: backends.Backend, device: torch.device, dtype: torch.dtype) -> None:
        self._backend, self._packed = backend, backend.pack(*folded.transforms.to(device, dtype))

    def distances(self, f: Tensor) -> tuple[Tensor, Tensor]:
        return self._backend.moving_distances(f, self._packed)

    def transform(self, f: Tensor, attribute: Tensor, decouple: bool) -> Tensor:
        return self._backend.transform(f, attribute, self._packed, decouple)


class PlainMover:
    def __init__(self, folded: Folded, sizes: Architecture, device: torch.device, dtype: torch.dtype) -> None:
        self._kernels = plain_kernels(folded, sizes.distance).to(device, dtype)
        self._attributes, self._widest = folded.gamma.shape[1], max(sizes.embedding_dim, sizes.hidden_dim)

    def distances(self, f: Tensor) -> tuple[Tensor, Tensor]:
        parts = [self._kernels.distances(f[b]) for b in torch_backend.blocks(f, self._attributes * self._widest)]
        return torch.cat([plus for plus, _ in parts]), torch.cat([minus for _, minus in parts])

    def transform(self, f: Tensor, attribute: Tensor, decouple: bool) -> Tensor:
        require("attribute", attribute, (len(f),), torch.int64, f.device)
        check_indices(attribute, self._attributes)
        blocks = torch_backend.blocks(f, f.shape[1] * self._widest)
        return torch.cat([self._kernels.transform(f[block], attribute[block], decouple) for block in blocks])
