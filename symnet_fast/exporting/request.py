"""What is to be exported, and the description that every format carries."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from symnet_fast.backbones.backbone import Backbone
from symnet_fast.model.config import BackboneRecord
from symnet_fast.tagging.exports import Exports

# Raise it when a program written for the older files would misread a new one. csrc/include repeats it.
FORMAT_VERSION = 1

# A file, loaded back: from inputs to its outputs by name.
Loaded = Callable[[Tensor], Mapping[str, Tensor]]


@dataclass(frozen=True)
class Request:
    contents: Exports
    format: str
    backbone: Backbone | None  # to include in the file
    record: BackboneRecord | None  # of that one, or else of the model's
    device: torch.device

    def sample(self, rows: int) -> Tensor:
        """Seeded images, or features on the scale of the training data."""
        generator = torch.Generator().manual_seed(rows)
        if self.backbone is not None:
            side = self.backbone.record.image_size
            return torch.rand(rows, 3, side, side, generator=generator)
        mean, scale = self.contents.mean_and_scale()
        return (mean.cpu() + torch.randn(rows, len(mean), generator=generator) / scale.cpu()).float()

    @property
    def input_shape(self) -> list[int]:
        """Of one row."""
        return list(self.sample(0).shape[1:])

    @property
    def input_name(self) -> str:
        return "features" if self.backbone is None else "images"

    def description(self, single_call: bool = False) -> str:
        facts = self.contents.facts | {
            "format_version": FORMAT_VERSION,
            "format": self.format,
            "input": self.input_name,
            "input_shape": self.input_shape,
            "backbone": None if self.record is None else self.record.stored(),
        }
        return json.dumps(facts | (self.contents.fixed_choices if single_call else {}))
