"""Scores features against a zero-shot model's classes, a chunk at a time."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from symnet_fast.errors import SymNetError
from symnet_fast.model.symnet import Rows, require_features
from symnet_fast.names import indices_of
from symnet_fast.ops.backends import find_device
from symnet_fast.runtime.rankers import checked_top_k
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.zsl.model import ZeroShotModel
from symnet_fast.zsl.rules import Evidence, best_classes

CPU_CHUNK_ROWS, GPU_CHUNK_ROWS = 2048, 16384


class TopClasses(NamedTuple):
    """Each [B, k], best first. The indices refer to the scorer's `classes`; a row with a NaN has -1."""

    scores: Tensor
    classes: Tensor


class ClassScorer:
    """Like `Scorer`, for a zero-shot model. `candidates` names some of its classes; by default all take part."""

    def __init__(
        self,
        model: ZeroShotModel,
        device: str | torch.device = "cpu",
        precision: str = "auto",
        backend: str = "auto",
        *,
        candidates: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(model, ZeroShotModel):
            raise SymNetError(f"ClassScorer takes a ZeroShotModel, got {type(model).__name__}")
        self.device, self.feature_dim = find_device(device), model.feature_dim
        self._symnet = None if model.symnet is None else Scorer(model.symnet, device, precision, backend)
        if self._symnet is not None:
            self.backend, self.precision = self._symnet.backend, self._symnet.precision
            self._columns = torch.tensor(model.symnet_columns(), device=self.device)
        elif backend in ("auto", "torch") and precision in ("auto", "fp32", "fp64"):
            self.backend, self.precision = "torch", "fp32" if precision == "auto" else precision
        else:
            raise SymNetError("a zero-shot model with no SymNet runs only on the 'torch' backend, in fp32 or fp64")
        self._dtype = torch.float64 if self.precision == "fp64" else torch.float32
        if self._symnet is None:
            self._evidence = Evidence(model.tensors).to(self.device, self._dtype)
        chosen = np.full(len(model.classes), candidates is None)
        chosen[indices_of("class", [] if candidates is None else list(candidates), model.classes, "add its row")] = True
        if not chosen.any():
            raise SymNetError("candidates must name at least one class")
        self.classes = [name for name, kept in zip(model.classes, chosen, strict=True) if kept]
        self._rule = model.rule(chosen).to(self.device, self._dtype)

    def logits(self, features: Rows) -> Tensor:
        """[B, C]. Their softmax is the probability of each of `classes`."""
        return torch.cat([self._logits(chunk) for chunk in self._chunks(features)])

    def top_classes(self, features: Rows, k: int = 5) -> TopClasses:
        if not 1 <= k <= len(self.classes):
            raise SymNetError(f"k must be from 1 to {len(self.classes)}, the number of candidate classes, got {k}")
        parts = [best_classes(self._logits(chunk), k) for chunk in self._chunks(features)]
        return TopClasses(*map(torch.cat, zip(*parts, strict=True)))

    def _chunks(self, features: Rows) -> list[Rows]:
        if not isinstance(features, Tensor | np.ndarray):
            raise SymNetError(f"features must be a tensor or a NumPy array, got {type(features).__name__}")
        require_features(features, self.feature_dim)
        step = CPU_CHUNK_ROWS if self.device.type == "cpu" else GPU_CHUNK_ROWS
        return [features[start : start + step] for start in range(0, max(len(features), 1), step)]

    def _logits(self, chunk: Rows) -> Tensor:
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            if self._symnet is not None:
                return self._rule(self._symnet.attribute_logits(chunk).index_select(1, self._columns))
            x = chunk if isinstance(chunk, Tensor) else torch.from_numpy(np.array(chunk, np.float64, order="C"))
            return self._rule(self._evidence(x.to(self.device, self._dtype)))


class ClassRanker:
    """What `score` writes for a zero-shot model."""

    def __init__(self, scorer: ClassScorer, top_k: int | None) -> None:
        self.backend, self.precision, self.device = scorer.backend, scorer.precision, scorer.device
        self.names: Mapping[str, Sequence[str]] = {"class": scorer.classes}
        self.possible_objects: Mapping[str, int] = {}
        count = len(scorer.classes)
        self._scorer, self._top_k = scorer, min(5, count) if top_k is None else checked_top_k(top_k, count, "classes")

    def rank(self, features: Tensor, objects: Tensor | None) -> Sequence[Tensor]:
        return self._scorer.top_classes(features, self._top_k)
