"""Recognises classes that have no training image, from a class x attribute table (Xu, Tsang and Liu)."""

from symnet_fast import _lazy

_ESTIMATORS = ["ALE", "ConSE", "DAP", "DeViSE", "ESZSL", "IAP", "LatEm", "RankAggregation", "SJE"]
_HOMES = {
    **dict.fromkeys(_ESTIMATORS, "zsl.estimators"),
    **dict.fromkeys(["entropies", "expand"], "zsl.attributes"),
    "ClassScorer": "zsl.scorer",
    "ZeroShotModel": "zsl.model",
    "sample_bound": "zsl.bound",
    # Users find these three here, although they are workflows.
    "compare": "workflows.zsl_table",
    "evaluate": "workflows.zsl_evaluate",
    "train": "workflows.zsl_train",
}
__all__ = sorted(_HOMES)
__getattr__, __dir__ = _lazy.attributes_of(__name__, _HOMES)
