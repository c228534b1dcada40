"""What a journal keeps of the photos that were scored, to tell on resuming whether they have changed."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from symnet_fast.features.listing import Listing
from symnet_fast.features.reading import Photo, each_photo
from symnet_fast.features.versions import Version, version_of
from symnet_fast.sources.source import Source


class Stamp(NamedTuple):
    of_files: int  # their names, sizes and times. It is a sum, so it does not matter where batches end
    of_downloads: list[str | None]  # each row's version, or none at all if no row was downloaded


NO_PHOTOS = Stamp(0, [])


def stamp_of(first: int, listing: Listing, versions: Sequence[Version]) -> Stamp:
    """`first` is the number of the listing's first row in the whole input."""
    of_files = sum(_term(first + row, listing, row, version) for row, version in enumerate(versions))
    of_downloads = [version if isinstance(version, str) else None for version in versions]
    return Stamp(of_files, of_downloads if any(of_downloads) else [])


def have_changed(source: Source, finished: Iterable[tuple[int, Stamp]], end: int) -> bool:
    """Takes the stamps of the rows before `end`, each with the row after its last.

    A download counts only if it succeeded both then and now, or a large job could hardly ever be resumed.
    """

    def listings() -> Iterator[Listing]:
        for first, listing in source.listings():
            kept = listing if first + len(listing) <= end else listing.only(range(end - first))
            yield replace(kept, held=dict.fromkeys(kept.held))  # so that photos inside a table do not pile up
            if first + len(listing) >= end:
                return

    def look_at(photo: Photo) -> tuple[Photo, Version]:
        return photo, version_of(photo)

    start = difference = 0
    with closing(each_photo(look_at, listings(), only_versions=True)) as seen:
        for stop, stamp in finished:
            difference += stamp.of_files
            for place, (photo, now) in enumerate(islice(seen, stop - start)):
                difference -= _term(start + place, photo.listing, photo.row, now)
                if stamp.of_downloads and now and stamp.of_downloads[place] not in (None, now):
                    return True
            start = stop
    return difference != 0


def _term(number: int, listing: Listing, row: int, version: Version) -> int:
    if not listing.names_its_photos:
        return 0
    facts = None if isinstance(version, str) else version
    return int.from_bytes(hashlib.sha256(os.fsencode(f"{number} {listing.names[row]} {facts}")).digest()[:8])
