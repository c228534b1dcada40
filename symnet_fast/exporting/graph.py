"""The folded model as modules that TorchScript can compile and torch.export can trace. They take one block of rows."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from symnet_fast.model.config import WORLDS
from symnet_fast.model.folding import fold
from symnet_fast.model.scores import attribute_log_probabilities, pair_bias
from symnet_fast.model.symnet import SymNet
from symnet_fast.ops.torch_backend import layers, rank
from symnet_fast.ops.weights import TransformWeights


def store(module: nn.Module, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        module.register_buffer(name, tensor.detach().to("cpu", torch.float32, copy=True).contiguous())


class Kernels(nn.Module):
    """The operators' work in built-in operators. A subclass may call the fused ones instead."""

    gate: Tensor
    shift: Tensor
    w1: Tensor
    w2: Tensor
    bias: Tensor

    def __init__(self, weights: TransformWeights) -> None:
        super().__init__()
        store(self, **weights._asdict())

    def distances(self, f: Tensor) -> tuple[Tensor, Tensor]:
        return self._distance(f.unsqueeze(1), 0), self._distance(f.unsqueeze(1), 1)

    def transform(self, f: Tensor, attribute: Tensor, decouple: bool) -> Tensor:
        n = int(decouple)
        gate, shift = self.gate[n].index_select(0, attribute), self.shift[n].index_select(0, attribute)
        return layers(f, gate, shift, self.w1[n], self.w2[n], self.bias[n])

    def top_pairs(self, attributes: Tensor, objects: Tensor, bias: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
        return rank(attributes, objects, bias, k)

    def _distance(self, rows: Tensor, n: int) -> Tensor:
        moved = layers(rows, self.gate[n], self.shift[n], self.w1[n], self.w2[n], self.bias[n])
        return torch.linalg.vector_norm(moved - rows, dim=2)


class Graph(nn.Module):
    """From an input, which `backbone` turns into features, to distances and scores."""

    mean: Tensor
    embedder_weight: Tensor
    embedder_bias: Tensor
    hidden_weight: Tensor
    hidden_bias: Tensor
    output_weight: Tensor
    output_bias: Tensor
    gamma: Tensor
    closed_bias: Tensor
    open_bias: Tensor

    def __init__(self, model: SymNet, backbone: nn.Module | None, kernels: type[Kernels] = Kernels) -> None:
        super().__init__()
        folded = fold(model)
        self.backbone = nn.Identity() if backbone is None else backbone
        self.kernels = kernels(folded.transforms)
        self.scoring = model.architecture.attribute_scoring
        store(self, mean=folded.feature_mean, gamma=folded.gamma)
        affines = {"embedder": folded.embedder, "hidden": folded.object_hidden, "output": folded.object_output}
        for name, affine in affines.items():
            store(self, **{f"{name}_weight": affine.weight, f"{name}_bias": affine.bias})
        for world, unseen_bias in zip(WORLDS, model.unseen_bias, strict=True):
            store(self, **{f"{world}_bias": pair_bias(model.candidates(world), model.seen_pairs, unseen_bias)})

    def centred(self, inputs: Tensor) -> Tensor:
        return self.backbone(inputs) - self.mean

    def embed(self, centred: Tensor) -> Tensor:
        return F.linear(centred, self.embedder_weight, self.embedder_bias)

    def distances(self, centred: Tensor) -> tuple[Tensor, Tensor]:
        return self.kernels.distances(self.embed(centred))

    def log_probabilities(self, centred: Tensor, plus: Tensor, minus: Tensor) -> tuple[Tensor, Tensor]:
        hidden = F.linear(centred, self.hidden_weight, self.hidden_bias).relu_()
        objects = F.linear(hidden, self.output_weight, self.output_bias).log_softmax(dim=1)
        return attribute_log_probabilities(plus, minus, self.gamma, self.scoring), objects


class SingleCall(nn.Module):
    """For the formats that hold one function, and so fix k and the world."""

    OUTPUTS = ("rmd", "scores", "attributes", "objects")

    def __init__(self, graph: Graph, k: int, world: str) -> None:
        super().__init__()
        self.folded, self.k, self.world = graph, k, world

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        centred = self.folded.centred(inputs)
        plus, minus = self.folded.distances(centred)
        attributes, objects = self.folded.log_probabilities(centred, plus, minus)
        bias = self.folded.get_buffer(f"{self.world}_bias")
        return minus - plus, *self.folded.kernels.top_pairs(attributes, objects, bias, self.k)
