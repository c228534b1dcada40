"""What is to be exported, and the description that every format carries."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

from symnet_fast.backbones.backbone import Backbone
from symnet_fast.model.symnet import SymNet

# Raise it when a program written for the older files would misread a new one. csrc/include repeats it.
FORMAT_VERSION = 1

# A file, loaded back: from inputs to `Request.outputs`.
Loaded = Callable[[Tensor], Sequence[Tensor]]


@dataclass(frozen=True)
class Request:
    model: SymNet
    format: str
    backbone: Backbone | None  # to include in the file
    top_k: int
    world: str
    device: torch.device

    @property
    def input_shape(self) -> list[int]:
        return input_shape(self.model.feature_dim, self.backbone)

    @property
    def outputs(self) -> list[str]:
        return ["rmd", "scores", "attributes", "objects", *["attribute_probabilities"] * self.model.multi_attribute]

    def sample(self, rows: int) -> Tensor:
        return sample_inputs(rows, self.backbone, self.model.standardize.mean, 1 / self.model.standardize.scale)

    def description(self, single_call: bool = False) -> str:
        record = self.model.backbone if self.backbone is None else self.backbone.record
        facts = {
            "kind": "export",
            "format_version": FORMAT_VERSION,
            "format": self.format,
            "attributes": self.model.attributes,
            "objects": self.model.objects,
            "multi_attribute": self.model.multi_attribute,
            "input": "features" if self.backbone is None else "images",
            "input_shape": self.input_shape,
            "backbone": None if record is None else asdict(record),
        }
        return json.dumps(facts | ({"top_k": self.top_k, "world": self.world} if single_call else {}))


def input_shape(feature_dim: int, backbone: Backbone | None) -> list[int]:
    """Of one row of the input."""
    return [feature_dim] if backbone is None else [3, backbone.record.image_size, backbone.record.image_size]


def sample_inputs(rows: int, backbone: Backbone | None, mean: Tensor, spread: Tensor) -> Tensor:
    """Seeded images, or features on the scale of the training data."""
    generator, shape = torch.Generator().manual_seed(rows), input_shape(len(mean), backbone)
    if backbone is not None:
        return torch.rand(rows, *shape, generator=generator)
    return (mean.cpu() + spread.cpu() * torch.randn(rows, *shape, generator=generator)).float()
