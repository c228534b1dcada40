"""The sizes and choices that define a SymNet."""

import math
from dataclasses import dataclass, field

from symnet_fast.errors import SymNetError, require_choice
from symnet_fast.options.choices import RESIZES

POOLINGS = ("image", "box")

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

    name: str  # on the hub, or a folder
    image_size: int
    mean: list[float]  # of each RGB channel, for values from 0 to 1
    std: list[float]
    resize: str = "stretch"
    # Some features of a fixed picture. Unlike a hash of the weights, they survive a library's renaming of its layers.
    probe: list[float] = field(default_factory=list)
    pooling: str = "image"  # "box" averages the last feature map over a region

    def __post_init__(self) -> None:
        require_choice("resize", self.resize, RESIZES)
        require_choice("pooling", self.pooling, POOLINGS)

    def __str__(self) -> str:
        return (
            f"{self.name} ({self.resize} to {self.image_size}{', pooled over boxes' if self.pooling == 'box' else ''})"
        )

    def matches(self, other: "BackboneRecord") -> bool:
        """Whether the two give the same features, under whatever names."""
        if any(
            getattr(self, name) != getattr(other, name) for name in ("image_size", "mean", "std", "resize", "pooling")
        ):
            return False
        if not self.probe or len(self.probe) != len(other.probe):
            return self.name == other.name
        return math.dist(self.probe, other.probe) <= 1e-3 * math.hypot(*self.probe)
