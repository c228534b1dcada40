"""Scores features with a folded, packed SymNet on the fastest backend that suits the device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.errors import SymNetError, require_choice
from symnet_fast.model.folding import Folded, fold
from symnet_fast.model.scores import PairTable, attribute_log_probabilities
from symnet_fast.model.symnet import Rows, SymNet
from symnet_fast.ops.backends import Backend, Work, resolve
from symnet_fast.ops.checks import check_indices, require
from symnet_fast.ops.qualification.trial import Shape
from symnet_fast.options.choices import WORLDS
from symnet_fast.runtime.chunked import ChunkedScorer
from symnet_fast.runtime.kernels import Kernels, kernels_on, listed_candidates
from symnet_fast.runtime.movers import parts_of_pickled_scorer
from symnet_fast.runtime.network import TopPairs, chunk_rows, eager_network
from symnet_fast.runtime.shortlist import require_attribute_head, require_room, top_pairs_by_shortlist

Indices = Tensor | NDArray[np.integer]


class Scorer(ChunkedScorer):
    """A snapshot of a model for inference: later changes to the model do not reach it. Threads may share one.

    Inputs are tensors or NumPy arrays of any floating type, on the CPU or on the scorer's device.
    Results are tensors on the scorer's device. Working memory does not grow with the number of rows.

    Args:
        model: From `symnet_fast.load` or `symnet_fast.train`.
        device: cpu, cuda, cuda:1 ...
        precision: auto, fp32, fp16, bf16, fp64, or on the CPU int8: that of the transforms' products.
        backend: auto, cpu, cuda, triton or torch. The attribute of that name says which one runs.
    """

    def __init__(
        self, model: SymNet, device: str | torch.device = "cpu", precision: str = "auto", backend: str = "auto"
    ) -> None:
        if not isinstance(model, SymNet):
            raise SymNetError(f"Scorer takes a SymNet, got {type(model).__name__}; open a file with symnet_fast.load")
        folded = self._fold(model)
        chosen = resolve(device, precision, backend, work_of(folded))
        self._assemble(folded, chosen, kernels_on(chosen, folded))

    def rmd(self, features: Rows) -> Tensor:
        """The relative moving distance d- minus d+, [B, A], of `features [B, F]`."""
        return self._one_result(features, self._network.rmd)

    def log_probabilities(self, features: Rows) -> tuple[Tensor, Tensor]:
        """Those of the attributes [B, A] and of the objects [B, O], from `features [B, F]`."""
        attributes, objects = self._score(features, lambda chunk: self._network.scores(chunk)[2:])
        return attributes, objects

    def attribute_probabilities(self, features: Rows) -> Tensor:
        """[B, A], from `features [B, F]`. A multi-attribute model's are independent of one another."""
        return attribute_log_probabilities(self.attribute_logits(features), self._network.scoring).exp_()

    def attribute_logits(self, features: Rows) -> Tensor:
        """What the softmax or sigmoid takes, [B, A]: the scaled RMD, plus the attribute head's share."""
        return self._one_result(features, self._network.attribute_logits)

    def object_log_probabilities(self, features: Rows) -> Tensor:
        """[B, O], without the cost of any distance."""
        return self._one_result(features, self._network.object_log_probabilities)

    def top_pairs(
        self,
        features: Rows,
        k: int = 5,
        world: str = "closed",
        *,
        candidates: Tensor | None = None,
        objects: Indices | None = None,
        shortlist: int | None = None,
    ) -> TopPairs:
        """The likeliest pairs, with probabilities over the candidates.

        Args:
            features: [B, F].
            k: How many pairs to give for each row.
            world: closed for the data set's pairs, or open for every attribute with every object.
            candidates: A mask from `SymNet.pair_mask`, in place of the world's pairs. The world still chooses the bias.
            objects: An index for each row whose object is known, which limits its candidates, and -1 for the others.
            shortlist: Compute distances only for the attributes of this many pairs, which the heads pick. It is faster
                with hundreds of attributes, and approximate.
        """
        known = None if objects is None else self._indices(objects)
        if known is not None:
            if known.dtype != torch.int64 or known.shape != (len(features),):
                raise SymNetError(f"objects must be {len(features)} integers, got {known.dtype} {list(known.shape)}")
            if self._cannot_wait():
                known = known.masked_fill(known < -1, len(self.objects))  # no object at all, so the row is NaN
            elif ((known < -1) | (known >= len(self.objects))).any():
                raise SymNetError(f"objects must hold indices from 0 to {len(self.objects) - 1}, or -1")
        return self.ranking(world, candidates, shortlist)(features, k, known)

    def ranking(
        self, world: str, candidates: Tensor | None, shortlist: int | None = None
    ) -> Callable[[Rows, int, Tensor | None], TopPairs]:
        """`top_pairs` with its candidates prepared, so that a call never waits for the device."""
        require_choice("world", world, WORLDS)
        bias, listed, count = self._worlds[world] if candidates is None else self._prepared(world, candidates)
        rank = self._network.top_pairs if shortlist is None else self._by_shortlist(shortlist, count)

        def top_pairs(features: Rows, k: int, known_objects: Tensor | None) -> TopPairs:
            if not 1 <= k <= count:
                raise SymNetError(f"k must be from 1 to {count}, the number of candidate pairs, got {k}")
            require_room(shortlist, k)
            beside = () if known_objects is None else (known_objects,)
            return TopPairs(*self._score(features, lambda chunk, *known: rank(chunk, bias, listed, k, *known), *beside))

        return top_pairs

    def embed(self, features: Rows) -> Tensor:
        """The embeddings f, [B, D], of `features [B, F]`."""
        return self._one_result(features, self._network.embed)

    def couple(self, f: Rows, attribute: Indices) -> Tensor:
        """CoN: adds to each of the embeddings `f [B, D]` the attribute whose index is in `attribute [B]`."""
        return self._transform(f, attribute, decouple=False)

    def decouple(self, f: Rows, attribute: Indices) -> Tensor:
        """DecoN: removes from each of the embeddings `f [B, D]` the attribute whose index is in `attribute [B]`."""
        return self._transform(f, attribute, decouple=True)

    def mean_transforms(self, features: Rows) -> tuple[Tensor, Tensor]:
        """CoN's and DecoN's outputs for `features [B, F]`, each [B, D], averaged over all attributes."""

        def compute(chunk: Tensor) -> list[Tensor]:
            f = self._network.embed(chunk)
            sums, index = (torch.zeros_like(f), torch.zeros_like(f)), f.new_zeros(len(f), dtype=torch.int64)
            for attribute in range(len(self.attributes)):
                for decouple, total in enumerate(sums):
                    total += self._network.kernels.transform(f, index.fill_(attribute), bool(decouple))
            return [total / len(self.attributes) for total in sums]

        coupled, decoupled = self._score(features, compute)
        return coupled, decoupled

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_network" in state:
            vars(self).update(state)
        else:
            self._assemble(*parts_of_pickled_scorer(state))

    def _fold(self, model: SymNet) -> Folded:
        return fold(model)

    def _assemble(self, folded: Folded, backend: Backend, kernels: Kernels) -> None:
        self.attributes, self.objects, self._architecture = folded.attributes, folded.objects, folded.architecture
        device, dtype = backend.device, backend.dtype
        self._pairs = PairTable(*(t.to(device, dtype if t.is_floating_point() else None) for t in folded.pairs))
        self._worlds: dict[str, tuple[Tensor, Tensor, int]] = {
            world: self._prepared(world, self._pairs.candidates(world)) for world in WORLDS
        }
        self._network = eager_network(folded, kernels)
        rows = chunk_rows(folded, with_backend=not folded.architecture.unfused_variant)
        self._run_on(backend, self._network, len(folded.feature_mean), rows)

    def _prepared(self, world: str, candidates: Tensor) -> tuple[Tensor, Tensor, int]:
        """The pairs' bias, the list of candidates and their number."""
        seen = self._pairs.seen
        candidates = torch.as_tensor(candidates, device=seen.device)
        if candidates.shape != seen.shape or candidates.dtype != torch.bool:
            raise SymNetError(
                f"candidates must be a boolean mask of shape {list(seen.shape)}, "
                f"got {candidates.dtype} of shape {list(candidates.shape)}"
            )
        bias, count = self._pairs.bias(world, candidates), int(candidates.sum())
        return bias, listed_candidates(bias, count), count

    def _by_shortlist(self, size: int, candidates: int) -> Callable[..., tuple[Tensor, Tensor, Tensor]]:
        require_attribute_head(self._architecture)
        if self.backend != "cpu":
            raise SymNetError(f"`shortlist` runs only on the 'cpu' backend, not on {self.backend!r}")
        return partial(top_pairs_by_shortlist, self._network, min(size, candidates))

    def _check(self, rows: Rows, width: int, name: str) -> None:
        super()._check(rows, width, name)
        if isinstance(rows, Tensor) and not rows.is_cpu and rows.device != self.device:
            raise SymNetError(f"{name} must be on the CPU or on the scorer's device, {self.device}; got {rows.device}")

    def _indices(self, values: Indices) -> Tensor:
        index = (values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))).to(self.device)
        return index.long() if index.dtype in (torch.int8, torch.uint8, torch.int16, torch.int32) else index

    def _cannot_wait(self) -> bool:
        """Whether the call is being compiled or captured, so that no value can be read from the device."""
        return torch.compiler.is_compiling() or (
            self._device_type == "cuda" and torch.cuda.is_current_stream_capturing()
        )

    def _transform(self, f: Rows, attribute: Indices, decouple: bool) -> Tensor:
        self._check(f, self._architecture.embedding_dim, "f")
        index, move = self._indices(attribute), self._network.kernels.transform
        if self._architecture.unfused_variant:  # a backend does its own checks and chunks
            require("attribute", index, (len(f),), torch.int64, self.device)
            check_indices(index, len(self.attributes))
            return self._by_chunk(f, lambda chunk, own: (move(chunk, own, decouple),), index)[0]
        try:
            with self._without_autocast():
                return move(self._place(f), index, decouple)
        except ValueError as error:  # the C++ kernels' complaint about the indices
            raise SymNetError(str(error)) from None


def work_of(folded: Folded) -> Work:
    sizes = folded.architecture
    shape = Shape(len(folded.attributes), len(folded.objects), sizes.embedding_dim, sizes.hidden_dim)
    return Work(shape, sizes.unfused_variant)
