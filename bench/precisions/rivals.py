"""The model on PyTorch, ONNX Runtime and OpenVINO, in each precision and each way of using the threads."""

import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray
from onnxruntime import quantization
from torch import Tensor, nn
from torch.nn import functional as F

from bench.contenders import FoldedRmd, Rmd, frozen, to_onnx
from symnet_fast import SymNet
from symnet_fast.backbones.openvino_engine import has_bf16, new_core
from symnet_fast.errors import without_library_noise
from symnet_fast.model.folding import fold

TOP_K = 5

Features = NDArray[np.float32]
Run = Callable[[Features], Sequence[NDArray[Any]]]  # gives RMD, the top scores, and their places among the candidates
Engine = Callable[[bool], Run]  # takes whether each thread runs a call of its own


class TopPairs(nn.Module):
    """Ranks only the closed world's candidates, and skips the normalisations that their softmax makes needless."""

    def __init__(self, model: SymNet, rmd: Rmd) -> None:
        super().__init__()
        folded = fold(model)
        self.rmd, self.mean = rmd, frozen(folded.feature_mean)
        self.is_sigmoid = model.architecture.attribute_scoring == "sigmoid"
        heads = [folded.object_head, *filter(None, [folded.attribute_head])]
        self.heads: Any = nn.ModuleList(nn.ParameterList(map(frozen, head)) for head in heads)
        self.gamma = frozen(folded.gamma[0, 0])  # an untrained model has only one
        self.attribute, self.object = folded.pairs.known.nonzero().T.contiguous()
        self.bias = frozen(folded.pairs.point("closed").bias[self.attribute, self.object])

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        rmd, centred = self.rmd(features), features - self.mean
        objects, *of_head = (F.linear(F.linear(centred, w1, b1).relu(), w2, b2) for w1, b1, w2, b2 in self.heads)
        attributes = sum(of_head, rmd * self.gamma)
        attributes = F.logsigmoid(attributes) if self.is_sigmoid else attributes
        pairs = attributes.index_select(1, self.attribute) + objects.index_select(1, self.object) + self.bias
        return rmd, *pairs.softmax(dim=1).topk(TOP_K)


def on_torch(model: SymNet) -> dict[str, Run]:
    """They differ only in how they reach RMD."""

    def run(top_pairs: TopPairs, features: Features) -> Sequence[NDArray[Any]]:
        return [part.numpy() for part in top_pairs(torch.from_numpy(features))]

    ways: dict[str, Rmd] = {"As written fp32": model.rmd, "Folded PyTorch fp32": FoldedRmd(model)}
    if has_bf16():
        ways["Folded PyTorch bf16"] = FoldedRmd(model, torch.bfloat16)
    return {name: partial(run, TopPairs(model, rmd)) for name, rmd in ways.items()}


def engines(model: SymNet, sample: Features) -> dict[str, list[Engine]]:
    """Each rival's variants. Static quantisation is calibrated on `sample`."""
    plain = to_onnx(TopPairs(model, FoldedRmd(model)).eval(), model.feature_dim)
    # Without VNNI, 8-bit weights can saturate, so each quantiser is also tried with 7.
    dynamic = [_quantised(plain, quantization.quantize_dynamic, seven_bits) for seven_bits in (False, True)]
    static = [_quantised(plain, partial(_quantize_static, sample), seven_bits) for seven_bits in (False, True)]
    return {
        "ONNX Runtime fp32": [partial(_onnx_runtime, plain)],
        "ONNX Runtime dynamic int8": [partial(_onnx_runtime, graph) for graph in dynamic],
        "ONNX Runtime static int8": [partial(_onnx_runtime, graph) for graph in static],
        "OpenVINO fp32": [partial(_openvino, plain, "f32")],
        **({"OpenVINO bf16": [partial(_openvino, plain, "bf16")]} if has_bf16() else {}),
        "OpenVINO static int8": [partial(_openvino, graph, "bf16" if has_bf16() else "f32") for graph in static],
    }


def in_pieces(run: Run, rows: int, pool: ThreadPoolExecutor | None) -> Run:
    def whole(features: Features) -> Sequence[NDArray[Any]]:
        pieces = np.split(features, range(rows, len(features), rows))
        return [np.concatenate(parts) for parts in zip(*(pool.map if pool else map)(run, pieces), strict=True)]

    return lambda features: whole(features) if len(features) > rows else run(features)


def _quantised(graph: bytes, quantise: Callable[..., None], seven_bits: bool) -> bytes:
    model = onnx.load_from_string(graph)
    del model.graph.value_info[:]  # the quantiser transposes weights, and then finds these shapes wrong
    with tempfile.TemporaryDirectory() as folder, without_library_noise():
        quantise(model, out := Path(folder, "quantised.onnx"), per_channel=True, reduce_range=seven_bits)
        return out.read_bytes()


class _OneBatch(quantization.CalibrationDataReader):
    def __init__(self, features: Features) -> None:
        self._batches = iter([{"features": features}])

    def get_next(self) -> dict[str, Features] | None:
        return next(self._batches, None)


def _quantize_static(sample: Features, model: Any, out: Path, **options: bool) -> None:
    """Only the products' inputs are rounded. Rounding their outputs too is less accurate, and no faster."""
    products = ["MatMul", "Gemm"]
    quantization.quantize_static(
        model,
        out,
        _OneBatch(sample),
        op_types_to_quantize=products,
        activation_type=quantization.QuantType.QUInt8,
        extra_options={"OpTypesToExcludeOutputQuantization": products},
        **options,
    )


def _onnx_runtime(graph: bytes, side_by_side: bool) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1 if side_by_side else torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return lambda features: session.run(None, {"features": features})


def _openvino(graph: bytes, precision: str, side_by_side: bool) -> Run:
    """It compiles for each batch size that it meets, because fixed shapes are faster."""
    core, threads, lock = new_core(), torch.get_num_threads(), threading.Lock()
    settings = {
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": threads if side_by_side else 1,
        "ENABLE_CPU_PINNING": False,  # it would pin the thread that the other contenders run on
    }
    compiled: dict[int, Any] = {}
    requests: dict[tuple[int, int], Any] = {}

    def run(features: Features) -> Sequence[NDArray[Any]]:
        if (key := (len(features), threading.get_ident())) not in requests:
            with lock:
                if len(features) not in compiled:
                    network = core.read_model(graph)
                    network.reshape(list(features.shape))
                    compiled[len(features)] = core.compile_model(network, "CPU", settings)
                requests[key] = compiled[len(features)].create_infer_request()
        return requests[key].infer([features], share_inputs=True).to_tuple()

    return run
