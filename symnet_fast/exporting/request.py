"""What is to be exported, and the description that every format carries."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from symnet_fast.backbones.backbone import Backbone
from symnet_fast.errors import SymNetError
from symnet_fast.exporting.contents import Exports
from symnet_fast.features.images import resizing_facts
from symnet_fast.options.choices import ExportInput
from symnet_fast.options.shared import DeviceOrName

# Raise it when a program written for the older files would misread a new one. csrc/include repeats it.
FORMAT_VERSION = 1

# A file, loaded back: from inputs to its outputs by name.
Loaded = Callable[[Tensor], Mapping[str, Tensor]]


@dataclass(frozen=True)
class Target:
    """The file to write, as the options of `export` describe it."""

    out: Path
    format: str | None
    input: ExportInput | None
    with_backbone: bool
    backbone: str | None
    top_k: int | None
    wide: bool
    device: DeviceOrName | None

    def checked_input(self) -> ExportInput:
        has_backbone = self.with_backbone or self.backbone
        if self.input == "features" and has_backbone:
            raise SymNetError(
                "a file with a backbone cannot take features; use `input='pixels'`, or leave the backbone out"
            )
        return self.input or ("images" if has_backbone else "features")


@dataclass(frozen=True)
class Request:
    contents: Exports
    format: str
    input: ExportInput
    backbone: Backbone | None  # to include in the file, unless it takes features
    device: torch.device

    @property
    def row_shape(self) -> list[int]:
        """Of the floating point rows that the network or its backbone takes."""
        if self.backbone is None:
            return [self.contents.model.feature_dim]
        return [3, *[self.backbone.record.image_size] * 2]

    def description(self, single_call: bool = False) -> str:
        record = self.contents.model.backbone if self.backbone is None else self.backbone.record
        resizing = None if record is None else resizing_facts(record.image_size, record.resize, record.jpeg_margin)
        facts = self.contents.facts | {
            "format_version": FORMAT_VERSION,
            "format": self.format,
            "input": self.input,
            "input_shape": [None, None, 3] if self.input == "pixels" else self.row_shape,
            "backbone": None if record is None else record.stored(),
            "resizing": resizing,
        }
        return json.dumps(facts | (self.contents.fixed_choices if single_call else {}))
