"""Makes the logits of a text tower comparable across names, from unlabelled photos.

A caption has a level of its own, so that some names lead on every photo. A name's mean logit measures that level only
if the names are about equally common. In a shop of mostly black shirts, it measures the blackness too, and taking it
off would hand those shirts to other colours. So the photos are weighted until the names are even. The more uneven they
are, the less is taken off, and the more the names' estimated shares count as a prior.
"""

import math

from torch import Tensor

# These were chosen on validation rows, on whole sets and on skewed parts of them.
_SKEWED, _EVEN = 0.4, 0.92  # entropies of the names' shares, as parts of the greatest
_SHARES_OF_LEVELS = (1.0, 0.75, 0.5, 0.25, 0.0)
_SMOOTHING = 0.2  # of an even share
_ROUNDS = 10
_PHOTOS_FOR_HALF_TRUST = 10


def name_offsets(logits: Tensor) -> Tensor:
    """Returns what to add to each name's logit, [K], from `logits [photos, K]`."""
    photos, names = logits.shape
    if names == 1:
        return logits.new_zeros(1)
    halfway = logits - logits.mean(dim=0) / 2
    probabilities = (halfway + _log_prior(halfway, 0.5)).softmax(dim=1)
    shares = probabilities.mean(dim=0)
    entropy = -float(shares.xlogy(shares).sum()) / math.log(names)
    evenness = min(max((entropy - _SKEWED) / (_EVEN - _SKEWED), 0), 1)

    photo_weights = (probabilities / (shares + _SMOOTHING / 2 / names)).sum(dim=1)
    levels = (photo_weights @ logits) / photo_weights.sum()
    # Among many close kinds, a mean also measures how many kin a name has. Taking all of that off blurs the tags.
    clearest = max(_SHARES_OF_LEVELS, key=lambda share: _information(logits - share * levels))
    levels *= min(clearest, evenness)
    offsets = _log_prior(logits - levels, math.sqrt(1 - evenness)) - levels
    return (offsets - offsets.mean()) * photos / (photos + _PHOTOS_FOR_HALF_TRUST)


def _information(logits: Tensor) -> float:
    """Returns how much a photo tells of its name: most where each is sure of one, and all names are in use."""
    probabilities = logits.softmax(dim=1)
    shares = probabilities.mean(dim=0)
    return float(probabilities.xlogy(probabilities).sum(dim=1).mean() - shares.xlogy(shares).sum())


def _log_prior(logits: Tensor, weight: float) -> Tensor:
    """Estimates the names' shares by expectation-maximisation, and returns their logarithms times the `weight`."""
    prior = logits.new_zeros(logits.shape[1])
    for _ in range(_ROUNDS):
        prior = weight * ((logits + prior).softmax(dim=1).mean(dim=0) + _SMOOTHING / len(prior)).log()
    return prior
