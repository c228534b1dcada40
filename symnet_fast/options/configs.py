"""The bundles of options that a public function builds. Each goes to the one layer that needs it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from symnet_fast.errors import SymNetError, quoted
from symnet_fast.files import StrPath, name_of
from symnet_fast.options.shared import DeviceOrName, FeaturesOrPath, TableOrPath

# Other columns of a label table, or of what `score` writes.
_NO_GROUP_NAMES = ("id", "image", "split", "object", "score", "unknown", "accepted")


@dataclass(frozen=True)
class Reading:
    """How to read an input, and what to do at a bad row."""

    id_column: str | None = None
    images: str | None = None
    encoding: str | None = None
    on_error: str = "stop"

    def __post_init__(self) -> None:
        if self.images is not None:
            object.__setattr__(self, "images", str(self.images))  # it may be a Path
            if not re.search(r"\{[^{}]+\}", self.images):
                raise SymNetError(
                    f"`images` must name a column in braces, as in 'photos/{{id}}.jpg'; got {self.images!r}"
                )


@dataclass(frozen=True)
class LabelColumns:
    """Where a table has its labels, as far as the user has said."""

    attribute_column: str | Sequence[str] = ()
    object_column: str | None = None
    separator: str | None = None

    def __post_init__(self) -> None:
        names = [name.casefold() for name in self.attribute_columns]
        if len({*names, (self.object_column or "object").casefold()}) <= len(names):
            raise SymNetError("`attribute_column` and `object_column` must name each column once")
        if self.separator == "":
            raise SymNetError("`separator` is empty; for a space, give ' '")
        if len(names) > 1 and (taken := sorted(set(names) & set(_NO_GROUP_NAMES))):
            raise SymNetError(f"a group cannot be named {quoted(taken)}, which means something else; rename the column")

    @property
    def attribute_columns(self) -> list[str]:
        return [self.attribute_column] if isinstance(self.attribute_column, str) else list(self.attribute_column)

    @property
    def are_named(self) -> bool:
        return bool(self.attribute_column or self.object_column or self.separator)


@dataclass(frozen=True)
class Vocabulary:
    """With one label a photo, the labels are the attributes, and the only object has no name."""

    attributes: list[str]
    objects: list[str]


@dataclass(frozen=True)
class LabelledData:
    """All that it takes to read a data set."""

    source: TableOrPath
    features: FeaturesOrPath | None = None
    classes: StrPath | None = None
    reading: Reading = Reading()
    columns: LabelColumns = LabelColumns()
    vocabulary: Vocabulary | None = None  # with one, a row needs no label, and an empty cell is the name ""

    @property
    def name(self) -> Path:
        return name_of(self.source)

    @property
    def features_name(self) -> Path:
        return name_of(self.source if self.features is None else self.features)


@dataclass(frozen=True)
class Compute:
    """Where and how a scorer runs."""

    device: DeviceOrName = "cpu"
    precision: str = "auto"
    backend: str = "auto"


@dataclass(frozen=True)
class BackboneRequest:
    """What the user has said about the backbone, before a model has had its say."""

    backbone: str | None = None
    device: DeviceOrName = "cpu"
    precision: str = "auto"
    cache: bool = True
    stages: bool = False
    resize: str | None = None
    image_size: int | None = None


@dataclass(frozen=True)
class RecipeChoice:
    """How a SymNet is to be trained."""

    preset: str | None = None
    epochs: int | None = None
    settings: Mapping[str, Any] | None = None
    word_vectors: StrPath | None = None
    text_encoder: str | None = None

    def __post_init__(self) -> None:
        if self.word_vectors is not None and self.text_encoder is not None:
            raise SymNetError("give `word_vectors` or `text_encoder`, not both")

    @property
    def changes(self) -> dict[str, Any]:
        return {**(self.settings or {}), **({} if self.epochs is None else {"epochs": self.epochs})}


@dataclass(frozen=True)
class Candidates:
    """What is ranked and accepted. Each kind of model takes some of these, and refuses the others."""

    world: str | None = None
    unseen_share: float | None = None
    target_precision: float | None = None
    pairs: TableOrPath | None = None
    classes: StrPath | None = None
    shortlist: int | None = None
    encoding: str | None = None  # of those two tables
    vets_narrowed_tags: bool = True  # whether a tag among fewer than all pairs must also be accepted among all


@dataclass(frozen=True)
class KnownObjects:
    """Where a job finds the objects that it need not recognise: in a table of their own, or in the input's column."""

    table: StrPath | None = None
    column: str | None = None

    def __bool__(self) -> bool:
        return self.table is not None or bool(self.column)


@dataclass(frozen=True)
class Records:
    """What a job writes for each input."""

    top_k: int | None = None
    min_score: float = 0.0
    wide: bool = False
    fill: bool = False

    def __post_init__(self) -> None:
        if self.fill and not self.wide:
            raise SymNetError("`fill` takes one tag for each row, so it needs `wide`")
        if self.wide and (self.top_k not in (None, 1) or self.min_score):
            raise SymNetError("`wide` writes one row for every input, so it takes no `top_k` or `min_score`")
        if not 0 <= self.min_score <= 1:
            raise SymNetError(f"`min_score` is a probability, so it must be from 0 to 1, got {self.min_score}")
