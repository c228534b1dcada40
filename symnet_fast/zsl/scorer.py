"""Scores features against a zero-shot model's classes, a chunk at a time."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from symnet_fast.errors import SymNetError
from symnet_fast.model.folding import fold
from symnet_fast.model.symnet import Rows
from symnet_fast.names import indices_of
from symnet_fast.ops.backends import Work, resolve
from symnet_fast.runtime.chunked import ChunkedScorer
from symnet_fast.runtime.kernels import kernels_on
from symnet_fast.runtime.network import Network, chunk_rows
from symnet_fast.runtime.scorer import work_of
from symnet_fast.zsl.model import ZeroShotModel
from symnet_fast.zsl.network import CHUNK_ROWS, ClassNetwork, SymNetEvidence, TopClasses
from symnet_fast.zsl.rules import Evidence, best_classes


class ClassScorer(ChunkedScorer):
    """Like `Scorer`, for a zero-shot model. It works through its input in chunks.

    Args:
        model: From `symnet_fast.load` or `symnet_fast.zsl.train`.
        device: cpu, cuda, cuda:1 ...
        precision: As for `Scorer`. A model with no SymNet runs in fp32 or fp64.
        backend: As for `Scorer`. A model with no SymNet runs on torch.
        candidates: The names of the classes that take part; by default, all.

    Attributes:
        classes: The candidates' names, in index order.
        backend: The backend that runs.
    """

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
        kept = np.full(len(model.classes), candidates is None)
        kept[indices_of("class", [] if candidates is None else list(candidates), model.classes, "add its row")] = True
        if not kept.any():
            raise SymNetError("candidates must name at least one class")
        self.classes = [name for name, is_kept in zip(model.classes, kept, strict=True) if is_kept]
        evidence: nn.Module
        if model.symnet is None:
            chosen = resolve(device, precision, backend, Work(shape=None))
            evidence, rows = Evidence(model.tensors), CHUNK_ROWS
        else:
            folded = fold(model.symnet)
            work = work_of(folded)
            chosen = resolve(device, precision, backend, work)
            evidence = SymNetEvidence(Network(folded, kernels_on(chosen, folded)), torch.tensor(model.symnet_columns()))
            rows = chunk_rows(folded, with_backend=not work.unfused)
        self._network = ClassNetwork(evidence, model.rule(kept))
        self._run_on(chosen, self._network, model.feature_dim, rows)
        self._pickle_as("zsl.ClassScorer", model, candidates=self.classes)

    def logits(self, features: Rows) -> Tensor:
        """[B, C], from `features [B, F]`. Their softmax is the probability of each of `classes`."""
        return self._one_result(features, self._network.logits)

    def top_classes(self, features: Rows, k: int = 5) -> TopClasses:
        """The `k` likeliest classes for each row of `features [B, F]`."""
        if not 1 <= k <= len(self.classes):
            raise SymNetError(f"k must be from 1 to {len(self.classes)}, the number of candidate classes, got {k}")
        return TopClasses(*self._score(features, lambda chunk: best_classes(self._network.logits(chunk), k)))
