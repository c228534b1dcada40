"""Training settings: the default recipes, Table VIII's, and changes to any of them by name."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from symnet_fast.errors import SymNetError, require_choice
from symnet_fast.model.config import Architecture
from symnet_fast.model.presets import find_preset
from symnet_fast.options.choices import Kind

# The terms that train in each kind of first stage (section 4.9, 1-e).
FIRST_STAGES = {
    "classification": ("attribute", "object", "triplet", "symmetry_triplet", "correlation_triplet"),
    "axioms": ("symmetry", "closure", "invertibility", "commutativity"),
}


@dataclass(frozen=True, kw_only=True)
class LossWeights:
    """One weight for each term in the objectives. The paper gives the three axioms a common weight."""

    symmetry: float = 0.1
    closure: float = 0.1
    invertibility: float = 0.1
    commutativity: float = 0.1
    attribute: float = 1.0
    object: float = 0.01
    triplet: float = 0.03
    symmetry_triplet: float = 0.0
    correlation_triplet: float = 0.0
    orthogonality: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """docs/training.md explains each setting.

    The values here are not the product's defaults, which follow below. They are what a checkpoint means when it does
    not name a setting, so a new one must default to having no effect.
    """

    architecture: Architecture = field(default_factory=Architecture)
    weights: LossWeights = field(default_factory=LossWeights)
    margin: float = 0.5
    distance_loss: str = "rmd"
    class_weights: bool = False
    pair_correction: bool = False
    text_prior: bool = False
    linear_head: bool = False
    absent_weight: float = 1.0
    sampled_attributes: int = 2
    standardize: bool = True
    feature_dropout: float = 0.1
    head_dropout: float = 0.0
    weight_averaging: float = 0.98
    optimizer: str = "adam"
    learning_rate: float = 1e-3
    batch_size: int = 128
    epochs: int = 60
    patience: int = 10
    first_stage: str = "classification"
    first_stage_epochs: int = 0

    def __post_init__(self) -> None:
        require_choice("distance_loss", self.distance_loss, ("rmd", "separate"))
        require_choice("optimizer", self.optimizer, ("adam", "sgd"))
        require_choice("first_stage", self.first_stage, FIRST_STAGES)
        lowest = {"batch_size": 2, "epochs": 1}
        below = {"feature_dropout": 1, "head_dropout": 1, "weight_averaging": 1}
        for name, value in self.settings().items():
            low, high = lowest.get(name, 0), below.get(name, math.inf)
            if not isinstance(value, str) and not low <= value < high:
                limit = "finite" if high == math.inf else f"below {high}"
                raise SymNetError(f"{name} must be at least {low} and {limit}, got {value}")
        if self.first_stage_epochs >= self.epochs:
            raise SymNetError(f"first_stage_epochs must be below epochs, {self.epochs}, got {self.first_stage_epochs}")

    def settings(self) -> dict[str, Any]:
        """Every setting under one flat name."""
        own = asdict(self)
        sizes, weights = own.pop("architecture"), own.pop("weights")
        return sizes | {f"{term}_weight": weight for term, weight in weights.items()} | own

    def changed(self, changes: Mapping[str, Any]) -> "Recipe":
        """A copy with some of `settings()` replaced. Values may be text, as on a command line."""
        flat = self.settings()
        for name, value in changes.items():
            require_choice("setting", name, flat)
            flat[name] = _converted(name, value, type(Recipe().settings()[name]))
        architecture = Architecture(**{f.name: flat.pop(f.name) for f in fields(Architecture)})
        weights = LossWeights(**{f.name: flat.pop(f"{f.name}_weight") for f in fields(LossWeights)})
        return Recipe(architecture=architecture, weights=weights, **flat)


def _converted(name: str, value: Any, kind: type) -> Any:
    try:
        return {"true": True, "false": False}[str(value).lower()] if kind is bool else kind(str(value))
    except (KeyError, ValueError) as error:
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise SymNetError(f"{name} must be {wanted}, got {value!r}") from error


# All were chosen on validation data.
_SINGLE_ATTRIBUTE = Recipe(
    architecture=Architecture(embedding_dim=64, hidden_dim=128, attention_dim=128, whitening=0.3, head_share=0.6),
    weights=LossWeights(symmetry=0.3, closure=0.3, invertibility=0.3, commutativity=0.3, object=0.3),
    pair_correction=True,
    text_prior=True,
    feature_dropout=0.15,
    head_dropout=0.7,
    learning_rate=3e-3,
)
_MULTI_ATTRIBUTE = replace(
    _SINGLE_ATTRIBUTE,
    architecture=replace(_SINGLE_ATTRIBUTE.architecture, attribute_scoring="sigmoid"),
    weights=LossWeights(
        symmetry=0.01, closure=0.01, invertibility=0.01, symmetry_triplet=0.01, correlation_triplet=0.03
    ),
    pair_correction=False,
    text_prior=False,
    linear_head=True,
    sampled_attributes=1,
    feature_dropout=0.1,
    head_dropout=0.3,
)
_GROUPS = replace(
    _MULTI_ATTRIBUTE,
    architecture=_SINGLE_ATTRIBUTE.architecture,
    linear_head=False,
    feature_dropout=0.15,
    head_dropout=0.7,
)
_DEFAULTS = {"pairs": _SINGLE_ATTRIBUTE, "attributes": _MULTI_ATTRIBUTE, "groups": _GROUPS}

# Learning rate, batch size, epochs, the lambdas in order, and the triplet margin.
_TABLE_VIII: dict[str, tuple[float, int, int, tuple[float, ...], float]] = {
    "mit-states": (5e-4, 512, 320, (5e-2, 1e-2, 1.0, 1e-2, 3e-2, 0, 0), 0.5),
    "mit-states-generalized": (3e-4, 512, 1000, (2e-2, 2e-2, 1.0, 1e-2, 1.0, 0, 0), 0.3),
    "ut-zappos": (1e-4, 256, 600, (1e-2, 3e-2, 1.0, 5e-1, 5e-1, 0, 0), 0.5),
    "ut-zappos-generalized": (1e-3, 512, 290, (2e-2, 1e-2, 1.0, 1e-2, 1.0, 0, 0), 0.5),
    "apy": (3e-3, 128, 177, (5e-2, 1e-3, 1.0, 5e-2, 1.0, 5e-2, 1.0), 0.5),
    "sun": (5e-3, 128, 95, (8e-3, 1e-3, 1.0, 3e-1, 5e-2, 6e-2, 6e-1), 0.5),
}
_TABLE_VIII["cgqa"] = _TABLE_VIII["mit-states-generalized"]
_ABSENT_WEIGHTS = {"apy": 0.05, "sun": 0.4}
_SUMMED_OVER_ATTRIBUTES = ("symmetry", "closure", "invertibility", "attribute", "triplet")
BANDS = 10  # each of Eq. 12's three bands is one part in this many of the attributes


def scoring_of(kind: Kind) -> str:
    return _DEFAULTS[kind].architecture.attribute_scoring


def find_recipe(preset: str | None, kind: Kind = "pairs") -> Recipe:
    multi_attribute = kind != "pairs"
    if preset is None:
        return _DEFAULTS[kind]
    architecture = find_preset(preset).architecture
    learning_rate, batch_size, epochs, lambdas, margin = _TABLE_VIII[preset]
    symmetry, axiom, attribute, object_, triplet, of_symmetry, of_correlation = lambdas
    weights = LossWeights(
        symmetry=symmetry,
        closure=axiom,
        invertibility=axiom,
        commutativity=axiom,
        attribute=attribute,
        object=object_,
        triplet=triplet,
        # Eq. 14 has these two inside the triplet loss.
        symmetry_triplet=triplet * of_symmetry if multi_attribute else 0.0,
        correlation_triplet=triplet * of_correlation if multi_attribute else 0.0,
    )
    if kind == "attributes" and preset in _ABSENT_WEIGHTS:
        weights = _for_means(weights, find_preset(preset).attributes)
    return Recipe(
        architecture=replace(architecture, attribute_scoring=scoring_of(kind)) if multi_attribute else architecture,
        weights=weights,
        margin=margin,
        distance_loss="separate",
        class_weights=True,
        absent_weight=_ABSENT_WEIGHTS.get(preset, 1.0) if multi_attribute else 1.0,
        standardize=False,
        feature_dropout=0.0,
        weight_averaging=0.0,
        optimizer="sgd",
        learning_rate=learning_rate,
        batch_size=batch_size,
        epochs=epochs,
        patience=0,
    )


def _for_means(weights: LossWeights, attributes: int) -> LossWeights:
    """Table VIII weighs sums over the attributes, and over Eq. 12's pairs of them, where the objective takes means."""
    counts = dict.fromkeys(_SUMMED_OVER_ATTRIBUTES, attributes) | {"symmetry_triplet": 2 * (attributes // BANDS) ** 2}
    return replace(weights, **{term: count * getattr(weights, term) for term, count in counts.items()})
