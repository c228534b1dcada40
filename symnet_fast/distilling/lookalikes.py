"""Recognises a picture under another name, also after it was resized or saved again."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.distilling.lessons import Pixels

_SIDE = 16
# Thumbnails of one picture differ by less than this share of its contrast, or than so many levels out of 255.
_SHARE_OF_CONTRAST, _LEVELS = 0.12, 2.5
# Where all photos look alike, as on a production line, the limit is this share of the usual gap between two.
_SHARE_OF_GAP = 0.5
_ROUNDING = 0.25  # in levels; more than the error of a distance in fp32
_ROWS_AT_ONCE, _SAMPLED_ROWS = 256, 512


def thumbnails_of(pixels: Pixels) -> Tensor:
    """Returns [N, values], scaled so that a distance is the root mean square of the differences in level."""
    small = F.adaptive_avg_pool2d(torch.from_numpy(pixels).permute(0, 3, 1, 2).float(), _SIDE).flatten(1)
    return (small - 128) / small.shape[1] ** 0.5


class Lookalikes:
    """It errs towards finding a picture, because leaving out a few photos costs less than learning a held-out one."""

    def __init__(self, known: Tensor) -> None:
        self._known = known
        gaps = torch.cdist(known[:: len(known) // _SAMPLED_ROWS + 1], known)
        usual_gap = gaps.masked_fill(gaps < _ROUNDING, torch.inf).amin(dim=1).median()
        self._most_distance = max(_SHARE_OF_GAP * float(usual_gap), _ROUNDING)

    def among(self, thumbnails: Tensor) -> NDArray[np.bool_]:
        """Says of each whether it shows one of the known pictures."""
        contrast = (thumbnails - thumbnails.mean(dim=1, keepdim=True)).norm(dim=1)
        limit = (_SHARE_OF_CONTRAST * contrast).clamp(min=_LEVELS).clamp(max=self._most_distance)
        nearest = [torch.cdist(part, self._known).amin(dim=1) for part in thumbnails.split(_ROWS_AT_ONCE)]
        return (torch.cat(nearest) < limit).numpy()
