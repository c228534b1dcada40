"""One face for timm's and transformers' image networks: pooled features, and the maps on the way to them."""

import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from symnet_fast.backbones import preprocessing
from symnet_fast.backbones.pretrained import downloaded_first, load_tokenizer, load_transformers_model
from symnet_fast.errors import SymNetError, import_extra
from symnet_fast.model.config import BackboneRecord


class Pass(NamedTuple):
    features: Tensor | None  # the makers' own, [B, F], if there are any
    last_map: Tensor  # as the network lays it out; see `as_map`
    maps: Sequence[Tensor]  # after the blocks that were asked for


class Tower(nn.Module):
    """It takes normalised images. `blocks` names some of them by index, or is None for all."""

    has_text_tower = False

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network: Any = network

    def forward(self, images: Tensor, blocks: list[int] | None) -> Pass:
        raise NotImplementedError


class TimmTower(Tower):
    def forward(self, images: Tensor, blocks: list[int] | None) -> Pass:
        if blocks == [] or not hasattr(self.network, "forward_intermediates"):
            last, maps = self.network.forward_features(images), []
        else:
            last, maps = self.network.forward_intermediates(images, indices=blocks)
        channels_last = getattr(self.network, "output_fmt", None) == "NHWC"
        return Pass(self.network.forward_head(last), last.permute(0, 3, 1, 2) if channels_last else last, maps)


class TransformersTower(Tower):
    def __init__(self, network: nn.Module, has_pooler: bool) -> None:
        super().__init__(network)
        self.has_pooler, self.has_text_tower = has_pooler, hasattr(network, "get_image_features")  # CLIP and SigLIP
        if self.has_text_tower:
            self.network.text_model = None

    def forward(self, images: Tensor, blocks: list[int] | None) -> Pass:
        run = self.network.get_image_features if self.has_text_tower else self.network
        output = run(pixel_values=images, **({} if blocks == [] else {"output_hidden_states": True}))
        maps = (output.get("hidden_states") or ())[1:]  # the first is the embedding of the pixels
        features = output.get("pooler_output") if self.has_pooler else output.last_hidden_state[:, 0]
        return Pass(features, output.last_hidden_state, maps if blocks is None else [maps[i] for i in blocks])


def as_map(values: Tensor) -> Tensor:
    """[B, channels, side, side]."""
    if values.ndim == 4:
        return values if values.shape[2] == values.shape[3] else values.permute(0, 3, 1, 2)
    side = math.isqrt(int(values.shape[1]))  # a transformer's patches follow its class and register tokens
    return values[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))


# The preprocessing is worked out only on request, so that a model which records its own is never refused for it.
Loaded = tuple[Tower, Callable[[], BackboneRecord]]


def load_tower(name: str, image_size: int | None = None) -> Loaded:
    """A transformer from timm is shaped for the `image_size`."""
    import_extra("torchvision", "images")  # both libraries need it, and transformers hides why it failed

    def load(source: str) -> Loaded:
        is_folder, hub = Path(source).is_dir(), import_extra("huggingface_hub", "images")
        config = Path(source, "config.json") if is_folder else Path(hub.hf_hub_download(source, "config.json"))
        facts = json.loads(config.read_text(encoding="utf-8"))
        if "pretrained_cfg" in facts:
            return _from_timm(name, f"{'local-dir' if is_folder else 'hf-hub'}:{source}", image_size)
        if facts.get("model_type") == "vit_mae":
            raise SymNetError(
                f"the backbone {name!r} is a ViTMAE, which hides random patches of each image; "
                "use timm's copy of its weights, such as timm/vit_base_patch16_224.mae"
            )
        return _from_transformers(name, source)

    return downloaded_first(name, load)


def tower_with_weights(record: BackboneRecord, weights: dict[str, Tensor]) -> Tower:
    """Returns the timm network whose weights a model holds. Nothing is downloaded."""
    if not weights:
        raise SymNetError(
            f"the model was trained on features of {record.name}, whose weights another model holds; "
            "extract the photos' features with that model as `like`, and give those"
        )
    timm = import_extra("timm", "images")
    config = {"input_size": (3, record.image_size, record.image_size)}  # which shapes a transformer
    try:
        with torch.random.fork_rng(devices=[]):  # the initial weights must not use up the caller's random numbers
            network = timm.create_model(record.own_architecture, num_classes=0, pretrained_cfg_overlay=config)
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise SymNetError(
            f"timm {timm.__version__} has no network {record.own_architecture!r} that fits the model's weights; "
            "install the version that the model was made with"
        ) from error
    return TimmTower(network)


def _from_timm(name: str, source: str, image_size: int | None) -> Loaded:
    network = import_extra("timm", "images").create_model(source, pretrained=True)
    if image_size not in (None, network.pretrained_cfg["input_size"][-1]) and hasattr(network, "set_input_size"):
        network.set_input_size(img_size=(image_size, image_size))
    network.reset_classifier(0)
    return TimmTower(network), partial(preprocessing.of_timm, name, network.pretrained_cfg)


def _from_transformers(name: str, source: str) -> Loaded:
    processor = import_extra("transformers", "images").AutoImageProcessor.from_pretrained(
        source, trust_remote_code=False
    )
    tower = TransformersTower(*load_transformers_model(source))
    if tower.has_text_tower and not Path(source).is_dir():
        with suppress(Exception):  # downloaded now, so that training works offline; it reports any fault
            load_tokenizer(source)
    return tower, partial(preprocessing.of_processor, name, processor)
