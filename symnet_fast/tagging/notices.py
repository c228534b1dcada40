"""What users must hear, so that they do not read more into tags and figures than is there."""

import numpy as np

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.digests import digests_of
from symnet_fast.errors import warn
from symnet_fast.model.symnet import SymNet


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
