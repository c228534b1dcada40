"""The paper's ablations, each as a change of settings: Tables VII, X and XI, and section 4.9's stages."""

from typing import Any

from symnet_fast.errors import SymNetError, require_choice
from symnet_fast.options.choices import Kind
from symnet_fast.training.recipes import Recipe

_SYMMETRY = ["symmetry"]
_AXIOMS = ["closure", "invertibility", "commutativity"]
_CLASSIFICATION = ["attribute", "object"]
_CORRELATION = ["symmetry_triplet", "correlation_triplet"]
_TRIPLET = ["triplet", *_CORRELATION]
_ORTHOGONAL = {"orthogonality_weight": 0.1}


def _off(*groups: list[str]) -> dict[str, Any]:
    return {f"{term}_weight": 0.0 for group in groups for term in group}


_ABLATIONS: dict[str, dict[str, Any]] = {
    "none": {},
    "no-symmetry": _off(_SYMMETRY),
    "no-axioms": _off(_AXIOMS),
    "no-invertibility": _off(["invertibility"]),
    "no-commutativity": _off(["commutativity"]),
    "no-closure": _off(["closure"]),
    "no-classification": _off(_CLASSIFICATION),
    "no-triplet": _off(_TRIPLET),
    "no-symmetry-triplet": _off(["symmetry_triplet"]),
    "no-correlation-triplet": _off(["correlation_triplet"]),
    "no-correlation-losses": _off(_CORRELATION),
    "no-symmetry-or-triplet": _off(_SYMMETRY, _TRIPLET),
    "no-triplet-or-classification": _off(_TRIPLET, _CLASSIFICATION),
    "no-symmetry-or-classification": _off(_SYMMETRY, _CLASSIFICATION),
    "only-symmetry": _off(_AXIOMS, _CLASSIFICATION, _TRIPLET),
    "only-classification-and-triplet": _off(_SYMMETRY, _AXIOMS),
    "no-attention": {"attention": "none"},
    "tanh-attention": {"attention": "tanh"},
    "l1-distance": {"distance": "l1"},
    "cosine-distance": {"distance": "cosine"},
    "linear-operators": {"operator": "linear"},
    "classification-first": {"first_stage": "classification"},
    "axioms-first": {"first_stage": "axioms"},
    "with-orthogonality": _ORTHOGONAL,
    "orthogonality-for-correlation": _ORTHOGONAL | _off(_CORRELATION),
}
ABLATIONS = tuple(_ABLATIONS)

_MULTI_ATTRIBUTE_ONLY = [name for name in ABLATIONS if "correlation" in name or "orthogonality" in name]
_MULTI_ATTRIBUTE_ONLY += ["no-symmetry-triplet"]


def ablations_for(kind: Kind) -> list[str]:
    others = _MULTI_ATTRIBUTE_ONLY if kind == "pairs" else ["no-commutativity"]
    return [name for name in ABLATIONS if name not in others]


def ablated(recipe: Recipe, name: str, kind: Kind) -> Recipe:
    """Every ablation scores by RMD alone, since a head would hide what happens to it."""
    require_choice("ablation", name, ABLATIONS)
    if name not in ablations_for(kind):
        raise SymNetError(f"the ablation {name!r} is for {'multi' if kind == 'pairs' else 'single'}-attribute data")
    changes = {"head_share": 0.0, "linear_head": False} | _ABLATIONS[name]
    if "first_stage" in changes:
        changes["first_stage_epochs"] = recipe.first_stage_epochs or max(recipe.epochs // 5, 1)
    return recipe.changed(changes)
