"""What a program sees of a model in a TorchScript file."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from symnet_fast.exporting.resizing import Resizer
from symnet_fast.exporting.stored_rules import StoredWorld
from symnet_fast.model.symnet import SymNet
from symnet_fast.names import values_of
from symnet_fast.runtime.network import Network
from symnet_fast.runtime.pairs import PairRule, TopPairs
from symnet_fast.runtime.tags import TagBatch
from symnet_fast.zsl.network import ClassNetwork, TopClasses
from symnet_fast.zsl.rules import best_classes

_IMAGES_AT_ONCE = (8, 256)  # on the CPU and on a GPU


class Inputs(NamedTuple):
    """What an export takes."""

    shape: list[int]  # of one row of floating point
    backbone: nn.Module | None  # turns such rows into features, unless they are features
    resizer: Resizer | None  # turns pixels into such rows


class ChunkedExport(nn.Module):
    """Checks the input, and gives the network a chunk of features at a time."""

    def __init__(self, network: nn.Module, inputs: Inputs, chunk_rows: list[int]) -> None:
        super().__init__()
        self.network: Any = network.float()
        self.backbone = nn.Identity() if inputs.backbone is None else inputs.backbone
        self.input_shape = inputs.shape
        self.resizer = inputs.resizer
        self.chunk_rows = chunk_rows if inputs.backbone is None else list(map(min, chunk_rows, _IMAGES_AT_ONCE))

    @torch.jit.export
    def resized(self, pixels: Tensor) -> Tensor:
        if self.resizer is None:
            raise ValueError("this file takes features, not pixels; export it with pixels as its input")
        else:
            if pixels.dtype != torch.uint8 or pixels.dim() != 4 or pixels.size(3) != 3 or 0 in pixels.shape[1:]:
                raise ValueError(f"pixels must be uint8 RGB of shape [B, H, W, 3], got the shape {pixels.shape}")
            if not self.resizer.crops and pixels.size(1) == pixels.size(2) == self.resizer.side:
                return pixels.to(self.network.device()).permute(0, 3, 1, 2) / 255
            # One at a time, because a photo may be large.
            images = [self.resizer.forward(own.to(self.network.device())) for own in pixels.split(1)]
            return torch.cat(images).contiguous(memory_format=torch.channels_last)

    def _chunks(self, rows: Tensor, row_shape: list[int] | None = None) -> list[Tensor]:
        shape = self.input_shape if row_shape is None else row_shape
        is_pixels = rows.dtype == torch.uint8 and len(shape) > 1
        if not is_pixels and (list(rows.shape[1:]) != shape or not rows.is_floating_point()):
            raise ValueError(f"the input must be floating point rows of shape {shape}, got the shape {rows.shape}")
        return self._split(rows)

    def _split(self, rows: Tensor) -> list[Tensor]:
        return rows.split(self.chunk_rows[0 if self.network.device().type == "cpu" else 1])

    def _placed(self, chunk: Tensor) -> Tensor:
        return chunk.detach().to(self.network.device(), torch.float32)

    def _features(self, chunk: Tensor) -> Tensor:
        return self.backbone(self.resized(chunk) if chunk.dtype == torch.uint8 else self._placed(chunk))


class Export(ChunkedExport):
    """Its methods and attributes are public: docs/deployment.md lists them."""

    groups: list[str]

    def __init__(
        self, network: Network, inputs: Inputs, chunk_rows: list[int], model: SymNet, worlds: Mapping[str, StoredWorld]
    ) -> None:
        super().__init__(network, inputs, chunk_rows)
        self.attributes, self.objects, self.multi_attribute = model.attributes, model.objects, model.multi_attribute
        self.groups = list(model.groups)
        self.values = values_of(model.attributes, model.groups) if model.groups else model.attributes
        self.most_attributes = max(model.groups.values(), default=len(model.attributes))
        self.embedding_shape = [model.architecture.embedding_dim]
        self.candidates = {name: world.candidates for name, world in worlds.items()}
        self.closed_world, self.open_world = worlds["closed"], worlds["open"]

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        parts = [self.network.log_probabilities(self._features(chunk)) for chunk in self._chunks(features)]
        return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])

    @torch.jit.export
    def attribute_probabilities(self, features: Tensor, world: str = "open") -> Tensor:
        rule = self._rule(world, 1)
        if self.multi_attribute:
            return self.forward(features)[0].exp()
        parts: list[Tensor] = []
        for chunk in self._chunks(features):
            _, _, attributes, objects = self.network.whole_logits(self._features(chunk))
            parts.append(self.network.pair_sums(attributes, objects, rule)[0])
        return torch.cat(parts)

    @torch.jit.export
    def rmd(self, features: Tensor) -> Tensor:
        return torch.cat([self.network.rmd(self._features(chunk)) for chunk in self._chunks(features)])

    @torch.jit.export
    def top_pairs(self, features: Tensor, k: int = 5, world: str = "open") -> TopPairs:
        rule = self._rule(world, k)
        parts: list[tuple[Tensor, Tensor, Tensor]] = []
        for chunk in self._chunks(features):
            _, _, attributes, objects = self.network.whole_logits(self._features(chunk))
            parts.append(self.network.rank(attributes, objects, rule, k))
        return TopPairs(
            torch.cat([p[0] for p in parts]), torch.cat([p[1] for p in parts]), torch.cat([p[2] for p in parts])
        )

    @torch.jit.export
    def tags(
        self,
        features: Tensor,
        k: int = 1,
        world: str = "open",
        objects: Tensor | None = None,
        candidates: Tensor | None = None,
    ) -> TagBatch:
        if self.multi_attribute:
            if candidates is not None:
                raise ValueError("this model does not score pairs, so candidate pairs do not apply")
            if k < 1 or k > self.most_attributes:
                raise ValueError(f"k must be from 1 to {self.most_attributes}, the number of attributes, got {k}")
        rule = self._rule(world, 1 if self.multi_attribute else k, candidates)
        every_pair = self.open_world.rule() if world == "closed" or candidates is not None else None
        chunks = self._chunks(features)
        known = self._split(self._checked_objects(objects, features.size(0)))
        parts: list[list[Tensor]] = []
        for index, chunk in enumerate(chunks):
            rows = self._features(chunk)
            own = None if objects is None else known[index]
            _, _, of_attributes, of_objects = self.network.whole_logits(rows)
            novelty = self.network.novelty_of(rows, of_objects)
            tags = self.network.tags(of_attributes, of_objects, novelty, rule, k, own, every_pair)
            parts.append([field for field in tags])  # noqa: C416  (TorchScript has no list of a tuple)
        got = [torch.cat([part[field] for part in parts]) for field in range(len(parts[0]))]
        return TagBatch(got[0], got[1], got[2], got[3], got[4], got[5], got[6], got[7], got[8], got[9])

    @torch.jit.export
    def novelty(self, features: Tensor) -> Tensor:
        parts: list[Tensor] = []
        for chunk in self._chunks(features):
            rows = self._features(chunk)
            novelty = self.network.novelty_of(rows, self.network.object_log_probabilities(rows))
            if novelty is None:
                raise ValueError("this model has no prototypes to tell unknown inputs by; train it again")
            parts.append(novelty)
        return torch.cat(parts)

    @torch.jit.export
    def embed(self, features: Tensor) -> Tensor:
        return torch.cat([self.network.embed(self._features(chunk)) for chunk in self._chunks(features)])

    @torch.jit.export
    def couple(self, f: Tensor, attribute: Tensor) -> Tensor:
        return self._transform(f, attribute, False)

    @torch.jit.export
    def decouple(self, f: Tensor, attribute: Tensor) -> Tensor:
        return self._transform(f, attribute, True)

    def _rule(self, world: str, k: int, candidates: Tensor | None = None) -> PairRule:
        if world not in self.candidates:
            raise ValueError(f"unknown world '{world}'; choose from closed, open")
        rule = self.closed_world.rule_among(candidates) if world == "closed" else self.open_world.rule_among(candidates)
        if k < 1 or k > rule.candidates:
            raise ValueError(f"k must be from 1 to {rule.candidates}, the number of candidate pairs, got {k}")
        return rule

    def _checked_objects(self, objects: Tensor | None, count: int) -> Tensor:
        if objects is None:
            return torch.empty([0])
        if list(objects.shape) != [count] or objects.is_floating_point():
            raise ValueError(f"objects must be {count} integer indices, got the shape {objects.shape}")
        indices = objects.to(self.network.device(), torch.int64)
        if bool(((indices < -1) | (indices >= len(self.objects))).any()):
            raise ValueError(f"objects must hold indices from 0 to {len(self.objects) - 1}, or -1")
        return indices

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


class ClassExport(ChunkedExport):
    """A zero-shot model's. Its methods and `classes` are public too."""

    def __init__(self, network: ClassNetwork, inputs: Inputs, chunk_rows: list[int], classes: list[str]) -> None:
        super().__init__(network, inputs, chunk_rows)
        self.classes = classes

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat(
            [self.network.logits(self._features(chunk)).softmax(dim=1) for chunk in self._chunks(features)]
        )

    @torch.jit.export
    def top_classes(self, features: Tensor, k: int = 5) -> TopClasses:
        if k < 1 or k > len(self.classes):
            raise ValueError(f"k must be from 1 to {len(self.classes)}, the number of classes, got {k}")
        parts = [best_classes(self.network.logits(self._features(chunk)), k) for chunk in self._chunks(features)]
        return TopClasses(torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts]))


class FusedClassExport(ClassExport):
    @torch.jit.export
    def set_cpu_precision(self, precision: str) -> None:
        self.network.evidence.network.set_cpu_precision(precision)
