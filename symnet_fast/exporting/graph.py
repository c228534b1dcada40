"""The folded model as modules that TorchScript can compile and torch.export can trace. They take one block of rows."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from symnet_fast.model.config import WORLDS
from symnet_fast.model.folding import Head, fold
from symnet_fast.model.scores import attribute_log_probabilities, scaled_rmd
from symnet_fast.model.symnet import SymNet
from symnet_fast.runtime.plain import Kernels, classify, plain_kernels, store


class _Head(nn.Module):
    hidden_weight: Tensor
    hidden_bias: Tensor
    output_weight: Tensor
    output_bias: Tensor

    def __init__(self, head: Head) -> None:
        super().__init__()
        store(self, **head._asdict())

    def forward(self, centred: Tensor) -> Tensor:
        return classify(centred, self.hidden_weight, self.hidden_bias, self.output_weight, self.output_bias)


class Graph(nn.Module):
    """From an input, which `backbone` turns into features, to distances and scores."""

    mean: Tensor
    embedder_weight: Tensor
    embedder_bias: Tensor
    gamma: Tensor
    closed_bias: Tensor
    open_bias: Tensor

    def __init__(self, model: SymNet, backbone: nn.Module | None, kernels: Kernels | None = None) -> None:
        super().__init__()
        folded = fold(model)
        self.backbone = nn.Identity() if backbone is None else backbone
        self.kernels = plain_kernels(folded, model.architecture.distance) if kernels is None else kernels
        self.object_head = _Head(folded.object_head)
        self.attribute_head = None if folded.attribute_head is None else _Head(folded.attribute_head)
        self.scoring = model.architecture.attribute_scoring
        store(self, mean=folded.feature_mean, gamma=folded.gamma)
        store(self, embedder_weight=folded.embedder.weight, embedder_bias=folded.embedder.bias)
        store(self, **{f"{world}_bias": model.pair_bias(world) for world in WORLDS})
        self.to(torch.float32)

    def centred(self, inputs: Tensor) -> Tensor:
        return self.backbone(inputs) - self.mean

    def embed(self, centred: Tensor) -> Tensor:
        return F.linear(centred, self.embedder_weight, self.embedder_bias)

    def distances(self, centred: Tensor) -> tuple[Tensor, Tensor]:
        return self.kernels.distances(self.embed(centred))

    def attribute_logits(self, centred: Tensor, plus: Tensor, minus: Tensor) -> Tensor:
        logits = scaled_rmd(plus, minus, self.gamma)
        if self.attribute_head is not None:
            logits = logits + self.attribute_head(centred)
        return logits

    def log_probabilities(self, centred: Tensor, plus: Tensor, minus: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.attribute_logits(centred, plus, minus)
        return attribute_log_probabilities(logits, self.scoring), self.object_head(centred).log_softmax(dim=1)


class SingleCall(nn.Module):
    """For the formats that hold one function, and so fix k and the world."""

    def __init__(self, graph: Graph, k: int, world: str, multi_attribute: bool) -> None:
        super().__init__()
        self.folded, self.k, self.world, self.multi_attribute = graph, k, world, multi_attribute

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        centred = self.folded.centred(inputs)
        plus, minus = self.folded.distances(centred)
        attributes, objects = self.folded.log_probabilities(centred, plus, minus)
        bias = self.folded.get_buffer(f"{self.world}_bias")
        outputs = minus - plus, *self.folded.kernels.top_pairs(attributes, objects, bias, self.k)
        return (*outputs, attributes.exp()) if self.multi_attribute else outputs
