"""What users must hear, so that they do not read more into tags and figures than is there."""

from collections.abc import Callable

import numpy as np

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.digests import digests_of
from symnet_fast.errors import warn
from symnet_fast.model.symnet import SymNet


def mention_no_unseen_pairs(model: SymNet, say: Callable[[str], None]) -> None:
    if model.kind == "pairs" and not (model.known_pairs & ~model.seen_pairs).any() and not model.seen_pairs.all():
        say(
            "the model has trained on every pair of its closed world, so no tag there can be an unseen pair. "
            "To get those, score with `world='open'` or your own `pairs`, and say how common they are with "
            "`unseen_share`"
        )


def count_trained_rows(model: SymNet, rows: Dataset) -> int | None:
    """Warns of any. None if the model does not record its rows."""
    if model.trained_rows is None:
        if rows.split[0] == "train":
            warn(f"the model has probably trained on these {len(rows):,} train rows, so the figures flatter it")
        return None
    if count := int(np.isin(digests_of(rows), model.trained_rows.cpu().numpy()).any(axis=1).sum()):
        warn(
            f"the model has trained on {count:,} of these {len(rows):,} rows, so the figures flatter it; "
            "evaluate on other images"
        )
    return count
