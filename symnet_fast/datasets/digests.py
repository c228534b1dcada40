"""Digests of rows, by which copies are found, and a model knows the rows that it was trained on."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.faults import Fault
from symnet_fast.features.images import Content
from symnet_fast.features.listing import Listing
from symnet_fast.features.reading import each_content
from symnet_fast.progress import Progress

_SAMPLED_BYTES = 1 << 16
_PHOTOS_AT_ONCE = 64


def image_digest(listing: Listing, row: int) -> int:
    """Of the file's size and start, and the box. Unlike the features', it is the same on any device."""
    with listing.path(row).open("rb") as file:
        start = file.read(_SAMPLED_BYTES)
        return _digest(start + repr((file.seek(0, 2), listing.boxes and listing.boxes[row])).encode())


def digests_of(data: Dataset) -> NDArray[np.int64]:
    """[N, 1] of the features, or [N, 2] with the images'."""
    of_features = np.array([_digest(row.astype("<f4").tobytes()) for row in data.features], np.int64)
    return of_features[:, None] if data.image_digests is None else np.stack([of_features, data.image_digests], axis=1)


def are_among(data: Dataset, digests: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Says of each row whether its features or its image have one of these digests."""
    return np.asarray(np.isin(digests_of(data), digests).any(axis=1))


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


def photo_digests(
    listing: Listing, digest: Callable[[Content, Path], bytes], progress: Progress
) -> list[bytes | Fault]:
    """Returns each photo's digest, or why it cannot be read."""
    found: list[bytes | Fault] = []
    parts = listing.in_parts(_PHOTOS_AT_ONCE)
    for result in each_content(digest, parts):
        if len(found) % _PHOTOS_AT_ONCE == 0:
            progress(len(found), len(listing))
        found.append(result)
    return found
