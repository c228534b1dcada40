"""What a program sees of an exported Network. TorchScript compiles these classes, and torch.export traces the last."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from symnet_fast.model.folding import Folded
from symnet_fast.runtime.members import store
from symnet_fast.runtime.network import Network
from symnet_fast.runtime.pairs import PairRule, PairTags, TopPairs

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


class _StoredRule(nn.Module):
    """As buffers, its tensors follow the export to a device."""

    bias: Tensor
    listed: Tensor
    seen: Tensor
    thresholds: Tensor

    def __init__(self, rule: PairRule) -> None:
        super().__init__()
        store(self, bias=rule.bias, listed=rule.listed, seen=rule.seen, thresholds=rule.thresholds)
        self.sharpness, self.candidates = rule.sharpness, rule.candidates

    def rule(self) -> PairRule:
        return PairRule(self.bias, self.listed, self.seen, self.thresholds, self.sharpness, self.candidates)


class Export(ChunkedExport):
    """Its methods and attributes are public: docs/export.md lists them."""

    def __init__(
        self, network: Network, inputs: Inputs, chunk_rows: list[int], folded: Folded, rules: Mapping[str, PairRule]
    ) -> None:
        super().__init__(network, inputs, chunk_rows)
        self.attributes, self.objects, self.multi_attribute = folded.attributes, folded.objects, folded.multi_attribute
        self.embedding_shape = [folded.architecture.embedding_dim]
        self.candidates = {world: rule.candidates for world, rule in rules.items()}
        self.closed_world, self.open_world = _StoredRule(rules["closed"]), _StoredRule(rules["open"])

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        parts = [self.network.scores(self._features(chunk))[2:] for chunk in self._chunks(features, self.input_shape)]
        return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])

    @torch.jit.export
    def attribute_probabilities(self, features: Tensor, world: str = "closed") -> Tensor:
        rule = self._rule(world, 1)
        if self.multi_attribute:
            return self.forward(features)[0].exp()
        parts: list[Tensor] = []
        for chunk in self._chunks(features, self.input_shape):
            _, _, attributes, objects = self.network.logits_with_text(self._features(chunk))
            parts.append(self.network.pair_sums(attributes, objects, rule)[0])
        return torch.cat(parts)

    @torch.jit.export
    def rmd(self, features: Tensor) -> Tensor:
        return torch.cat([self.network.rmd(self._features(c)) for c in self._chunks(features, self.input_shape)])

    @torch.jit.export
    def top_pairs(self, features: Tensor, k: int = 5, world: str = "closed") -> TopPairs:
        rule = self._rule(world, k)
        parts: list[tuple[Tensor, Tensor, Tensor]] = []
        for chunk in self._chunks(features, self.input_shape):
            _, _, attributes, objects = self.network.logits_with_text(self._features(chunk))
            parts.append(self.network.rank(attributes, objects, rule, k))
        return TopPairs(
            torch.cat([p[0] for p in parts]), torch.cat([p[1] for p in parts]), torch.cat([p[2] for p in parts])
        )

    @torch.jit.export
    def tags(self, features: Tensor, k: int = 1, world: str = "closed") -> PairTags:
        if self.multi_attribute:
            raise ValueError("this model does not score pairs; call attribute_probabilities and novelty")
        rule = self._rule(world, k)
        parts: list[list[Tensor]] = []
        for chunk in self._chunks(features, self.input_shape):
            rows = self._features(chunk)
            _, _, attributes, objects = self.network.logits_with_text(rows)
            tags = self.network.tags(attributes, objects, self.network.novelty_of(rows, objects), rule, k)
            parts.append([field for field in tags])  # noqa: C416  (TorchScript has no list of a tuple)
        got = [torch.cat([part[field] for part in parts]) for field in range(len(parts[0]))]
        return PairTags(got[0], got[1], got[2], got[3], got[4], got[5], got[6], got[7], got[8], got[9])

    @torch.jit.export
    def novelty(self, features: Tensor) -> Tensor:
        parts: list[Tensor] = []
        for chunk in self._chunks(features, self.input_shape):
            rows = self._features(chunk)
            novelty = self.network.novelty_of(rows, self.network.object_log_probabilities(rows))
            if novelty is None:
                raise ValueError("this model has no prototypes to tell unknown inputs by; train it again")
            parts.append(novelty)
        return torch.cat(parts)

    @torch.jit.export
    def embed(self, features: Tensor) -> Tensor:
        return torch.cat([self.network.embed(self._features(c)) for c in self._chunks(features, self.input_shape)])

    @torch.jit.export
    def couple(self, f: Tensor, attribute: Tensor) -> Tensor:
        return self._transform(f, attribute, False)

    @torch.jit.export
    def decouple(self, f: Tensor, attribute: Tensor) -> Tensor:
        return self._transform(f, attribute, True)

    def _rule(self, world: str, k: int) -> PairRule:
        if world not in self.candidates:
            raise ValueError(f"unknown world '{world}'; choose from closed, open")
        if k < 1 or k > self.candidates[world]:
            raise ValueError(f"k must be from 1 to {self.candidates[world]}, the number of candidate pairs, got {k}")
        return self.closed_world.rule() if world == "closed" else self.open_world.rule()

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
    """For the formats that hold one function, and so fix k, the operating point and the outputs."""

    def __init__(self, network: Network, inputs: Inputs, rule: PairRule, k: int, outputs: list[str]) -> None:
        super().__init__()
        self.network, self.backbone, self.world = network.float(), inputs.backbone, _StoredRule(rule)
        self.k, self.outputs = k, outputs

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """What is not returned is dropped from the trace."""
        network, features = self.network, inputs if self.backbone is None else self.backbone(inputs)
        plus, minus, attributes, objects = network.logits_with_text(features)
        novelty = network.novelty_of(features, objects)
        tags = network.tags(attributes, objects, novelty, self.world.rule(), self.k, in_blocks=False)
        others = {"rmd": minus - plus, "attribute_probabilities": network.normalised(attributes).exp()}
        return tuple((tags._asdict() | others)[name] for name in self.outputs)
