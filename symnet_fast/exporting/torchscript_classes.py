"""A zero-shot model as TorchScript, with its classes fixed and with its SymNet's kernels if it has one."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from symnet_fast.backbones.backbone import Backbone
from symnet_fast.exporting import torchscript
from symnet_fast.exporting.check import require_agreement
from symnet_fast.exporting.graph import Graph
from symnet_fast.exporting.request import FORMAT_VERSION, input_shape, sample_inputs
from symnet_fast.runtime.plain import store
from symnet_fast.zsl.model import ZeroShotModel
from symnet_fast.zsl.rules import Evidence, best_classes
from symnet_fast.zsl.scorer import CPU_CHUNK_ROWS, GPU_CHUNK_ROWS, ClassScorer


class TopClasses(NamedTuple):
    scores: Tensor
    classes: Tensor


class _SymNetEvidence(nn.Module):
    columns: Tensor

    def __init__(self, graph: Graph, columns: list[int]) -> None:
        super().__init__()
        self.folded = graph
        store(self, columns=torch.tensor(columns))

    def forward(self, features: Tensor) -> Tensor:
        centred = self.folded.centred(features)
        plus, minus = self.folded.distances(centred)
        return self.folded.attribute_logits(centred, plus, minus).index_select(1, self.columns)


class ClassExport(nn.Module):
    """Its methods and `classes` are public: docs/zero-shot.md lists them."""

    def __init__(self, model: ZeroShotModel, fused: bool, backbone: Backbone | None) -> None:
        super().__init__()
        rows = [CPU_CHUNK_ROWS, GPU_CHUNK_ROWS]
        self.evidence: nn.Module
        if model.symnet is None:
            self.evidence = Evidence(model.tensors)
        else:
            self.evidence = _SymNetEvidence(torchscript.graph_of(model.symnet, None, fused), model.symnet_columns())
            rows = torchscript.chunk_rows(model.symnet, fused)
        self.backbone = nn.Identity() if backbone is None else torchscript.TracedBackbone(backbone, model.feature_dim)
        self.rows = rows if backbone is None else torchscript.with_images(rows)
        self.head, self.classes = model.rule().float(), model.classes
        self.input_shape = input_shape(model.feature_dim, backbone)

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([self._logits(chunk).softmax(dim=1) for chunk in self._chunks(features)])

    @torch.jit.export
    def top_classes(self, features: Tensor, k: int = 5) -> TopClasses:
        if k < 1 or k > len(self.classes):
            raise ValueError(f"k must be from 1 to {len(self.classes)}, the number of classes, got {k}")
        parts = [best_classes(self._logits(chunk), k) for chunk in self._chunks(features)]
        return TopClasses(torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts]))

    def _chunks(self, rows: Tensor) -> list[Tensor]:
        return torchscript.chunks_of(rows, self.input_shape, self.rows[0 if self.head.bias.device.type == "cpu" else 1])

    def _logits(self, chunk: Tensor) -> Tensor:
        return self.head(self.evidence(self.backbone(chunk.detach().to(self.head.bias.device, torch.float32))))


def write_checked(model: ZeroShotModel, format: str, backbone: Backbone | None, path: Path) -> float:
    """Returns the relative error of the file, loaded back, against the scorer."""
    record = model.backbone if backbone is None else backbone.record
    facts = {
        "kind": "zero-shot export",
        "format_version": FORMAT_VERSION,
        "format": format,
        "classes": model.classes,
        "input": "features" if backbone is None else "images",
        "input_shape": input_shape(model.feature_dim, backbone),
        "backbone": None if record is None else asdict(record),
    }
    torchscript.save(
        ClassExport(model, format == "torchscript", backbone), path, {"symnet_fast.json": json.dumps(facts)}
    )
    if model.symnet is None:
        inputs = sample_inputs(5, backbone, model.tensors["mean"], 1 / model.tensors["scale"])
    else:
        inputs = sample_inputs(5, backbone, model.symnet.standardize.mean, 1 / model.symnet.standardize.scale)
    exact = ClassScorer(model, precision="fp64", backend="torch").logits(
        inputs if backbone is None else backbone(inputs)
    )
    error = (torch.jit.load(path)(inputs) - exact.softmax(dim=1)).norm() / exact.softmax(dim=1).norm()
    # Mean shift stops within a tolerance of the mode, not on it.
    return require_agreement(float(error), format, loosely=backbone is not None or model.method == "rank-aggregation")
