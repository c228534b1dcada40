"""The two TorchScript formats. TorchScript is deprecated upstream, so only this module and its sibling use it."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from symnet_fast.backbones.backbone import Backbone
from symnet_fast.exporting.graph import Graph
from symnet_fast.exporting.request import FORMAT_VERSION, Loaded, Request, input_shape
from symnet_fast.model.config import WORLDS
from symnet_fast.model.folding import fold
from symnet_fast.model.symnet import SymNet
from symnet_fast.ops.torch_backend import CPU_BLOCK_ELEMENTS, GPU_BLOCK_ELEMENTS
from symnet_fast.ops.weights import TransformWeights
from symnet_fast.runtime.plain import NetworkKernels
from symnet_fast.runtime.scorer import CPU_CHUNK_ROWS, gpu_chunk_rows

_IMAGES_AT_ONCE = 32  # on the CPU; a GPU takes eight times as many


class TopPairs(NamedTuple):
    scores: Tensor
    attributes: Tensor
    objects: Tensor


class FusedKernels(NetworkKernels):
    """Calls the fused operators. The file holds plain weights, which are packed on loading and after a move."""

    packed: list[Tensor]

    def __init__(self, weights: TransformWeights) -> None:
        super().__init__(weights.to(torch.device("cpu"), torch.float32), "l2")
        self.fits_fp16 = bool(self.w1.half().isfinite().all() and self.w2.half().isfinite().all())
        self.gpu_precision = "fp16"
        self.packed = []

    @torch.jit.export
    def __getstate__(self) -> tuple[list[Tensor], bool, str]:
        return [self.gate, self.shift, self.w1, self.w2, self.bias], self.fits_fp16, self.gpu_precision

    @torch.jit.export
    def __setstate__(self, state: tuple[list[Tensor], bool, str]) -> None:
        self.gate, self.shift, self.w1, self.w2, self.bias = state[0]
        self.fits_fp16, self.gpu_precision = state[1], state[2]
        self.training, self.distance_kind = False, "l2"
        self.pack()

    def pack(self) -> None:
        dtype = torch.float32
        if self.gate.is_cuda and self.gpu_precision == "bf16":
            dtype = torch.bfloat16
        elif self.gate.is_cuda and self.gpu_precision == "fp16" and self.fits_fp16:
            dtype = torch.float16
        packed = torch.ops.symnet_fast.pack(self.gate, self.shift, self.w1.to(dtype), self.w2.to(dtype), self.bias)
        if dtype == torch.float16 and packed[2].dtype == dtype:  # plain torch, which would not redo an overflow
            packed = torch.ops.symnet_fast.pack(self.gate, self.shift, self.w1, self.w2, self.bias)
        self.packed = packed

    def distances(self, f: Tensor) -> tuple[Tensor, Tensor]:
        return torch.ops.symnet_fast.moving_distances_packed(f, self._packed_here())

    def transform(self, f: Tensor, attribute: Tensor, decouple: bool) -> Tensor:
        return torch.ops.symnet_fast.transform_packed(f, attribute, self._packed_here(), decouple)

    def top_pairs(self, attributes: Tensor, objects: Tensor, bias: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
        return torch.ops.symnet_fast.top_pairs(attributes, objects, bias, k)

    def _packed_here(self) -> list[Tensor]:
        if self.packed[0].device != self.gate.device:
            self.pack()
        # A new list, because LibTorch's stable ABI moves the tensors out of the one that it is given.
        return [tensor for tensor in self.packed]  # noqa: C416  (TorchScript could merge two plain copies)


class TracedBackbone(nn.Module):
    def __init__(self, backbone: Backbone, feature_dim: int) -> None:
        super().__init__()
        self.traced = torch.jit.trace(backbone, torch.zeros(2, *input_shape(feature_dim, backbone)), check_trace=False)
        _follow_the_input(self.traced.graph)
        self.feature_dim = feature_dim

    def forward(self, images: Tensor) -> Tensor:
        """A transformer cannot reshape an empty batch."""
        return self.traced(images) if images.size(0) > 0 else images.new_zeros([0, self.feature_dim])


def _follow_the_input(graph: Any) -> None:
    """Tracing turns `images.device`, and tensors that a network caches, into constants that stay on the CPU."""
    torch._C._jit_pass_inline(graph)
    constants, (_, images) = graph.findAllNodes("prim::Constant"), graph.inputs()
    graph.setInsertPoint(next(graph.nodes()))
    device = graph.insert("prim::device", [images])
    for node in constants:
        value = node.output()
        if value.type().kind() == "DeviceObjType":
            value.replaceAllUsesWith(device)
        elif value.type().kind() == "TensorType" and node.t("value").ndim:  # scalars may stay, and sizes must
            node.moveBefore(device.node())
            moved = graph.insert("aten::to", [value, device])
            value.replaceAllUsesAfterNodeWith(moved.node(), moved)
    torch._C._jit_pass_dce(graph)


class Export(nn.Module):
    """What a program sees. Its methods and attributes are public: docs/export.md lists them."""

    def __init__(self, request: Request, graph: Graph, cpu_rows: int, gpu_rows: int) -> None:
        super().__init__()
        self.folded, self.cpu_rows, self.gpu_rows = graph, cpu_rows, gpu_rows
        self.attributes, self.objects = list(request.model.attributes), list(request.model.objects)
        self.input_shape = request.input_shape
        self.embedding_shape = [request.model.architecture.embedding_dim]
        self.candidates = {world: int(request.model.candidates(world).sum()) for world in WORLDS}

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        parts = [self._log_probabilities(chunk) for chunk in self._chunks(features, self.input_shape)]
        return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])

    @torch.jit.export
    def attribute_probabilities(self, features: Tensor) -> Tensor:
        return torch.cat(
            [self._log_probabilities(chunk)[0] for chunk in self._chunks(features, self.input_shape)]
        ).exp()

    @torch.jit.export
    def rmd(self, features: Tensor) -> Tensor:
        parts: list[Tensor] = []
        for chunk in self._chunks(features, self.input_shape):
            plus, minus = self.folded.distances(self.folded.centred(self._placed(chunk)))
            parts.append(minus - plus)
        return torch.cat(parts)

    @torch.jit.export
    def top_pairs(self, features: Tensor, k: int = 5, world: str = "closed") -> TopPairs:
        if world not in self.candidates:
            raise ValueError(f"unknown world '{world}'; choose from closed, open")
        if k < 1 or k > self.candidates[world]:
            raise ValueError(f"k must be from 1 to {self.candidates[world]}, the number of candidate pairs, got {k}")
        bias = self.folded.closed_bias if world == "closed" else self.folded.open_bias
        parts: list[tuple[Tensor, Tensor, Tensor]] = []
        for chunk in self._chunks(features, self.input_shape):
            attributes, objects = self._log_probabilities(chunk)
            parts.append(self.folded.kernels.top_pairs(attributes, objects, bias, k))
        return TopPairs(
            torch.cat([p[0] for p in parts]), torch.cat([p[1] for p in parts]), torch.cat([p[2] for p in parts])
        )

    @torch.jit.export
    def embed(self, features: Tensor) -> Tensor:
        chunks = self._chunks(features, self.input_shape)
        return torch.cat([self.folded.embed(self.folded.centred(self._placed(chunk))) for chunk in chunks])

    @torch.jit.export
    def couple(self, f: Tensor, attribute: Tensor) -> Tensor:
        return self._transform(f, attribute, False)

    @torch.jit.export
    def decouple(self, f: Tensor, attribute: Tensor) -> Tensor:
        return self._transform(f, attribute, True)

    def _chunks(self, rows: Tensor, shape: list[int]) -> list[Tensor]:
        return chunks_of(rows, shape, self._chunk_rows())

    def _chunk_rows(self) -> int:
        return self.cpu_rows if self.folded.mean.device.type == "cpu" else self.gpu_rows

    def _placed(self, chunk: Tensor) -> Tensor:
        return chunk.detach().to(self.folded.mean.device, torch.float32)

    def _log_probabilities(self, chunk: Tensor) -> tuple[Tensor, Tensor]:
        centred = self.folded.centred(self._placed(chunk))
        plus, minus = self.folded.distances(centred)
        return self.folded.log_probabilities(centred, plus, minus)

    def _transform(self, f: Tensor, attribute: Tensor, decouple: bool) -> Tensor:
        chunks = self._chunks(f, self.embedding_shape)
        if list(attribute.shape) != [f.size(0)] or attribute.is_floating_point():
            raise ValueError(f"attribute must be {f.size(0)} integer indices, got the shape {attribute.shape}")
        indices = attribute.to(self.folded.mean.device, torch.int64).split(self._chunk_rows())
        return torch.cat(
            [self.folded.kernels.transform(self._placed(chunks[i]), indices[i], decouple) for i in range(len(chunks))]
        )


class FusedExport(Export):
    @torch.jit.export
    def set_gpu_precision(self, precision: str) -> None:
        if precision not in ["fp16", "bf16", "fp32"]:
            raise ValueError(f"unknown precision '{precision}'; choose from fp16, bf16, fp32")
        self.folded.kernels.gpu_precision = precision  # type: ignore[assignment]
        self.folded.kernels.pack()  # type: ignore[operator]


def chunks_of(rows: Tensor, shape: list[int], size: int) -> list[Tensor]:
    if list(rows.shape[1:]) != shape or not rows.is_floating_point():
        raise ValueError(f"the input must be floating point rows of shape {shape}, got the shape {rows.shape}")
    return rows.split(size)


def chunk_rows(model: SymNet, fused: bool) -> list[int]:
    """On the CPU and on a GPU."""
    if fused:
        return [CPU_CHUNK_ROWS, gpu_chunk_rows(model)]
    sizes = model.architecture
    per_image = len(model.attributes) * max(sizes.embedding_dim, sizes.hidden_dim, len(model.objects))
    return [max(1, budget // per_image) for budget in (CPU_BLOCK_ELEMENTS, GPU_BLOCK_ELEMENTS)]


def with_images(rows: list[int]) -> list[int]:
    return [min(rows[0], _IMAGES_AT_ONCE), min(rows[1], 8 * _IMAGES_AT_ONCE)]


def graph_of(model: SymNet, backbone: nn.Module | None, fused: bool) -> Graph:
    return Graph(model, backbone, FusedKernels(fold(model).transforms) if fused else None)


def write(request: Request, path: Path) -> None:
    model, fused = request.model, request.format == "torchscript"
    rows, backbone = chunk_rows(model, fused), None
    if request.backbone is not None:
        rows, backbone = with_images(rows), TracedBackbone(request.backbone, model.feature_dim)
    module = (FusedExport if fused else Export)(request, graph_of(model, backbone, fused), *rows)
    # The version has a file of its own, because C++ has no JSON parser and must read it even if the code fails to load.
    save(module, path, {"symnet_fast.json": request.description(), "symnet_fast_version": str(FORMAT_VERSION)})


def save(module: nn.Module, path: Path, extra_files: dict[str, str]) -> None:
    with path.open("wb") as file:  # given a path, torch would name the archive's folder after the temporary file
        torch.jit.save(torch.jit.script(module.eval()), file, _extra_files=extra_files)


def load(request: Request, path: Path) -> Loaded:
    module = torch.jit.load(path)

    def outputs(inputs: Tensor) -> list[Tensor]:
        top = module.top_pairs(inputs, request.top_k, request.world)
        return [module.rmd(inputs), *top, module.attribute_probabilities(inputs)]

    return outputs
