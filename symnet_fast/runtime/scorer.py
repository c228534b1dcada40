"""Scores features with a folded, packed SymNet on the fastest backend that suits the device."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.errors import SymNetError, require_choice
from symnet_fast.model.acceptance import RETRAIN
from symnet_fast.model.folding import Folded, fold
from symnet_fast.model.symnet import Rows, SymNet
from symnet_fast.ops.backends import Backend, Work, resolve
from symnet_fast.ops.checks import check_indices, require
from symnet_fast.ops.qualification.trial import Shape
from symnet_fast.options.choices import WORLDS
from symnet_fast.runtime.chunked import ChunkedScorer
from symnet_fast.runtime.kernels import Kernels, kernels_on
from symnet_fast.runtime.network import Network, chunk_rows, eager_network
from symnet_fast.runtime.pairs import PairRule, TopPairs, rule_for
from symnet_fast.runtime.shortlist import logits_by_shortlist, require_attribute_head, require_room
from symnet_fast.runtime.tags import TagBatch

Indices = Tensor | NDArray[np.integer]


class Scorer(ChunkedScorer):
    """Scores features on the fused kernels. It is a snapshot: later changes to the model do not reach it.

    Inputs are tensors or NumPy arrays of any floating type, mapped files included, on the CPU or the scorer's device.
    Results are tensors on the scorer's device. A row with a NaN gives NaN scores, and affects no other row.
    Working memory does not grow with the number of rows. Threads may share a scorer, and it can be pickled.

    Args:
        model: From `symnet_fast.load` or `symnet_fast.train`.
        device: cpu, cuda, cuda:1 ...
        precision: auto, fp32, fp16, bf16, fp64, or on the CPU int8: that of the transforms' products.
        backend: auto, cpu, cuda, triton or torch. auto takes the fastest that works here.

    Attributes:
        backend: The backend that runs.
        device: The device that it runs on.
        precision: The precision that it runs in.
        attributes: The attributes' names, in index order.
        objects: The objects' names, in index order.
        feature_dim: The width F of the features that it takes.
    """

    def __init__(
        self, model: SymNet, device: str | torch.device = "cpu", precision: str = "auto", backend: str = "auto"
    ) -> None:
        if not isinstance(model, SymNet):
            raise SymNetError(f"Scorer takes a SymNet, got {type(model).__name__}; open a file with symnet_fast.load")
        folded = self._fold(model)
        chosen = resolve(device, precision, backend, work_of(folded))
        self._assemble(folded, chosen, kernels_on(chosen, folded))
        self._pickle_as("Scorer", model)

    def rmd(self, features: Rows) -> Tensor:
        """The relative moving distance d- minus d+, [B, A], of `features [B, F]`."""
        return self._one_result(features, self._network.rmd)

    def log_probabilities(self, features: Rows) -> tuple[Tensor, Tensor]:
        """Those of the attributes [B, A] and of the objects [B, O], from `features [B, F]`.

        Each stands on its own, before the pairs' prior, bias and temperature.
        """
        attributes, objects = self._score(features, self._network.log_probabilities)
        return attributes, objects

    def attribute_probabilities(self, features: Rows, world: str = "closed") -> Tensor:
        """Each attribute's probability, [B, A], from `features [B, F]`.

        For a model of pairs, they are the sums of its pair probabilities in the `world`, and so agree with its tags.
        A multi-attribute model's are independent of one another, and those of each group add up to 1.
        """
        if self._multi_attribute:
            return self._network.normalised(self.attribute_logits(features)).exp_()
        return self.pair_sums(features, self.rule(world))[0]

    def novelty(self, features: Rows) -> Tensor:
        """[B]: how unlike the training images each of `features [B, F]` is. An input is unknown if this is positive."""
        network, novelty = self._network, self._network.novelty
        if novelty is None:
            raise SymNetError(f"telling unknown inputs needs prototypes that training stores; {RETRAIN}")
        return self._one_result(features, lambda x: novelty(x, network.object_log_probabilities(x))[:, None])[:, 0]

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
        unseen_share: float | None = None,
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
            unseen_share: The share of the rows that you expect to show unseen pairs. It sets the bias.
        """
        known = None if objects is None else self._indices(objects)
        if known is not None:
            if known.dtype != torch.int64 or known.shape != (len(features),):
                raise SymNetError(f"objects must be {len(features)} integers, got {known.dtype} {list(known.shape)}")
            if self._cannot_wait():
                known = known.masked_fill(known < -1, len(self.objects))  # no object at all, so the row is NaN
            elif ((known < -1) | (known >= len(self.objects))).any():
                raise SymNetError(f"objects must hold indices from 0 to {len(self.objects) - 1}, or -1")
        rule = self.rule(world, candidates, unseen_share)
        if shortlist is not None:
            self.require_shortlist()
        if not 1 <= k <= rule.candidates:
            raise SymNetError(f"k must be from 1 to {rule.candidates}, the number of candidate pairs, got {k}")
        require_room(shortlist, k)
        return self.ranked(features, rule, k, known, shortlist)

    # The next few serve the tasks, which check their options once. Given its rule, a call never waits for the device.

    @property
    def network(self) -> Network:
        return self._network

    def rule(
        self,
        world: str,
        candidates: Tensor | None = None,
        unseen_share: float | None = None,
        target_precision: float | list[float] | None = None,
    ) -> PairRule:
        require_choice("world", world, WORLDS)
        if candidates is None and unseen_share is None and target_precision is None:
            return self._worlds[world]
        seen = self._pairs.seen
        candidates = self._pairs.candidates(world) if candidates is None else torch.as_tensor(candidates).cpu()
        if candidates.shape != seen.shape or candidates.dtype != torch.bool:
            raise SymNetError(
                f"candidates must be a boolean mask of shape {list(seen.shape)}, "
                f"got {candidates.dtype} of shape {list(candidates.shape)}"
            )
        point = self._pairs.point(world, candidates, unseen_share)
        if self._multi_attribute and target_precision is not None:
            point = point._replace(thresholds=self._group_thresholds)
        return rule_for(point, seen, target_precision, self._network.mean)

    def ranked(self, features: Rows, rule: PairRule, k: int, known: Tensor | None, shortlist: int | None) -> TopPairs:
        def compute(chunk: Tensor, known: Tensor | None) -> Sequence[Tensor]:
            return self._network.rank(*self._logits(chunk, [rule], known, shortlist), rule, k, known)

        return TopPairs(*self._score(features, compute, known))

    def tagged(
        self,
        features: Rows,
        rule: PairRule,
        k: int,
        known: Tensor | None,
        shortlist: int | None,
        every_pair: PairRule | None = None,
        with_novelty: bool = True,
    ) -> TagBatch:
        rules = [rule] if every_pair is None else [rule, every_pair]

        def compute(chunk: Tensor, known: Tensor | None) -> Sequence[Tensor]:
            attributes, objects = self._logits(chunk, rules, known, shortlist)
            novelty = self._network.novelty_of(chunk, objects) if with_novelty else None
            return self._network.tags(attributes, objects, novelty, rule, k, known, every_pair)

        return TagBatch(*self._score(features, compute, known))

    def pair_sums(self, features: Rows, rule: PairRule, shortlist: int | None = None) -> Sequence[Tensor]:
        return self._score(features, lambda x: self._network.pair_sums(*self._logits(x, [rule], None, shortlist), rule))

    def require_shortlist(self) -> None:
        require_attribute_head(self._architecture)
        if self.backend != "cpu":
            raise SymNetError(f"`shortlist` runs only on the 'cpu' backend, not on {self.backend!r}")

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

    def _fold(self, model: SymNet) -> Folded:
        return fold(model)

    def _assemble(self, folded: Folded, backend: Backend, kernels: Kernels) -> None:
        self.attributes, self.objects, self._architecture = folded.attributes, folded.objects, folded.architecture
        self._pairs, self._multi_attribute = folded.pairs, folded.multi_attribute
        self._group_thresholds = folded.group_thresholds
        like = torch.empty(0, dtype=backend.dtype, device=backend.device)
        self._worlds: dict[str, PairRule] = {
            world: rule_for(self._pairs.point(world), self._pairs.seen, None, like) for world in WORLDS
        }
        self._network = eager_network(folded, kernels)
        rows = chunk_rows(folded, with_backend=not folded.architecture.unfused_variant)
        self._run_on(backend, self._network, len(folded.feature_mean), rows)

    def _logits(
        self, chunk: Tensor, rules: Sequence[PairRule], known: Tensor | None, shortlist: int | None
    ) -> tuple[Tensor, Tensor]:
        if shortlist is None:
            return self._network.whole_logits(chunk)[2:]
        return logits_by_shortlist(self._network, shortlist, chunk, rules, known)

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
