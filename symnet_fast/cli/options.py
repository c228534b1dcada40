"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from symnet_fast.errors import SymNetError
from symnet_fast.model.presets import PRESETS
from symnet_fast.workflows.inputs import DEFAULT_BACKBONE

RESIZE_HELP = "stretch, the default, keeps the whole image; crop takes its middle."

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file from `symnet train`.")]
Data = Annotated[Path, typer.Argument(metavar="DATA", help="A label table, or a folder in a known layout.")]
Features = Annotated[
    Path | None,
    typer.Option(help="A feature file with a row for each row of DATA. Without it, DATA's images are read."),
]
Classes = Annotated[
    Path | None, typer.Option(help="A class x attribute table, which gives each image the attributes of its object.")
]
OtherClasses = Annotated[
    Path | None, typer.Option(help="For a zero-shot model: a class x attribute table to use in place of its own.")
]
WordVectors = Annotated[Path | None, typer.Option(help="A GloVe or word2vec text file; else one-hot.")]
TextEncoder = Annotated[str | None, typer.Option(help="A hub name or folder, in place of word vectors.")]
Backbone = Annotated[
    str | None, typer.Option(help=f"A hub name or folder: for images ({DEFAULT_BACKBONE}), or what made the features.")
]
Seed = Annotated[int, typer.Option(help="On the CPU, the same seed gives the same result.")]
Preset = Annotated[str | None, typer.Option(help=f"The paper's settings for {', '.join(PRESETS)}.")]
Epochs = Annotated[int | None, typer.Option(help="The most epochs to train.")]
Changes = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a setting. May be repeated.")
]
ModelsBackbone = Annotated[
    str | None, typer.Option(help="For images: the model's backbone, if it has moved or the model does not record it.")
]
Cache = Annotated[bool, typer.Option(help="Keep images' features on disk, for later and for interrupted runs.")]
OnError = Annotated[str, typer.Option(help="At a bad image or row of features: stop, or skip it and say so.")]
World = Annotated[str, typer.Option(help="closed: the data set's pairs. open: every attribute with every object.")]
Device = Annotated[str, typer.Option(help="cpu, cuda, cuda:1 ...")]
Precision = Annotated[str, typer.Option(help="auto, fp32, fp16, bf16 or fp64.")]
Backend = Annotated[str, typer.Option(help="auto, or one that `symnet info` lists.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def settings_in(changes: list[str] | None) -> dict[str, str]:
    if malformed := [change for change in changes or [] if "=" not in change]:
        raise SymNetError(f"--set takes NAME=VALUE, got {malformed[0]!r}")
    return dict(change.split("=", 1) for change in changes or [])
