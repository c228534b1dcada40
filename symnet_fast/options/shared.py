"""The type and help of each option that several functions take. Help names another option in backticks."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Union

from symnet_fast import progress
from symnet_fast.files import StrPath
from symnet_fast.options import choices

if TYPE_CHECKING:
    import numpy
    import pandas
    import pyarrow
    import torch

DeviceOrName = Union[str, "torch.device"]
TableOrPath = Union[StrPath, "pyarrow.Table", "pandas.DataFrame"]
FeaturesOrPath = Union[TableOrPath, "numpy.ndarray[Any, Any]"]

ANY_MODEL_HELP = "A model from `symnet train` or `symnet zsl train`."

ModelOut = Annotated[StrPath, "The model file to write."]
TableOut = Annotated[StrPath, "The .csv, .jsonl, .parquet or .xlsx file to write."]
Progress = Annotated[progress.Progress, "Called with the amount done and the total."]
Seed = Annotated[int, "On the CPU, the same seed gives the same result."]

# Reading inputs
IdColumn = Annotated[str | None, "The table's column of ids."]
Images = Annotated[str | None, "Each image's path, made from the table's columns, as in 'photos/{id}.jpg'."]
Encoding = Annotated[str | None, "That of text tables which are not Unicode, such as cp1250. By default it is found."]
OnError = Annotated[choices.OnError, "At a bad row or image: stop, or skip it and say so."]

# Labelled data
Data = Annotated[TableOrPath, "A label table, or a folder in a known layout."]
Features = Annotated[
    FeaturesOrPath | None, "Features with a row for each row of the data. Without them, its images are read."
]
Classes = Annotated[StrPath | None, "A class x attribute table, which gives each image the attributes of its object."]
AttributeColumn = Annotated[
    str | Sequence[str], "The table's column of attributes. Several are groups, which get one value each."
]
ObjectColumn = Annotated[str | None, "The table's column of objects."]
Separator = Annotated[str | None, "What separates several attributes in one cell. By default it is found."]
Split = Annotated[choices.Split, "The rows to evaluate on."]

# Computing
Device = Annotated[DeviceOrName, "Where to run: cpu, cuda, cuda:1 ..."]
Precision = Annotated[
    choices.Precision,
    "The precision of the backbone and of scoring. auto takes 16 bits where they are fast, and fp32 never does. "
    "int8 is the fastest scoring on a CPU, and leaves the backbone as in auto.",
]
Backend = Annotated[choices.BackendName, "The kernels to run. auto takes the fastest that works here."]

# The backbone
Backbone = Annotated[
    str | None,
    "What makes the features: fast, accurate, or a timm or transformers model's name or folder. "
    "By default the model's, or fast.",
]
Stages = Annotated[bool, "Add the backbone's earlier stages, which keep colour and texture, to its features."]
Resize = Annotated[choices.Resize | None, "stretch, the default, keeps the whole image; crop takes its middle."]
ImageSize = Annotated[int | None, "The side of the square that the backbone sees. By default, its makers' choice."]
Cache = Annotated[bool, "Keep images' features on disk, for later and for interrupted runs."]

# Training
Preset = Annotated[str | None, "The paper's settings for a benchmark."]
Epochs = Annotated[int | None, "The most epochs to train."]
Resume = Annotated[bool, "Continue an interrupted run."]
Settings = Annotated[Mapping[str, Any] | None, "Settings to change, by name."]
WordVectors = Annotated[StrPath | None, "A GloVe or word2vec text file. Without one, attributes are one-hot."]
TextEncoder = Annotated[str | None, "A hub name or folder, in place of word vectors."]

# Candidates, and which tags are accepted
World = Annotated[
    choices.World | None,
    "The candidate pairs. open, the default: every attribute with every object. closed: the data set's.",
]
Pairs = Annotated[TableOrPath | None, "A table of candidate pairs, with the columns attribute and object."]
OtherClasses = Annotated[StrPath | None, "For a zero-shot model: a class x attribute table to use in place of its own."]
Shortlist = Annotated[
    int | None, "Compute distances only for the attributes of this many likely pairs: faster, and approximate."
]
UnseenShare = Annotated[
    float | None, "The share of the inputs, from 0 to 1, that you expect to show unseen pairs. It sets the bias."
]
TargetPrecision = Annotated[
    float | None, "Accept the tags with the highest scores, as many as keep this share of them right."
]

# Records
TopK = Annotated[int | None, "How many tags for each input: by default 5, or all of a multi-attribute model's."]
MinScore = Annotated[float, "Leave out records below this probability."]
Wide = Annotated[bool, "Write one row for each input, with its best tag, how sure it is, and its own columns."]
KnownObjectColumn = Annotated[str | None, "The column of objects that are known already."]
