"""The ways to get RMD from embeddings, and top pairs from features, that the GPU benchmark compares."""

from collections.abc import Callable
from functools import cached_property

import symnet_fast._C as _C
import torch
from torch import Tensor
from torch.nn import functional as F

from symnet_fast import Scorer, SymNet
from symnet_fast.model.folding import fold
from symnet_fast.model.scores import attribute_log_probabilities, scaled_rmd
from symnet_fast.ops import backends
from symnet_fast.ops.weights import round_up

Run = Callable[[Tensor], Tensor]

OURS, MMA, TRITON = "CUDA fp16", "CUDA fp16, sm_80 kernel", "Triton fp16"
AS_WRITTEN, COMPILED = "as written, fp32", "folded torch.compile fp16"
TOP_K = 5


class Contenders:
    """Each method gives a function of a batch. Those for top pairs return the probabilities, over the open world."""

    def __init__(self, model: SymNet, device: torch.device) -> None:
        self._folded, self._device = fold(model), device
        self._model = model.to(device)
        self._weights = self._folded.transforms.to(device, torch.float32)

    def rmd_as_written(self, f: Tensor) -> Tensor:
        plus, minus = self._model.moving_distances(f)
        return minus - plus

    def top_as_written(self, features: Tensor) -> Tensor:
        return self._model.pair_scores(features, "open").flatten(1).topk(TOP_K).values

    def rmd_fused(self, backend_name: str, precision: str) -> Run:
        backend = backends.resolve(self._device, precision, backend_name).operators
        packed = backend.pack(*self._weights)

        def run(f: Tensor) -> Tensor:
            plus, minus = backend.moving_distances(f, packed)
            return minus - plus

        return run

    def rmd_mma(self) -> Run:
        packed = _C.cuda.pack(*self._weights, precision="fp16")

        def run(f: Tensor) -> Tensor:
            plus, minus = f.new_empty(2, len(f), self._weights.gate.shape[1])
            stream = torch.cuda.current_stream().cuda_stream
            _C.cuda.moving_distances(f, packed, plus, minus, stream=stream, kernel="mma")
            return minus - plus

        return run

    def top_fused(self) -> Run:
        scorer = Scorer(self._model, self._device, "fp16", "cuda")
        return lambda features: scorer.top_pairs(features, TOP_K, "open").scores

    @cached_property
    def _distances_in_torch(self) -> Callable[[Tensor], list[Tensor]]:
        """All in fp16, with D padded to suit the tensor cores."""
        gate, shift, w1, w2, bias = self._weights
        more = (0, round_up(gate.shape[2], 16) - gate.shape[2])
        padded = F.pad(gate, more), shift, F.pad(w1, more), F.pad(w2, (0, 0, *more)), F.pad(bias, more)
        networks = [[tensor[n].half() for tensor in padded] for n in (0, 1)]

        def distances(f: Tensor) -> list[Tensor]:
            rows = F.pad(f.half(), more)[:, None]
            return [
                (F.linear((F.linear(rows * gate, w1) + shift).relu(), w2, bias) - rows).float().norm(dim=2)
                for gate, shift, w1, w2, bias in networks
            ]

        return distances

    def rmd_compiled(self) -> Run:
        distances = self._distances_in_torch

        def run(f: Tensor) -> Tensor:
            plus, minus = distances(f)
            return minus - plus

        return compiled(run)

    def top_compiled(self) -> Run:
        model, folded, distances = self._model, self._folded, self._distances_in_torch
        mean, gamma = (tensor.to(self._device, torch.float32) for tensor in (folded.feature_mean, folded.gamma))
        embedder, hidden, output = (
            [tensor.to(self._device, torch.float16) for tensor in layer]
            for layer in (folded.embedder, folded.object_head[:2], folded.object_head[2:])
        )
        bias = model.pair_bias("open")
        scoring = model.architecture.attribute_scoring

        def run(features: Tensor) -> Tensor:
            centred = (features - mean).half()
            plus, minus = distances(F.linear(centred, *embedder))
            attributes = attribute_log_probabilities(scaled_rmd(plus, minus, gamma[0], gamma[1]), scoring, [])
            objects = F.linear(F.linear(centred, *hidden).relu(), *output).float().log_softmax(1)
            scores = (attributes[:, :, None] + objects[:, None] + bias).flatten(1)
            return (scores.topk(TOP_K).values - scores.logsumexp(1, keepdim=True)).exp()

        return compiled(run)


def compiled(run: Run) -> Run:
    torch.compiler.reset()  # or its limit on recompiling one function would quietly leave later shapes uncompiled
    return torch.compile(run, mode="max-autotune-no-cudagraphs", dynamic=False, fullgraph=True)
