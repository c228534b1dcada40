"""The ways to get from features to RMD that the benchmark compares."""

import logging
import warnings
from collections.abc import Callable
from typing import Any

import onnxruntime
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from symnet_fast import Scorer, SymNet
from symnet_fast.model.folding import fold

OURS = "symnet_fast"

Rmd = Callable[[Tensor], Tensor]


class FoldedRmd(nn.Module):
    """The folded model in built-in operators, working in place wherever it can. `dtype` is of the transforms."""

    def __init__(self, model: SymNet, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        folded = fold(model)
        self.mean, self.weight, self.offset = (frozen(t) for t in (folded.feature_mean, *folded.embedder))
        self.networks: Any = nn.ModuleList(
            nn.ParameterList(frozen(t[n], dtype) for t in folded.transforms) for n in (0, 1)
        )
        self.dtype = dtype

    def forward(self, features: Tensor) -> Tensor:
        f = F.linear(features - self.mean, self.weight, self.offset)[:, None]
        rounded = f.to(self.dtype)
        plus, minus = (
            F.linear(F.linear(rounded * gate, w1).add_(shift).relu_(), w2, bias).float().sub_(f).norm(dim=2)
            for gate, shift, w1, w2, bias in self.networks
        )
        return minus - plus


def frozen(tensor: Tensor, dtype: torch.dtype = torch.float32) -> nn.Parameter:
    return nn.Parameter(tensor.to(dtype).contiguous(), requires_grad=False)


def contenders(model: SymNet) -> dict[str, Callable[[], Rmd]]:
    """Factories, so that memory is measured on an instance that has not yet cached any."""
    folded = FoldedRmd(model).eval()
    graph = to_onnx(folded, model.feature_dim)
    return {
        "As written": lambda: model.rmd,
        "Folded PyTorch": lambda: folded,
        "ONNX Runtime": lambda: _onnx_runtime(graph),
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
