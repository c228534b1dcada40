"""Decides which backbone a job uses, from what the user asks for and what a model or a feature file records."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, Self

from torch import Tensor

from symnet_fast.backbones.pretrained import NAMED_CHOICES, choice_of
from symnet_fast.errors import SymNetError
from symnet_fast.features.sidecar import sidecar_path
from symnet_fast.files import StrPath
from symnet_fast.model.config import BackboneRecord
from symnet_fast.options.configs import BackboneRequest


class TakesFeatures(Protocol):
    @property
    def feature_dim(self) -> int: ...

    @property
    def backbone(self) -> BackboneRecord | None: ...

    @property
    def backbone_weights(self) -> dict[str, Tensor]: ...


@dataclass(frozen=True)
class BackboneSpec:
    """All that it takes to load and run a backbone. Making one reads no file, so it can go to another machine."""

    name: str | None  # as `choice_of` takes it; None if a model needs a backbone that nothing names
    feature_dim: int | None = None  # that a model takes; None if there is no model
    record: BackboneRecord | None = None  # whose preprocessing it takes, and whose features it must give
    is_pinned: bool = False  # it cannot have changed since the record was made, so a converted copy serves unchecked
    request: BackboneRequest = field(default_factory=BackboneRequest)  # has the device, the precision and the cache
    weights: dict[str, Tensor] = field(default_factory=dict, repr=False)  # empty if the name stands for pretrained ones
    needs_text_tower: bool = False

    # These make a new record, if there is none.
    resize: str = "stretch"
    stages: bool = False
    pooling: str = "image"
    jpeg_margin: int = 1

    @property
    def is_chosen(self) -> bool:
        """Says whether the user or a model has asked for anything. If not, any stored features will do."""
        request = self.request
        return bool(self.record or request.backbone or request.resize or request.stages or request.image_size)

    def for_boxes(self) -> Self:
        """Returns the spec for images with boxes, which choose RoI pooling where there is no model to follow."""
        if self.feature_dim is not None:
            return self
        if self.resize == "crop":
            raise SymNetError("`resize='crop'` would cut boxes off; leave it out, or remove the table's box columns")
        return replace(self, pooling="box")


def resolve_backbone(request: BackboneRequest, model: TakesFeatures | None = None) -> BackboneSpec:
    """Returns the model's own backbone if it records one. The option `backbone` then only says where that is."""
    spec = BackboneSpec(
        request.backbone or None, request=request, resize=request.resize or "stretch", stages=request.stages
    )
    if model is None:
        default = NAMED_CHOICES["fast"]  # not through its name, which a folder could take
        return spec if spec.name else replace(spec, name=default.name, stages=default.stages or spec.stages)
    record = model.backbone
    if record is None:
        return replace(spec, feature_dim=model.feature_dim, jpeg_margin=2)  # it may have learnt from either margin
    _require_same_choices(request, record, "the model was trained on")
    if model.backbone_weights and spec.name:
        raise SymNetError("the model holds its backbone's weights, so `backbone` does not apply; leave it out")
    is_pinned = bool(record.probe) and not spec.name and not Path(record.name).is_absolute()  # a folder may change
    return BackboneSpec(spec.name or record.name, model.feature_dim, record, is_pinned, request, model.backbone_weights)


def checked_record(spec: BackboneSpec, stored: dict[str, Any], path: StrPath) -> BackboneRecord:
    """Returns the record stored with the features at `path`, which must agree with the model and the options."""
    try:
        record = BackboneRecord(**stored)
    except TypeError as error:
        raise SymNetError(f"{sidecar_path(path)} is damaged; extract the features again, or delete it") from error
    if spec.feature_dim is None:
        choice = choice_of(spec.request.backbone) if spec.request.backbone else None
        if choice and (choice.name != record.name or (choice.stages and not record.stages)):
            raise SymNetError(f"{path} came from {record}, which `backbone` cannot change")
        _require_same_choices(spec.request, record, f"{path} came from")
    elif spec.record and not spec.record.matches(record):
        raise SymNetError(
            f"{path} came from {record}, but the model was trained on {spec.record}; extract them again with `like`"
        )
    return record


def _require_same_choices(request: BackboneRequest, record: BackboneRecord, origin: str) -> None:
    if request.resize not in (None, record.resize):
        raise SymNetError(f"{origin} {record}, which `resize` cannot change")
    if request.image_size not in (None, record.image_size):
        raise SymNetError(f"{origin} {record}, which `image_size` cannot change")
    if request.stages and not record.stages:
        raise SymNetError(f"{origin} {record}, which `stages` cannot change")
