"""A frozen image network with its preprocessing and pooling, in plain torch. Every engine is held to it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor, nn

from symnet_fast.backbones.pretrained import Choice, choice_of, loading
from symnet_fast.backbones.spec import BackboneSpec
from symnet_fast.backbones.towers import Tower, as_map, load_tower, tower_with_weights
from symnet_fast.errors import SymNetError
from symnet_fast.model.config import BackboneRecord

_PROBE_VALUES = 16
_DEPTHS = (1 / 6, 1 / 3, 1 / 2, 3 / 4)  # of the stages in a network that keeps one resolution


class Backbone(nn.Module):
    """From RGB images [B, 3, S, S], with values from 0 to 1, to features [B, F]: the last layer's, then the stages'."""

    mean: Tensor
    std: Tensor
    feature_dim: int

    def __init__(self, record: BackboneRecord, tower: Tower) -> None:
        super().__init__()
        self.record = record
        self.tower = tower
        self.register_buffer("mean", torch.tensor(record.mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(record.std).view(3, 1, 1))
        self.float().eval().requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        return self.pooled(self.normalised(images))

    def pooled(self, normalised: Tensor) -> Tensor:
        record = self.record
        features, last, stages = self.tower(normalised, record.stages)
        # Layers after a convolutional network's last stage serve its own classes, and cost accuracy on others.
        if record.pooling == "box" or (record.spreads and not record.has_text_tower):
            features = _mean(as_map(last))
        if features is None:
            raise SymNetError(f"the backbone {record.name!r} gives no pooled features of an image; choose another")
        return torch.cat([features.flatten(1), *_moments(list(map(as_map, stages)), _mean, record.spreads)], dim=1)

    def maps(self, normalised: Tensor) -> list[Tensor]:
        """For `pooled_in_boxes`: the last feature map, then each stage's."""
        _, last, maps = self.tower(normalised, self.record.stages)
        return [as_map(values) for values in (last, *maps)]

    def normalised(self, images: Tensor) -> Tensor:
        images = (images - self.mean) / self.std
        return images.flip(1) if self.record.bgr else images


def pooled_in_boxes(maps: Sequence[Tensor], image: Tensor, boxes: Tensor, spreads: bool) -> Tensor:
    """RoI pooling of `Backbone.maps`, in which a cell counts by the area of the box that it covers.

    `boxes [N, 4]` holds left, top, right and bottom, from 0 to 1, and `image [N]` says whose they are. The
    boxes stay on the CPU, because not every device has their float64.
    """

    def mean(values: Tensor) -> Tensor:
        down, across = _coverage(boxes[:, 1::2], values.shape[2]), _coverage(boxes[:, ::2], values.shape[3])
        return (values * (down[:, :, None] * across[:, None, :]).float().to(values.device)[:, None]).sum(dim=(2, 3))

    last, *stages = (values[image].float() for values in maps)
    return torch.cat([mean(last), *_moments(stages, mean, spreads)], dim=1)


def _mean(values: Tensor) -> Tensor:
    return values.mean(dim=(2, 3))


def _moments(stages: Sequence[Tensor], mean: Callable[[Tensor], Tensor], spreads: bool) -> list[Tensor]:
    """Each stage's means, and then perhaps each one's standard deviations, which describe texture."""
    means = [mean(values) for values in stages]
    centred = (_safe_to_square(values) - own[:, :, None, None] for values, own in zip(stages, means, strict=True))
    return [*means, *(_root(mean(values * values)) for values in centred)] if spreads else means


def _safe_to_square(values: Tensor) -> Tensor:
    """In fp16 the square of 256 is infinite."""
    return values.float() if values.dtype == torch.float16 else values


def _root(variances: Tensor) -> Tensor:
    """A student learns through it, and the root's gradient at 0 is infinite."""
    return (variances + 1e-5 if variances.requires_grad else variances).sqrt()


def _coverage(ends: Tensor, cells: int) -> Tensor:
    """Each cell's share of the intervals `ends [N, 2]`."""
    edges = torch.arange(cells + 1).clamp(cells * ends[:, :1], cells * ends[:, 1:])
    return edges.diff(dim=1) / (edges[:, -1:] - edges[:, :1])


def load_backbone(spec: BackboneSpec) -> Backbone:
    """Returns a new copy, whose features are checked against the spec's width and record."""
    name = spec.name
    if name is None:
        raise SymNetError("the model does not record its backbone; name the one that made its features with `backbone`")
    with loading("backbone", name, example="timm/resnet18.a1_in1k"), torch.autocast("cpu", enabled=False):
        if spec.record and spec.record.own_architecture:
            backbone = Backbone(spec.record, tower_with_weights(spec.record, spec.weights))
        else:
            backbone = _pretrained(choice_of(name), spec)
        (features,) = backbone(_probe_picture(backbone.record.image_size))
    backbone.feature_dim = len(features)
    probe = [float(part.sum()) for part in features.tensor_split(_PROBE_VALUES)]
    backbone.record = replace(backbone.record, probe=probe)
    if spec.feature_dim not in (None, len(features)):
        raise SymNetError(
            f"the backbone {name!r} gives {len(features)} features an image, but the model takes {spec.feature_dim}"
        )
    if spec.record and spec.record.probe and not spec.record.matches(backbone.record):
        raise SymNetError(
            f"the backbone {name!r} does not give the features that the model was trained on, which came from "
            f"{spec.record.name!r}; name a copy of those weights with `backbone`"
        )
    return backbone


def _pretrained(choice: Choice, spec: BackboneSpec) -> Backbone:
    image_size = spec.record.image_size if spec.record else spec.request.image_size
    tower, find_preprocessing = load_tower(choice.name, image_size)
    if spec.record is not None:
        return Backbone(replace(spec.record, name=choice.name), tower)
    record = replace(
        find_preprocessing(),
        resize=spec.resize,
        pooling=spec.pooling,
        jpeg_margin=spec.jpeg_margin,
        has_text_tower=tower.has_text_tower and spec.pooling == "image",
    )
    backbone = Backbone(record, tower)
    if image_size:
        backbone.record = replace(record, image_size=image_size)
        _require_size(backbone)
    if spec.stages or choice.stages:
        backbone.record = with_stages(backbone)
    return backbone


def _require_size(backbone: Backbone) -> None:
    record = backbone.record
    try:
        backbone(_probe_picture(record.image_size))
    except (AssertionError, RuntimeError, ValueError) as error:  # each network objects in its own way
        raise SymNetError(
            f"the backbone {record.name!r} cannot take images of {record.image_size} pixels; give another `image_size`"
        ) from error


def _probe_picture(size: int) -> Tensor:
    return (torch.arange(3 * size * size) * 37 % 251 / 250).view(1, 3, size, size)


def with_stages(backbone: Backbone) -> BackboneRecord:
    """A stage ends where the resolution drops. The last one is left out, because the usual features come from it."""
    _, last, maps = backbone.tower(backbone.normalised(_probe_picture(backbone.record.image_size)), None)
    shapes = [as_map(values).shape for values in maps]
    spreads = last.ndim == 4  # a transformer's are wide already
    stages = [block for block, (own, following) in enumerate(pairwise(shapes)) if own[2] != following[2]]
    stages = stages or sorted({round(depth * len(shapes)) - 1 for depth in _DEPTHS} & {*range(len(shapes) - 1)})
    if not stages:
        raise SymNetError(f"the backbone {backbone.record.name!r} shows no earlier stages; leave out `stages`")
    widths = [shapes[block][1] for block in stages] * (2 if spreads else 1)
    return replace(backbone.record, stages=stages, spreads=spreads, stage_widths=widths)
