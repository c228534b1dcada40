"""Frozen image backbones, loaded by hub name or from a folder through timm or transformers."""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from symnet_fast.backbones.pretrained import load_transformers_model, loading
from symnet_fast.errors import SymNetError, import_extra, require_choice
from symnet_fast.model.config import BackboneRecord
from symnet_fast.options.choices import RESIZES

_PROBE_VALUES = 16


class Backbone(nn.Module):
    """From RGB images [B, 3, S, S], with values from 0 to 1, to features [B, F]."""

    mean: Tensor
    std: Tensor
    feature_dim: int

    def __init__(self, record: BackboneRecord, network: nn.Module, pool: Callable[[Any, Tensor], Tensor]) -> None:
        super().__init__()
        self.record, self.network, self.pool = record, network, pool
        self.register_buffer("mean", torch.tensor(record.mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(record.std).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        if self.record.pooling == "box":
            return self._feature_map(images).mean(dim=(2, 3))
        return self.pool(self.network, (images - self.mean) / self.std).flatten(1)

    def in_boxes(self, images: Tensor, image: Tensor, boxes: Tensor) -> Tensor:
        """RoI pooling: the mean of the feature map over each box, with a cell counting by the area that it covers.

        `boxes [N, 4]` holds left, top, right and bottom, from 0 to 1, and `image [N]` says whose they are.
        """
        maps = self._feature_map(images)[image].float()
        down, across = _coverage(boxes[:, 1::2], maps.shape[2]), _coverage(boxes[:, ::2], maps.shape[3])
        return (maps * (down[:, :, None] * across[:, None, :])[:, None]).sum(dim=(2, 3))

    def _feature_map(self, images: Tensor) -> Tensor:
        """[B, F, height, width]."""
        network: Any = self.network
        images = (images - self.mean) / self.std
        if hasattr(network, "forward_features"):  # timm
            found = network.forward_features(images)
            if getattr(network, "output_fmt", None) == "NHWC":
                found = found.permute(0, 3, 1, 2)
        else:
            found = getattr(network, "vision_model", network)(pixel_values=images).last_hidden_state
        if found.ndim == 4:
            return found
        side = math.isqrt(int(found.shape[1]))  # a transformer's patches follow its class and register tokens
        return found[:, -side * side :].mT.unflatten(2, (side, side))


def _coverage(ends: Tensor, cells: int) -> Tensor:
    """Each cell's share of the intervals `ends [N, 2]`."""
    edges = torch.arange(cells + 1, device=ends.device).clamp(cells * ends[:, :1], cells * ends[:, 1:])
    return edges.diff(dim=1) / (edges[:, -1:] - edges[:, :1])


def load_backbone(
    name: str,
    feature_dim: int | None = None,
    *,
    like: BackboneRecord | None = None,
    resize: str = "stretch",
    pooling: str = "image",
) -> Backbone:
    """With `like`, it takes that record's preprocessing, and must give its features."""
    require_choice("resize", resize, RESIZES)
    if (resize, pooling) == ("crop", "box"):
        raise SymNetError("`resize='crop'` would cut boxes off; leave it out, or remove the table's box columns")
    with loading("backbone", name, example="timm/resnet18.a1_in1k"):
        import_extra("torchvision", "images")  # both libraries need it, and transformers hides why it failed
        found = (_from_timm if _is_for_timm(name) else _from_transformers)(name)
        record = (
            replace(found.record, resize=resize, pooling=pooling)
            if like is None
            else replace(like, name=found.record.name)
        )
        backbone = Backbone(record, found.network, found.pool).float().eval().requires_grad_(False)
        size = record.image_size
        (features,) = backbone((torch.arange(3 * size * size) * 37 % 251 / 250).view(1, 3, size, size))
    backbone.feature_dim = width = len(features)
    backbone.record = replace(record, probe=[float(part.sum()) for part in features.tensor_split(_PROBE_VALUES)])
    if feature_dim not in (None, width):
        raise SymNetError(f"the backbone {name!r} gives {width} features an image, but the model takes {feature_dim}")
    if like is not None and like.probe and not like.matches(backbone.record):
        raise SymNetError(
            f"the backbone {name!r} does not give the features that the model was trained on, which came from "
            f"{like.name!r}; name a copy of those weights with `backbone`"
        )
    return backbone


def recorded_name(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).is_dir() else name


def _is_for_timm(name: str) -> bool:
    if Path(name).is_dir():
        config = Path(name, "config.json")
    else:
        config = Path(import_extra("huggingface_hub", "images").hf_hub_download(name, "config.json"))
    return "pretrained_cfg" in json.loads(config.read_text(encoding="utf-8"))


def _record(name: str, size: int, mean: Any, std: Any) -> BackboneRecord:
    return BackboneRecord(recorded_name(name), size, list(mean), list(std))


def _from_timm(name: str) -> Backbone:
    timm = import_extra("timm", "images")
    network = timm.create_model(f"{'local-dir' if Path(name).is_dir() else 'hf-hub'}:{name}", pretrained=True)
    network.reset_classifier(0)
    config = network.pretrained_cfg
    return Backbone(_record(name, config["input_size"][1], config["mean"], config["std"]), network, _whole_output)


def _from_transformers(name: str) -> Backbone:
    transformers = import_extra("transformers", "images")
    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    network, has_pooler = load_transformers_model(name)
    size = dict(processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size)
    record = _record(name, size.get("height") or size["shortest_edge"], processor.image_mean, processor.image_std)
    if hasattr(network, "get_image_features"):  # CLIP and SigLIP
        network.text_model = None
        return Backbone(record, network, _image_tower)
    return Backbone(record, network, _pooled if has_pooler else _class_token)


def _whole_output(network: Any, images: Tensor) -> Tensor:
    return network(images)


def _pooled(network: Any, images: Tensor) -> Tensor:
    return network(pixel_values=images).pooler_output


def _class_token(network: Any, images: Tensor) -> Tensor:
    return network(pixel_values=images).last_hidden_state[:, 0]


def _image_tower(network: Any, images: Tensor) -> Tensor:
    return network.get_image_features(pixel_values=images).pooler_output
