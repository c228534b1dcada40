"""The paper's bound on samples and success. It is a calculator under strong assumptions, not a guarantee."""

import math
from typing import Any

import numpy as np
from scipy.stats import binom

from symnet_fast.errors import SymNetError


def bound(
    attributes: int,
    classes: int,
    feature_dim: int,
    gamma: float,
    delta: float,
    disagreement: float,
    complementary: bool,
) -> dict[str, Any]:
    if min(attributes, classes, feature_dim) < 1 or attributes > 1_000_000:
        raise SymNetError("attributes, classes and feature_dim must be at least 1, and attributes at most a million")
    if not all(0 < share < 1 for share in (gamma, delta, disagreement)):
        raise SymNetError("gamma, delta and disagreement must lie between 0 and 1")
    # G(z): the chance that the nearest of the classes lies within Hamming distance z.
    nearest = -np.expm1(classes * binom.logsf(np.arange(attributes), attributes, disagreement))
    tolerated = int((nearest <= gamma).sum()) - 1
    if tolerated < 1:
        raise SymNetError(
            f"with {attributes} attributes and {classes} classes no attribute may be wrong, so there is no bound; "
            "add attributes or raise gamma"
        )
    error, factor = tolerated / attributes, 2 if complementary else 1
    count, tolerated = factor * attributes, factor * tolerated
    enough_right = float(binom.sf(count - tolerated, count, 1 - error))
    return {
        "classifiers": count,
        "tolerated_errors": tolerated,
        "error_rate": error,
        "samples": math.ceil((4 * math.log2(2 / delta) + 8 * (feature_dim + 1) * math.log2(13 / error)) / error),
        "success_probability": (1 - delta) ** count * enough_right * (1 - gamma),
    }
