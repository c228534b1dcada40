"""The options that several commands share. A layer takes a whole group, so no command can lack a part of it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Union

from symnet_fast.errors import SymNetError, quoted
from symnet_fast.files import StrPath, name_of
from symnet_fast.options.choices import BackendName, OnError, Precision, World
from symnet_fast.options.keywords import Options
from symnet_fast.progress import Progress, silent

if TYPE_CHECKING:
    import numpy
    import pandas
    import pyarrow
    import torch

    from symnet_fast.model.symnet import SymNet
    from symnet_fast.zsl.model import ZeroShotModel

Device = Union[str, "torch.device"]
SymNetOrPath = Union[StrPath, "SymNet"]
ZeroShotOrPath = Union[StrPath, "ZeroShotModel"]
ModelOrPath = Union[StrPath, "SymNet", "ZeroShotModel"]
TableOrPath = Union[StrPath, "pyarrow.Table", "pandas.DataFrame"]
FeaturesOrPath = Union[TableOrPath, "numpy.ndarray[Any, Any]"]

MODEL_HELP = "A model from `symnet train`."
OTHER_CLASSES_HELP = "For a zero-shot model: a class x attribute table to use in place of its own."
RESIZE_HELP = "stretch, the default, keeps the whole image; crop takes its middle."
WORLD_HELP = "The candidate pairs. open, the default: every attribute with every object. closed: the data set's."
SETTINGS_HELP = "Settings to change, by name."
UNSEEN_SHARE_HELP = "The share of the inputs, from 0 to 1, that you expect to show unseen pairs. It sets the bias."

# Other columns of a label table, or of what `score` writes.
_NO_GROUP_NAMES = ("id", "image", "split", "object", "score", "unknown", "accepted")


@dataclass(frozen=True, kw_only=True)
class Reporting(Options):
    progress: Annotated[Progress, "Called with the amount done and the total."] = silent


@dataclass(frozen=True, kw_only=True)
class OnDevice(Options):
    device: Annotated[Device, "Where to run: cpu, cuda, cuda:1 ..."] = "cpu"


@dataclass(frozen=True, kw_only=True)
class InPrecision(OnDevice):
    precision: Annotated[
        Precision,
        "The precision of the backbone and of scoring. auto takes 16 bits where they are fast, and fp32 never does. "
        "int8 is the fastest scoring on a CPU, and leaves the backbone as in auto.",
    ] = "auto"


@dataclass(frozen=True, kw_only=True)
class Compute(InPrecision):
    backend: Annotated[BackendName, "The kernels to run. auto takes the fastest that works here."] = "auto"


@dataclass(frozen=True, kw_only=True)
class WithBackbone(InPrecision):
    backbone: Annotated[
        str | None,
        "What makes the features: fast, accurate, or a timm or transformers model's name or folder. "
        "By default the model's, or fast.",
    ] = None


@dataclass(frozen=True, kw_only=True)
class Staged(Options):
    stages: Annotated[bool, "Add the backbone's earlier stages, which keep colour and texture, to its features."] = (
        False
    )


@dataclass(frozen=True, kw_only=True)
class Skipping(Options):
    on_error: Annotated[OnError, "At a bad row or image: stop, or skip it and say so."] = "stop"


@dataclass(frozen=True, kw_only=True)
class ImageReading(Skipping, WithBackbone):
    cache: Annotated[bool, "Keep images' features on disk, for later and for interrupted runs."] = True


@dataclass(frozen=True, kw_only=True)
class ImageColumns(Options):
    id_column: Annotated[str | None, "The table's column of ids."] = None
    images: Annotated[str | None, "Each image's path, made from the table's columns, as in 'photos/{id}.jpg'."] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "images", None if self.images is None else str(self.images))  # it may be a Path
        if self.images is not None and not re.search(r"\{[^{}]+\}", self.images):
            raise SymNetError(f"`images` must name a column in braces, as in 'photos/{{id}}.jpg'; got {self.images!r}")

    def refuse_for(self, source: object) -> None:
        if self.id_column or self.images:
            raise SymNetError(f"{source} is no table, so `id_column` and `images` do not apply")


@dataclass(frozen=True, kw_only=True)
class NamedColumns(ImageColumns):
    attribute_column: Annotated[
        str | Sequence[str], "The table's column of attributes. Several are groups, which get one value each."
    ] = ()
    object_column: Annotated[str | None, "The table's column of objects."] = None
    separator: Annotated[str | None, "What separates several attributes in one cell. By default it is found."] = None

    def __post_init__(self) -> None:
        super().__post_init__()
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


@dataclass(frozen=True)
class Labelled(NamedColumns, Reporting):
    data: Annotated[TableOrPath, "A label table, or a folder in a known layout."]
    _: KW_ONLY
    features: Annotated[
        FeaturesOrPath | None, "Features with a row for each row of the data. Without them, its images are read."
    ] = None
    classes: Annotated[
        StrPath | None, "A class x attribute table, which gives each image the attributes of its object."
    ] = None

    @property
    def data_name(self) -> Path:
        return name_of(self.data)

    @property
    def features_name(self) -> Path:
        return name_of(self.data if self.features is None else self.features)


@dataclass(frozen=True)
class LabelledImages(Labelled, ImageReading):
    """All that it takes to get a data set with its features."""


@dataclass(frozen=True, kw_only=True)
class Seeded(Options):
    seed: Annotated[int, "On the CPU, the same seed gives the same result."] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.seed < 0:
            raise SymNetError(f"`seed` must be at least 0, got {self.seed}")


@dataclass(frozen=True, kw_only=True)
class RecipeChanges(Options):
    epochs: Annotated[int | None, "The most epochs to train."] = None
    settings: Annotated[Mapping[str, Any] | None, SETTINGS_HELP] = None

    @property
    def changes(self) -> dict[str, Any]:
        return {**(self.settings or {}), **({} if self.epochs is None else {"epochs": self.epochs})}


@dataclass(frozen=True, kw_only=True)
class RecipeChoice(RecipeChanges):
    preset: Annotated[str | None, "The paper's settings for a benchmark."] = None
    word_vectors: Annotated[StrPath | None, "A GloVe or word2vec text file. Without one, attributes are one-hot."] = (
        None
    )
    text_encoder: Annotated[str | None, "A hub name or folder, in place of word vectors."] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.word_vectors is not None and self.text_encoder is not None:
            raise SymNetError("give `word_vectors` or `text_encoder`, not both")


@dataclass(frozen=True)
class WithSymNet(Options):
    model: Annotated[SymNetOrPath, MODEL_HELP]


@dataclass(frozen=True, kw_only=True)
class Acceptance(Options):
    unseen_share: Annotated[float | None, UNSEEN_SHARE_HELP] = None
    target_precision: Annotated[
        float | None, "Accept the tags with the highest scores, as many as keep this share of them right."
    ] = None


@dataclass(frozen=True, kw_only=True)
class Deployment(Acceptance):
    """What decides a model's tags."""

    world: Annotated[World | None, WORLD_HELP] = None
    pairs: Annotated[StrPath | None, "A table of candidate pairs, with the columns attribute and object."] = None


@dataclass(frozen=True)
class Tagging(Deployment, Compute, WithBackbone):
    model: Annotated[ModelOrPath, "A model from `symnet train` or `symnet zsl train`."]
    _: KW_ONLY
    classes: Annotated[StrPath | None, OTHER_CLASSES_HELP] = None
    shortlist: Annotated[
        int | None, "Compute distances only for the attributes of this many likely pairs: faster, and approximate."
    ] = None


@dataclass(frozen=True, kw_only=True)
class Records(ImageReading, ImageColumns):
    top_k: Annotated[int | None, "How many tags for each input: by default 5, or all of a multi-attribute model's."] = (
        None
    )
    min_score: Annotated[float, "Leave out records below this probability."] = 0.0
    object_column: Annotated[str | None, "The column of objects that are known already."] = None
    wide: Annotated[bool, "Write one row for each input, with its best tag, how sure it is, and its own columns."] = (
        False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.wide and (self.top_k not in (None, 1) or self.min_score):
            raise SymNetError("`wide` writes one row for every input, so it takes no `top_k` or `min_score`")
        if not 0 <= self.min_score <= 1:
            raise SymNetError(f"`min_score` is a probability, so it must be from 0 to 1, got {self.min_score}")
