"""Scores features with a folded, packed SymNet on the fastest backend that suits the device."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.errors import SymNetError, require_choice
from symnet_fast.model.config import WORLDS
from symnet_fast.model.folding import Folded, fold
from symnet_fast.model.scores import attribute_log_probabilities, given, pair_bias, scaled_rmd
from symnet_fast.model.symnet import Rows, SymNet, require_features
from symnet_fast.ops import backends
from symnet_fast.ops.weights import PRECISIONS, accumulator_dtype
from symnet_fast.runtime.movers import PackedMover, PlainMover, backend_for
from symnet_fast.runtime.plain import classify

CPU_CHUNK_ROWS = 1024
_GPU_WORKING_BYTES = 56 << 20

Indices = Tensor | NDArray[np.integer]


class TopPairs(NamedTuple):
    """Each [B, k], best first. The indices refer to `attributes` and `objects`; a row with a NaN has -1."""

    scores: Tensor
    attributes: Tensor
    objects: Tensor


class Scorer:
    """A snapshot of a model for inference: later changes to the model do not reach it. Threads may share one.

    Inputs are tensors or NumPy arrays of any floating type, on the CPU or on the scorer's device.
    Results are tensors on the scorer's device. Working memory does not grow with the number of rows.
    """

    def __init__(
        self, model: SymNet, device: str | torch.device = "cpu", precision: str = "auto", backend: str = "auto"
    ) -> None:
        if not isinstance(model, SymNet):
            raise SymNetError(f"Scorer takes a SymNet, got {type(model).__name__}; open a file with symnet_fast.load")
        self.device = backends.find_device(device)
        self._device_type = self.device.type  # reading it from the device takes microseconds
        self._architecture = model.architecture
        folded = self._fold(model)
        self._backend = backend_for(folded, self._architecture, backend, self.device, precision)
        self.precision = self._backend.precision
        self.attributes, self.objects, self.feature_dim = list(model.attributes), list(model.objects), model.feature_dim

        self._dtype = accumulator_dtype(PRECISIONS[self.precision])
        self._chunk_rows = CPU_CHUNK_ROWS if self.device.type == "cpu" else gpu_chunk_rows(model)
        self._feature_mean, self._gamma = self._place(folded.feature_mean), self._place(folded.gamma)
        self._embedder, self._object_head = (
            [*map(self._place, part)] for part in (folded.embedder, folded.object_head)
        )
        self._attribute_head = None if folded.attribute_head is None else [*map(self._place, folded.attribute_head)]
        self._mover = (
            PlainMover(folded, self._architecture, self.device, self._dtype)
            if self._architecture.unfused_variant
            else PackedMover(folded, self._backend, self.device, self._dtype)
        )
        self._prior = self._place(model.pair_prior).clone()
        self._seen_pairs = model.seen_pairs.to(self.device, copy=True)
        self._unseen_bias = dict(zip(WORLDS, self._place(model.unseen_bias).clone(), strict=True))
        self._worlds = {world: self._pair_table(world, model.candidates(world)) for world in WORLDS}
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()  # so that any stream may use the scorer

    @property
    def backend(self) -> str:
        """What runs: "cpu", "cuda", "triton" or "torch"."""
        return self._backend.name

    def __repr__(self) -> str:
        return f"Scorer(backend={self.backend!r}, device={str(self.device)!r}, precision={self.precision!r})"

    def rmd(self, features: Rows) -> Tensor:
        """The relative moving distance d- minus d+, [B, A]."""

        def compute(centred: Tensor) -> tuple[Tensor]:
            plus, minus = self._distances(centred)
            return (minus - plus,)

        return self._by_chunk(features, compute)[0]

    def log_probabilities(self, features: Rows) -> tuple[Tensor, Tensor]:
        """Log-probabilities of the attributes [B, A] and of the objects [B, O]."""
        attributes, objects = self._by_chunk(features, self._log_probabilities)
        return attributes, objects

    def attribute_probabilities(self, features: Rows) -> Tensor:
        """[B, A]. A multi-attribute model's are independent of one another."""
        return attribute_log_probabilities(self.attribute_logits(features), self._architecture.attribute_scoring).exp_()

    def attribute_logits(self, features: Rows) -> Tensor:
        """What the softmax or sigmoid takes, [B, A]: the scaled RMD, plus the attribute head's share."""
        return self._by_chunk(features, lambda centred: (self._attribute_logits(centred),))[0]

    def object_log_probabilities(self, features: Rows) -> Tensor:
        """[B, O], without the cost of any distance."""
        return self._by_chunk(features, lambda centred: (self._object_log_probabilities(centred),))[0]

    def top_pairs(
        self,
        features: Rows,
        k: int = 5,
        world: str = "closed",
        *,
        candidates: Tensor | None = None,
        objects: Indices | None = None,
    ) -> TopPairs:
        """The k likeliest pairs, with probabilities over the candidates.

        `candidates`, a mask from `SymNet.pair_mask`, replaces the world's pairs; the world still chooses the bias.
        `objects` has an index for each row whose object is known, which limits its candidates, and -1 for the others.
        """
        known = None if objects is None else self._indices(objects)
        if known is not None:
            if known.dtype != torch.int64 or known.shape != (len(features),):
                raise SymNetError(f"objects must be {len(features)} integers, got {known.dtype} {list(known.shape)}")
            if self._cannot_wait():
                known = known.masked_fill(known < -1, len(self.objects))  # no object at all, so the row is NaN
            elif ((known < -1) | (known >= len(self.objects))).any():
                raise SymNetError(f"objects must hold indices from 0 to {len(self.objects) - 1}, or -1")
        return self.ranking(k, world, candidates)(features, known)

    def ranking(self, k: int, world: str, candidates: Tensor | None) -> Callable[[Rows, Tensor | None], TopPairs]:
        """`top_pairs` with its checks made beforehand, so that a call never waits for the device."""
        require_choice("world", world, WORLDS)
        bias, count = self._worlds[world] if candidates is None else self._pair_table(world, candidates)
        if not 1 <= k <= count:
            raise SymNetError(f"k must be from 1 to {count}, the number of candidate pairs, got {k}")

        def compute(centred: Tensor, known: Tensor | None = None) -> tuple[Tensor, ...]:
            attributes, objects = self._log_probabilities(centred)
            return self._backend.top_pairs(attributes, objects if known is None else given(objects, known), bias, k)

        return lambda features, known: TopPairs(*self._by_chunk(features, compute, *([] if known is None else [known])))

    def embed(self, features: Rows) -> Tensor:
        """The embeddings f, [B, D]."""
        return self._by_chunk(features, lambda centred: (F.linear(centred, *self._embedder),))[0]

    def couple(self, f: Rows, attribute: Indices) -> Tensor:
        """CoN: adds one attribute, given by index, to each embedding."""
        return self._transform(f, attribute, decouple=False)

    def decouple(self, f: Rows, attribute: Indices) -> Tensor:
        """DecoN: removes one attribute, given by index, from each embedding."""
        return self._transform(f, attribute, decouple=True)

    def mean_transforms(self, features: Rows) -> tuple[Tensor, Tensor]:
        """CoN's and DecoN's outputs, each [B, D], averaged over all attributes, one attribute at a time."""

        def compute(centred: Tensor) -> tuple[Tensor, ...]:
            f = F.linear(centred, *self._embedder)
            sums, index = (torch.zeros_like(f), torch.zeros_like(f)), f.new_zeros(len(f), dtype=torch.int64)
            for attribute in range(len(self.attributes)):
                for decouple, total in enumerate(sums):
                    total += self._mover.transform(f, index.fill_(attribute), bool(decouple))
            return tuple(total / len(self.attributes) for total in sums)

        coupled, decoupled = self._by_chunk(features, compute)
        return coupled, decoupled

    def _fold(self, model: SymNet) -> Folded:
        return fold(model)

    def _place(self, values: Rows) -> Tensor:
        if isinstance(values, np.ndarray):  # copied, because torch takes no read-only, reversed or big-endian array
            values = torch.from_numpy(np.array(values, "f8" if self._dtype == torch.float64 else "f4", order="C"))
        if values.requires_grad or values.dtype != self._dtype or values.device != self.device:
            return values.detach().to(self.device, self._dtype)
        return values

    def _indices(self, values: Indices) -> Tensor:
        index = (values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))).to(self.device)
        return index.long() if index.dtype in (torch.int8, torch.uint8, torch.int16, torch.int32) else index

    def _pair_table(self, world: str, candidates: Tensor) -> tuple[Tensor, int]:
        candidates = torch.as_tensor(candidates, device=self.device)
        if candidates.shape != self._seen_pairs.shape or candidates.dtype != torch.bool:
            raise SymNetError(
                f"candidates must be a boolean mask of shape {list(self._seen_pairs.shape)}, "
                f"got {candidates.dtype} of shape {list(candidates.shape)}"
            )
        return pair_bias(candidates, self._seen_pairs, self._unseen_bias[world], self._prior), int(candidates.sum())

    def _check(self, rows: Rows, width: int, name: str) -> None:
        if not isinstance(rows, Tensor | np.ndarray):
            raise SymNetError(f"{name} must be a tensor or a NumPy array, got {type(rows).__name__}")
        require_features(rows, width, name)
        if isinstance(rows, Tensor) and not rows.is_cpu and rows.device != self.device:
            raise SymNetError(f"{name} must be on the CPU or on the scorer's device, {self.device}; got {rows.device}")

    def _cannot_wait(self) -> bool:
        """Whether the call is being compiled or captured, so that no value can be read from the device."""
        return torch.compiler.is_compiling() or (
            self._device_type == "cuda" and torch.cuda.is_current_stream_capturing()
        )

    def _without_autocast(self) -> AbstractContextManager[object]:
        """A caller's autocast would lower the precision unseen. Entering the context is slow, so it is avoided."""
        kind = self._device_type
        return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()

    def _by_chunk(
        self, features: Rows, compute: Callable[..., tuple[Tensor, ...]], *beside: Tensor
    ) -> tuple[Tensor, ...]:
        """Converts a chunk at a time, so that a mapped file is never loaded whole."""
        self._check(features, self.feature_dim, "features")
        images = features.shape[0]
        with self._without_autocast():
            if images <= self._chunk_rows:
                return compute(self._place(features) - self._feature_mean, *beside)
            results: tuple[Tensor, ...] = ()
            for start in range(0, images, self._chunk_rows):
                chunk = slice(start, start + self._chunk_rows)
                parts = compute(self._place(features[chunk]) - self._feature_mean, *(rows[chunk] for rows in beside))
                results = results or tuple(part.new_empty(images, part.shape[1]) for part in parts)
                for result, part in zip(results, parts, strict=True):
                    result[chunk] = part
        return results

    def _distances(self, centred: Tensor) -> tuple[Tensor, Tensor]:
        return self._mover.distances(F.linear(centred, *self._embedder))

    def _attribute_logits(self, centred: Tensor) -> Tensor:
        logits = scaled_rmd(*self._distances(centred), self._gamma)
        return logits if self._attribute_head is None else logits.add_(classify(centred, *self._attribute_head))

    def _object_log_probabilities(self, centred: Tensor) -> Tensor:
        return classify(centred, *self._object_head).log_softmax(dim=1)

    def _log_probabilities(self, centred: Tensor) -> tuple[Tensor, Tensor]:
        attributes = attribute_log_probabilities(self._attribute_logits(centred), self._architecture.attribute_scoring)
        return attributes, self._object_log_probabilities(centred)

    def _transform(self, f: Rows, attribute: Indices, decouple: bool) -> Tensor:
        self._check(f, self._architecture.embedding_dim, "f")
        index = self._indices(attribute)
        with self._without_autocast():
            try:
                return self._mover.transform(self._place(f), index, decouple)
            except ValueError as error:  # the C++ kernels' complaint about the indices
                raise SymNetError(str(error)) from None


def gpu_chunk_rows(model: SymNet) -> int:
    """As many whole tiles of 128 images as keep a chunk's intermediate results within the working memory."""
    sizes = model.architecture
    floats = 2 * model.feature_dim + sizes.embedding_dim + sizes.classifier_dim
    floats += 5 * len(model.attributes) + 2 * len(model.objects)
    return max(1, _GPU_WORKING_BYTES // (4 * floats * 128)) * 128
