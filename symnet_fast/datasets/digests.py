"""Eight-byte digests of rows, by which a model knows the ones that it was trained on."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.features.listing import Listing

_SAMPLED_BYTES = 1 << 16


def image_digest(listing: Listing, row: int) -> int:
    """Of the file's size and start, and the box. Unlike the features', it is the same on any device."""
    with listing.path(row).open("rb") as file:
        start = file.read(_SAMPLED_BYTES)
        return _digest(start + repr((file.seek(0, 2), listing.boxes and listing.boxes[row])).encode())


def digests_of(data: Dataset) -> NDArray[np.int64]:
    """[N, 1] of the features, or [N, 2] with the images'."""
    of_features = np.array([_digest(row.astype("<f4").tobytes()) for row in data.features], np.int64)
    return of_features[:, None] if data.image_digests is None else np.stack([of_features, data.image_digests], axis=1)


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)
