"""The ways to get from features to RMD that the benchmark compares."""

import logging
import warnings
from collections.abc import Callable
from typing import Any

import onnxruntime
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bench.report import OURS
from symnet_fast import Scorer, SymNet
from symnet_fast.model.folding import fold

Rmd = Callable[[Tensor], Tensor]


class FoldedRmd(nn.Module):
    """The folded model in built-in operators, working in place wherever it can."""

    def __init__(self, model: SymNet) -> None:
        super().__init__()
        folded = fold(model)
        self.mean, self.weight, self.offset = (frozen(t) for t in (folded.feature_mean, *folded.embedder))
        self.networks: Any = nn.ModuleList(nn.ParameterList(frozen(t[n]) for t in folded.transforms) for n in (0, 1))

    def forward(self, features: Tensor) -> Tensor:
        f = F.linear(features - self.mean, self.weight, self.offset)[:, None]
        plus, minus = (
            F.linear(F.linear(f * gate, w1).add_(shift).relu_(), w2, bias).sub_(f).norm(dim=2)
            for gate, shift, w1, w2, bias in self.networks
        )
        return minus - plus


def frozen(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor.float().contiguous(), requires_grad=False)


def contenders(model: SymNet) -> dict[str, Callable[[], Rmd]]:
    """Factories, so that memory is measured on an instance that has not yet cached any."""
    folded = FoldedRmd(model).eval()
    graph = to_onnx(folded, model.feature_dim)
    return {
        "as written": lambda: model.rmd,
        "folded PyTorch": lambda: folded,
        "folded ONNX Runtime": lambda: _onnx_runtime(graph),
        OURS: lambda: Scorer(model, backend="cpu").rmd,
    }


def to_onnx(module: nn.Module, feature_dim: int) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            module, (torch.randn(2, feature_dim),), dynamic_shapes=({0: "images"},), dynamo=True, verbose=False
        )
    assert program is not None
    return program.model_proto.SerializeToString()


def _onnx_runtime(graph: bytes) -> Rmd:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return lambda features: torch.from_numpy(session.run(None, {"features": features.numpy()})[0])
