"""The sizes and choices that define a SymNet."""

import hashlib
import json
import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import accumulate, pairwise
from typing import Any

from symnet_fast.errors import SymNetError, require_choice
from symnet_fast.options.choices import RESIZES

POOLINGS = ("image", "box")

_FIRST_FIELDS = ("name", "image_size", "mean", "std", "resize", "probe", "pooling")  # of a backbone's record
_NAME_OF_WEIGHTS = re.compile(r"(\w+)@[0-9a-f]{16}")

_CHOICES = {
    "attribute_scoring": ("softmax", "sigmoid"),
    "attention": ("sigmoid", "tanh", "none"),
    "distance": ("l2", "l1", "cosine"),
    "operator": ("mlp", "linear"),
}


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """Stored in every model file, so a new field needs a default that keeps older models' behaviour."""

    embedding_dim: int = 300  # D
    hidden_dim: int = 768  # H
    attention_dim: int = 512
    classifier_dim: int = 512
    attribute_scoring: str = "softmax"
    attention: str = "sigmoid"
    distance: str = "l2"
    operator: str = "mlp"
    whitening: float = 0.0  # from 0, which leaves the features' covariance, to 1, which makes it the identity
    head_share: float = 0.0  # of a classifier on the features in the attributes' logits; RMD has the rest

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            require_choice(name, getattr(self, name), choices)
        if not (0 <= self.whitening <= 1 and 0 <= self.head_share < 1):
            raise SymNetError("whitening must be from 0 to 1, and head_share at least 0 and below 1")
        for name in ("embedding_dim", "hidden_dim", "attention_dim", "classifier_dim"):
            if getattr(self, name) < 1:
                raise SymNetError(f"{name} must be at least 1, got {getattr(self, name)}")

    @property
    def unfused_variant(self) -> str | None:
        """The choice that the fused operators cannot run, if there is one."""
        if self.operator != "mlp":
            return f"operator={self.operator}"
        return None if self.distance == "l2" else f"distance={self.distance}"


@dataclass(frozen=True)
class BackboneRecord:
    """What made a model's features. Stored in model files, so a new field needs a default."""

    name: str  # on the hub, or a folder, or from `name_of_weights`
    image_size: int
    mean: list[float]  # of each RGB channel, for values from 0 to 1
    std: list[float]
    resize: str = "stretch"
    # Some features of a fixed picture. Unlike a hash of the weights, they survive a library's renaming of its layers.
    probe: list[float] = field(default_factory=list)
    pooling: str = "image"  # "box" averages the feature maps over a region
    stages: list[int] = field(default_factory=list)  # the blocks whose mean outputs follow the usual features
    spreads: bool = False  # their standard deviations follow those, and the usual features are the last map's mean
    stage_widths: list[int] = field(default_factory=list)  # of each of these blocks of columns
    bgr: bool = False
    jpeg_margin: int = 2  # a large JPEG is decoded at no less than this many times `image_size`
    has_text_tower: bool = False  # whose vectors lie in the space of the usual features

    def __post_init__(self) -> None:
        require_choice("resize", self.resize, RESIZES)
        require_choice("pooling", self.pooling, POOLINGS)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The fields that a pickle lacks take their defaults."""
        vars(self).update(vars(BackboneRecord(**state)))

    def __str__(self) -> str:
        steps = [f"{self.resize} to {self.image_size}"]
        if self.pooling == "box":
            steps.append("pooled over boxes")
        if self.stages:
            steps.append("with stages")
        return f"{self.name} ({', '.join(steps)})"

    @property
    def own_architecture(self) -> str | None:
        """Returns timm's name for the network if its weights are a model's own, and None if they are pretrained."""
        match = _NAME_OF_WEIGHTS.fullmatch(self.name)
        return match[1] if match else None

    def stored(self) -> dict[str, Any]:
        """A later field is left out while it has its default, so that fingerprints and cache keys stay as they were."""
        unset = asdict(BackboneRecord("", 0, [], []))
        return {name: value for name, value in asdict(self).items() if name in _FIRST_FIELDS or value != unset[name]}

    def cache_key(self, **other_facts: object) -> str:
        """A name for what this backbone computes. Released caches depend on every detail here."""
        facts = self.stored() | {"probe": [f"{value:.2e}" for value in self.probe]} | other_facts
        facts.pop("has_text_tower", None)
        if self.pooling == "image":
            del facts["pooling"]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:20]

    def matches(self, other: "BackboneRecord") -> bool:
        """Whether the two give the same features, under whatever names and but for how finely JPEGs are decoded."""
        deciding = ("image_size", "mean", "std", "bgr", "resize", "pooling", "stages", "spreads")
        if any(getattr(self, name) != getattr(other, name) for name in deciding):
            return False
        if self.own_architecture or other.own_architecture or not self.probe or len(self.probe) != len(other.probe):
            return self.name == other.name
        return math.dist(self.probe, other.probe) <= 1e-3 * math.hypot(*self.probe)


def name_of_weights(architecture: str, digest: str) -> str:
    """Names a model's own backbone. The digest keeps networks of one architecture apart, in the caches too."""
    return f"{architecture}@{digest[:16]}"


def column_blocks(feature_dim: int, stage_widths: Sequence[int]) -> list[slice]:
    """The columns of the backbone's usual features, and then those of each stage."""
    ends = accumulate([0, feature_dim - sum(stage_widths), *stage_widths])
    return [slice(start, end) for start, end in pairwise(ends)]
