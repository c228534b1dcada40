"""The correction for how often each attribute occurs with each object in training.

Left alone, a classifier learns that sandals are never red, and then misses the red ones. So in training the counts are
added to its logits, which leaves it nothing to gain from learning them. Scoring adds a part of them back, as a prior.
"""

import torch
from torch import Tensor

_SMOOTHING = 0.5  # images added to every pair's count

PRIOR_WEIGHTS = (0.5, 0.25, 0.75, 0.0, 1.0)  # the first serves until calibration, and wins a tie


def logit_offsets(pair_counts: Tensor) -> Tensor:
    """[A, O]. The attributes' and the objects' own frequencies are left for the classifiers to learn."""
    return (pair_counts + _SMOOTHING).log() - _log_expected(pair_counts)


def pair_prior(pair_counts: Tensor, weight: float) -> Tensor:
    """At weight 0 all pairs are equally likely. An unseen pair counts as the root of what chance would give it."""
    seen, expected = pair_counts > 0, _log_expected(pair_counts)
    frequency = torch.where(seen, pair_counts.clamp(min=1).log(), expected / 2)
    prior = weight * frequency - expected
    return prior - prior[seen].mean()


def _log_expected(pair_counts: Tensor) -> Tensor:
    """The counts if attributes and objects were independent. A name with no image is not made a favourite by this."""
    by_attribute, by_object = pair_counts.sum(dim=1), pair_counts.sum(dim=0)
    by_attribute, by_object = (torch.where(n > 0, n, n.max()) for n in (by_attribute, by_object))
    return (by_attribute[:, None] * by_object / pair_counts.sum()).log()
