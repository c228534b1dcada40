"""The folded model's parts in built-in operators, as modules that TorchScript compiles and torch.export traces.

Portable exports are made of them, and they score the ablations that have no fused kernel. They take one block of rows.
"""

from torch import Tensor, nn
from torch.nn import functional as F

from symnet_fast.model.folding import Folded
from symnet_fast.model.scores import distance
from symnet_fast.ops.torch_backend import layers, rank
from symnet_fast.ops.weights import TransformWeights


def store(module: nn.Module, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        module.register_buffer(name, tensor.detach().to("cpu", copy=True).contiguous())


def classify(centred: Tensor, hidden_weight: Tensor, hidden_bias: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.linear(F.linear(centred, hidden_weight, hidden_bias).relu_(), weight, bias)


class Kernels(nn.Module):
    """The operators' work. A subclass says how embeddings move, and may call the fused operators."""

    def __init__(self, distance_kind: str) -> None:
        super().__init__()
        self.distance_kind = distance_kind

    def distances(self, f: Tensor) -> tuple[Tensor, Tensor]:
        rows = f.unsqueeze(1)
        return distance(self.grid(f, 0), rows, self.distance_kind), distance(self.grid(f, 1), rows, self.distance_kind)

    def top_pairs(self, attributes: Tensor, objects: Tensor, bias: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
        return rank(attributes, objects, bias, k)

    def grid(self, f: Tensor, n: int) -> Tensor:
        raise NotImplementedError

    def transform(self, f: Tensor, attribute: Tensor, decouple: bool) -> Tensor:
        raise NotImplementedError


class NetworkKernels(Kernels):
    gate: Tensor
    shift: Tensor
    w1: Tensor
    w2: Tensor
    bias: Tensor

    def __init__(self, weights: TransformWeights, distance_kind: str) -> None:
        super().__init__(distance_kind)
        store(self, **weights._asdict())

    def grid(self, f: Tensor, n: int) -> Tensor:
        return layers(f.unsqueeze(1), self.gate[n], self.shift[n], self.w1[n], self.w2[n], self.bias[n])

    def transform(self, f: Tensor, attribute: Tensor, decouple: bool) -> Tensor:
        n = int(decouple)
        gate, shift = self.gate[n].index_select(0, attribute), self.shift[n].index_select(0, attribute)
        return layers(f, gate, shift, self.w1[n], self.w2[n], self.bias[n])


class LinearKernels(Kernels):
    matrices: Tensor

    def __init__(self, matrices: Tensor, distance_kind: str) -> None:
        super().__init__(distance_kind)
        store(self, matrices=matrices)

    def grid(self, f: Tensor, n: int) -> Tensor:
        return F.linear(f, self.matrices[n].flatten(0, 1)).unflatten(1, self.matrices.shape[1:3])

    def transform(self, f: Tensor, attribute: Tensor, decouple: bool) -> Tensor:
        return (self.matrices[int(decouple)].index_select(0, attribute) @ f.unsqueeze(2)).squeeze(2)


def plain_kernels(folded: Folded, distance_kind: str) -> Kernels:
    """In float64, as folded."""
    if isinstance(folded.operators, TransformWeights):
        return NetworkKernels(folded.operators, distance_kind)
    return LinearKernels(folded.operators, distance_kind)
