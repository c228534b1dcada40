"""What differs between the kinds of model: the candidates, the output's columns and the figures."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from torch import Tensor

from symnet_fast.errors import SymNetError
from symnet_fast.features.matrices import feature_row, why_unscored
from symnet_fast.formats.arrays import as_numpy
from symnet_fast.model.symnet import Rows, SymNet
from symnet_fast.options.configs import Candidates, Compute
from symnet_fast.runtime.chunked import ChunkedScorer
from symnet_fast.runtime.tags import TagBatch
from symnet_fast.tagging.columns import Columns, Ranked, spelled_out
from symnet_fast.zsl.model import ZeroShotModel

Model = TypeVar("Model", bound=SymNet | ZeroShotModel)
ScorerOfModel = TypeVar("ScorerOfModel", bound=ChunkedScorer)


class PromisedPart(NamedTuple):
    accepted: str  # the column of its verdict
    names: slice  # among the model's attributes, which its objects follow
    heading: str  # of its labels, in the table that the model was trained on


class Task(ABC, Generic[Model, ScorerOfModel]):
    """Turns features into a TagBatch, and says which columns show it.

    It holds no path, and a pickle leaves out the scorer, so it can go to a machine with another device.
    """

    ranks: ClassVar[str]  # what the candidates are, for messages
    listed_as: ClassVar[str]  # the key of their list in the output of `predict`
    count: int  # of the candidates
    usual_top_k = 5
    wide_needs_every_tag: ClassVar[bool] = False  # or a wide record is made of the best one
    possible_objects: Mapping[str, int] = {}  # those that a row may name as known, by their names in lower case
    chosen_pairs: Tensor | None = None  # in place of the world's
    shortlist: int | None = None

    def __init__(self, model: Model, compute: Compute, candidates: Candidates) -> None:
        self.model: Model = model
        self.compute = compute
        self.world = candidates.world or "open"
        self.unseen_share = candidates.unseen_share
        self.target_precision = candidates.target_precision
        self.vets_narrowed_tags = candidates.vets_narrowed_tags
        self._choose(candidates)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if not isinstance(getattr(type(self), k, None), cached_property)}

    def keywords(self) -> dict[str, Any]:
        """Returns the options with which a `Tagger` of its model does the same."""
        options = {name: getattr(self, name) for name in ("world", "unseen_share", "target_precision", "shortlist")}
        return options | vars(self.compute) | {"device": str(self.compute.device)}

    @cached_property
    @abstractmethod
    def scorer(self) -> ScorerOfModel: ...

    def checked_top_k(self, top_k: int | None) -> int:
        if top_k is not None and not 1 <= top_k <= self.count:
            raise SymNetError(f"`top_k` must be from 1 to {self.count}, the number of {self.ranks}, got {top_k}")
        return min(self.usual_top_k, self.count) if top_k is None else top_k

    def require_known_objects(self) -> None:
        """Refuses a job whose rows name their objects, if the model can make no use of them."""

    def mention_limits(self, wide: bool) -> None:
        """Tells the user of what a job's output cannot show."""

    @abstractmethod
    def rank(self, features: Rows, top_k: int, objects: Tensor | None = None) -> TagBatch:
        """Fills the ranked columns, and spends no time on the others. `objects` has each row's known one, or -1."""

    def tag(self, features: Rows, top_k: int, objects: Tensor | None = None) -> TagBatch:
        """Like `rank`, but with all that the model can tell."""
        return self.rank(features, top_k, objects)

    @abstractmethod
    def ranked_columns(self) -> Columns:
        """Returns the columns that name a tag, and its score."""

    def tag_columns(self) -> Columns:
        """Returns all the columns that a tag may have."""
        return self.ranked_columns()

    def wide_columns(self) -> Columns:
        """Returns the columns of an output that has one record for each input."""
        return self.tag_columns()

    def promised_parts(self) -> dict[str, PromisedPart]:
        """Returns the parts of a tag that are accepted one by one, by their columns in a wide output."""
        return {}

    def by_name(self, features: Rows, top_k: int | None) -> Ranked:
        """Returns the tags, spelled out. Here a row that fails is an error."""
        tags = self.tag(features, self.checked_top_k(top_k))
        failed = tags.scores[:, 0].isnan().tolist()
        if any(failed):
            row = failed.index(True)
            raise SymNetError(str(why_unscored(as_numpy(features[row]), feature_row("the input", row))))
        return spelled_out(self.tag_columns(), tags)

    def predictions(self, features: Rows, top_k: int) -> dict[str, Ranked]:
        """Returns the lists that `predict` shows, each of at most `top_k` entries."""
        return {self.listed_as: self.by_name(features, min(top_k, self.count))}

    @abstractmethod
    def _choose(self, candidates: Candidates) -> None:
        """Sets the members that are declared above."""


def refuse_options(candidates: Candidates, *allowed: str) -> None:
    """For a model that ranks no pairs. Both of its worlds are the same, so either may be named."""
    for option, value in vars(candidates).items():
        if option not in ("world", "encoding", "vets_narrowed_tags", *allowed) and value is not None:
            lacks = "has no thresholds to accept tags by" if option == "target_precision" else "does not score pairs"
            raise SymNetError(f"this model {lacks}, so `{option}` does not apply")
