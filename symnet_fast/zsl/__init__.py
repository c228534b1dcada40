"""Recognises classes that have no training image, from a class x attribute table (Xu, Tsang and Liu)."""

import importlib
from typing import Any

# Imported on first use: scikit-learn takes a second to load, and the scoring workflows import parts of this package.
_HOMES = {
    **dict.fromkeys(["ALE", "ConSE", "DAP", "DeViSE", "ESZSL", "IAP", "LatEm", "RankAggregation", "SJE"], "estimators"),
    **dict.fromkeys(["entropies", "expand"], "attributes"),
    "ClassScorer": "scorer",
    "ZeroShotModel": "model",
    "compare": "..workflows.zsl_table",
    "evaluate": "evaluation",
    "sample_bound": "bound",
    "train": "..workflows.zsl_train",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name] if "." in _HOMES[name] else f".{_HOMES[name]}", __name__), name)
