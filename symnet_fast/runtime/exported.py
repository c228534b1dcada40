"""What a program sees of an exported Network. TorchScript compiles these classes, and torch.export traces the last."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from symnet_fast.model.folding import Folded
from symnet_fast.options.choices import WORLDS
from symnet_fast.runtime.kernels import listed_candidates
from symnet_fast.runtime.members import store
from symnet_fast.runtime.network import Network, TopPairs

_IMAGES_AT_ONCE = (32, 256)  # on the CPU and on a GPU


class Inputs(NamedTuple):
    """What an export takes."""

    shape: list[int]  # of one row
    backbone: nn.Module | None  # turns such rows into features, unless they are features


class ChunkedExport(nn.Module):
    """Checks the input, and gives the network a chunk of features at a time."""

    def __init__(self, network: nn.Module, inputs: Inputs, chunk_rows: list[int]) -> None:
        super().__init__()
        self.network: Any = network.float()
        self.backbone, self.input_shape = nn.Identity() if inputs.backbone is None else inputs.backbone, inputs.shape
        self.chunk_rows = chunk_rows if inputs.backbone is None else list(map(min, chunk_rows, _IMAGES_AT_ONCE))

    def _chunks(self, rows: Tensor, shape: list[int]) -> list[Tensor]:
        if list(rows.shape[1:]) != shape or not rows.is_floating_point():
            raise ValueError(f"the input must be floating point rows of shape {shape}, got the shape {rows.shape}")
        return self._split(rows)

    def _split(self, rows: Tensor) -> list[Tensor]:
        return rows.split(self.chunk_rows[0 if self.network.device().type == "cpu" else 1])

    def _placed(self, chunk: Tensor) -> Tensor:
        return chunk.detach().to(self.network.device(), torch.float32)

    def _features(self, chunk: Tensor) -> Tensor:
        return self.backbone(self._placed(chunk))


class Export(ChunkedExport):
    """Its methods and attributes are public: docs/export.md lists them."""

    closed_bias: Tensor
    open_bias: Tensor
    closed_listed: Tensor
    open_listed: Tensor

    def __init__(self, network: Network, inputs: Inputs, chunk_rows: list[int], folded: Folded) -> None:
        super().__init__(network, inputs, chunk_rows)
        self.attributes, self.objects = folded.attributes, folded.objects
        self.embedding_shape = [folded.architecture.embedding_dim]
        self.candidates = {world: int(folded.pairs.candidates(world).sum()) for world in WORLDS}
        for world, count in self.candidates.items():
            bias = folded.pairs.bias(world).float()
            store(self, **{f"{world}_bias": bias, f"{world}_listed": listed_candidates(bias, count)})

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        parts = [self.network.scores(self._features(chunk))[2:] for chunk in self._chunks(features, self.input_shape)]
        return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])

    @torch.jit.export
    def attribute_probabilities(self, features: Tensor) -> Tensor:
        return self.forward(features)[0].exp()

    @torch.jit.export
    def rmd(self, features: Tensor) -> Tensor:
        return torch.cat([self.network.rmd(self._features(c)) for c in self._chunks(features, self.input_shape)])

    @torch.jit.export
    def top_pairs(self, features: Tensor, k: int = 5, world: str = "closed") -> TopPairs:
        if world not in self.candidates:
            raise ValueError(f"unknown world '{world}'; choose from closed, open")
        if k < 1 or k > self.candidates[world]:
            raise ValueError(f"k must be from 1 to {self.candidates[world]}, the number of candidate pairs, got {k}")
        bias, listed = (
            (self.closed_bias, self.closed_listed) if world == "closed" else (self.open_bias, self.open_listed)
        )
        chunks = self._chunks(features, self.input_shape)
        parts = [self.network.top_pairs(self._features(chunk), bias, listed, k) for chunk in chunks]
        return TopPairs(
            torch.cat([p[0] for p in parts]), torch.cat([p[1] for p in parts]), torch.cat([p[2] for p in parts])
        )

    @torch.jit.export
    def embed(self, features: Tensor) -> Tensor:
        return torch.cat([self.network.embed(self._features(c)) for c in self._chunks(features, self.input_shape)])

    @torch.jit.export
    def couple(self, f: Tensor, attribute: Tensor) -> Tensor:
        return self._transform(f, attribute, False)

    @torch.jit.export
    def decouple(self, f: Tensor, attribute: Tensor) -> Tensor:
        return self._transform(f, attribute, True)

    def _transform(self, f: Tensor, attribute: Tensor, decouple: bool) -> Tensor:
        chunks = self._chunks(f, self.embedding_shape)
        if list(attribute.shape) != [f.size(0)] or attribute.is_floating_point():
            raise ValueError(f"attribute must be {f.size(0)} integer indices, got the shape {attribute.shape}")
        indices = self._split(attribute.to(self.network.device(), torch.int64))
        return torch.cat(
            [self.network.kernels.transform(self._placed(chunks[i]), indices[i], decouple) for i in range(len(chunks))]
        )


class FusedExport(Export):
    @torch.jit.export
    def set_gpu_precision(self, precision: str) -> None:
        if precision not in ["fp16", "bf16", "fp32"]:
            raise ValueError(f"unknown precision '{precision}'; choose from fp16, bf16, fp32")
        self.network.kernels.gpu_precision = precision
        self.network.kernels.pack()

    @torch.jit.export
    def set_cpu_precision(self, precision: str) -> None:
        self.network.set_cpu_precision(precision)


class SingleCall(nn.Module):
    """For the formats that hold one function, and so fix k and the pairs' bias."""

    bias: Tensor
    listed: Tensor

    def __init__(self, network: Network, inputs: Inputs, bias: Tensor, k: int, with_every_attribute: bool) -> None:
        super().__init__()
        self.network, self.backbone = network.float(), inputs.backbone
        self.k, self.with_every_attribute = k, with_every_attribute
        store(self, bias=bias.float(), listed=listed_candidates(bias, k))

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        plus, minus, attributes, objects = self.network.scores(
            inputs if self.backbone is None else self.backbone(inputs)
        )
        outputs = minus - plus, *self.network.kernels.top_pairs(attributes, objects, self.bias, self.listed, self.k)
        return (*outputs, attributes.exp()) if self.with_every_attribute else outputs
