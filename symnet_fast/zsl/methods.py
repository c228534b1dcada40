"""The methods by name, and the settings that each one chooses on held-out classes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from symnet_fast.errors import SymNetError, require_choice

Settings = dict[str, float]

_WHOLE_NUMBERS = ("top_classes", "maps", "steps", "hidden_units")


@dataclass(frozen=True)
class Method:
    learns: str  # a classifier of "attributes" or of seen "classes"; or a map, by "ranking" loss or by "ridge"
    choices: Mapping[str, tuple[float, ...]]  # of each setting; the first is its default


_LOGISTIC = {"hidden_units": (0, 512), "penalty": (0.03, 0.003, 0.3)}
_SOFTMAX = {"penalty": (0.03, 0.003, 0.3)}
_RANKING = {"penalty": (0.03, 0.003, 0.3), "steps": (300,)}
_SUMMED_RANKING = _RANKING | {"penalty": (0.3, 0.03, 3.0)}  # a sum over the wrong classes is a larger loss

METHODS = {
    "dap": Method("attributes", _LOGISTIC),
    "iap": Method("classes", _SOFTMAX),
    "conse": Method("classes", _SOFTMAX | {"top_classes": (10, 3, 30)}),
    "rank-aggregation": Method("attributes", _LOGISTIC | {"bandwidth": (2.0, 0.7, 1.0, 1.4, 4.0)}),
    "ale": Method("ranking", _RANKING),
    "sje": Method("ranking", _RANKING),
    "devise": Method("ranking", _SUMMED_RANKING),
    "latem": Method("ranking", _SUMMED_RANKING | {"maps": (2,)}),
    "eszsl": Method("ridge", {"penalty": (1.0, 0.01, 0.1, 10.0), "attribute_penalty": (0.1, 0.001, 0.01, 1.0, 10.0)}),
}


def candidates_for(method: str, fixed: Mapping[str, Any], with_symnet: bool = False) -> list[Settings]:
    """Every combination of the settings that are not fixed, the defaults first. Values may be text."""
    require_choice("method", method, METHODS)
    choices = dict(METHODS[method].choices)
    if with_symnet:
        if METHODS[method].learns != "attributes":
            raise SymNetError(f"a SymNet can serve dap and rank-aggregation, not {method}")
        del choices["hidden_units"], choices["penalty"]
    elif "penalty" in fixed and "hidden_units" in choices:
        if _number("hidden_units", fixed.get("hidden_units", 0)):
            raise SymNetError("penalty is for linear attribute classifiers, so it needs hidden_units=0")
        choices["hidden_units"] = (0,)
    for name, value in fixed.items():
        require_choice(f"setting of {method}", name, choices)
        choices[name] = (_number(name, value),)
    candidates: list[Settings] = []
    for settings in (dict(zip(choices, values, strict=True)) for values in product(*choices.values())):
        if settings.get("hidden_units"):
            del settings["penalty"]  # dropout takes its place
        if settings not in candidates:
            candidates.append(settings)
    return candidates


def _number(name: str, value: Any) -> float:
    try:
        number = int(str(value)) if name in _WHOLE_NUMBERS else float(value)
    except (TypeError, ValueError):
        number = -1
    if not 0 < number < math.inf and (name, number) != ("hidden_units", 0):
        wanted = "whole number" if name in _WHOLE_NUMBERS else "number"
        raise SymNetError(f"{name} must be a {wanted} above 0, got {value!r}")
    return number
