"""What differs between the kinds of model: the candidates, the output's columns and the figures."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

from torch import Tensor

from symnet_fast.errors import SymNetError
from symnet_fast.features.matrices import feature_row, why_unscored
from symnet_fast.formats.arrays import as_numpy
from symnet_fast.formats.layout import Column
from symnet_fast.model.symnet import Rows, SymNet
from symnet_fast.options.configs import Candidates, Compute
from symnet_fast.runtime.chunked import ChunkedScorer
from symnet_fast.zsl.model import ZeroShotModel

Model = TypeVar("Model", bound=SymNet | ZeroShotModel)
ScorerOfModel = TypeVar("ScorerOfModel", bound=ChunkedScorer)

# For each row, its best candidates: each one's names by column, its `score`, and any other details.
Ranked = list[list[dict[str, Any]]]


class Task(ABC, Generic[Model, ScorerOfModel]):
    """It holds no path, and a pickle leaves out the scorer, so it can go to a machine with another device."""

    ranks: ClassVar[str]  # what the candidates are, for messages
    count: int  # of the candidates
    usual_top_k = 5
    names: Mapping[str, Sequence[str]]  # of each output column's indices
    possible_objects: Mapping[str, int]  # those that a row may name as known, by their names in lower case
    chosen_pairs: Tensor | None = None  # in place of the world's
    shortlist: int | None = None
    vets_narrowed_tags = True  # against every pair; only a job that began in journal format 1 goes on without

    def __init__(self, model: Model, compute: Compute, candidates: Candidates) -> None:
        self.model: Model = model
        self.compute, self.world = compute, candidates.world or "open"
        self.unseen_share, self.target_precision = candidates.unseen_share, candidates.target_precision
        self._choose(candidates)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if not isinstance(getattr(type(self), k, None), cached_property)}

    @cached_property
    def scorer(self) -> ScorerOfModel:
        return self._new_scorer()

    def checked_top_k(self, top_k: int | None) -> int:
        if top_k is not None and not 1 <= top_k <= self.count:
            raise SymNetError(f"`top_k` must be from 1 to {self.count}, the number of {self.ranks}, got {top_k}")
        return min(self.usual_top_k, self.count) if top_k is None else top_k

    def require_known_objects(self) -> None:
        """Refuses a job whose rows name their objects, if the model can make no use of them."""

    @abstractmethod
    def rank(self, features: Rows, top_k: int, objects: Tensor | None) -> Sequence[Tensor]:
        """Scores, then each column's indices, all [B, k]. An empty place has -1, and a row that fails has NaN."""

    def details(self, features: Rows, top_k: int, objects: Tensor | None) -> dict[str, Tensor]:
        """What `rank` gives and whatever else the model can tell, under the names of a Tag's fields."""
        return dict(zip(("score", *self.names), self.rank(features, top_k, objects), strict=True))

    def wide_columns(self) -> dict[str, Column]:
        return {**self.names, "score": float}

    def wide(self, features: Rows, objects: Tensor | None) -> dict[str, Tensor]:
        """A value for each row, in those of the wide columns that the model can fill, and always a `score`."""
        return {name: values[:, 0] for name, values in self.details(features, 1, objects).items()}

    def mention_limits(self, wide: bool) -> None:
        """Tells the user of what a job's output cannot show."""

    def by_name(self, features: Rows, top_k: int | None) -> Ranked:
        """The details. Here a row that fails is an error."""
        details = self.details(features, self.checked_top_k(top_k), None)
        keys = list(dict.fromkeys([*self.names, *details]))
        ranked = []
        for row, columns in enumerate(zip(*(details[key].tolist() for key in keys), strict=True)):
            entries = [dict(zip(keys, values, strict=True)) for values in zip(*columns, strict=True)]
            if math.isnan(entries[0]["score"]):
                raise SymNetError(f"{feature_row('the input', row)}: {why_unscored(as_numpy(features[row]))}")
            filled = (entry for entry in entries if entry[keys[0]] >= 0)
            ranked.append([entry | {key: names[entry[key]] for key, names in self.names.items()} for entry in filled])
        return ranked

    @abstractmethod
    def predictions(self, features: Rows, top_k: int) -> dict[str, Ranked]:
        """The lists that `predict` shows, each of at most `top_k` entries."""

    @abstractmethod
    def _choose(self, candidates: Candidates) -> None:
        """Sets the members that are declared above."""

    @abstractmethod
    def _new_scorer(self) -> ScorerOfModel: ...


def refuse_options(candidates: Candidates, *allowed: str) -> None:
    """For a model that ranks no pairs. Both of its worlds are the same, so either may be named."""
    for option, value in vars(candidates).items():
        if option not in ("world", "encoding", *allowed) and value is not None:
            lacks = "has no thresholds to accept tags by" if option == "target_precision" else "does not score pairs"
            raise SymNetError(f"this model {lacks}, so `{option}` does not apply")
