"""What is to be exported, and the description that every format carries."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from symnet_fast.backbones.backbone import Backbone
from symnet_fast.exporting.contents import Exports
from symnet_fast.features.images import resizing_facts
from symnet_fast.model.config import BackboneRecord
from symnet_fast.options.choices import ExportInput

# Raise it when a program written for the older files would misread a new one. csrc/include repeats it.
FORMAT_VERSION = 1

# A file, loaded back: from inputs to its outputs by name.
Loaded = Callable[[Tensor], Mapping[str, Tensor]]


@dataclass(frozen=True)
class Request:
    contents: Exports
    format: str
    input: ExportInput
    backbone: Backbone | None  # to include in the file, unless it takes features
    record: BackboneRecord | None  # of that one, or else of the model's
    device: torch.device

    @property
    def row_shape(self) -> list[int]:
        """Of the floating point rows that the network or its backbone takes."""
        if self.backbone is None:
            return [len(self.contents.mean_and_scale()[0])]
        return [3, *[self.backbone.record.image_size] * 2]

    def description(self, single_call: bool = False) -> str:
        record = self.record
        facts = self.contents.facts | {
            "format_version": FORMAT_VERSION,
            "format": self.format,
            "input": self.input,
            "input_shape": [None, None, 3] if self.input == "pixels" else self.row_shape,
            "backbone": None if record is None else record.stored(),
            "resizing": None
            if record is None
            else resizing_facts(record.image_size, record.resize, record.jpeg_margin),
        }
        return json.dumps(facts | (self.contents.fixed_choices if single_call else {}))
