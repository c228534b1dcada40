"""Works through the photos of many listings, in order. Downloads run ahead, and the work is spread over the cores."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from threading import Event
from typing import TypeVar

import torch

from symnet_fast.downloads.download import Download
from symnet_fast.faults import Fault, FaultError
from symnet_fast.features.images import Content
from symnet_fast.features.listing import Listing
from symnet_fast.tables.container import batched
from symnet_fast.threads import in_order

Result = TypeVar("Result")

# A thread takes a run of photos at once. That spares hand-overs, and the decoder stays in the processor's caches.
_PHOTOS_A_RUN, _BYTES_A_RUN = 16, 2 << 20
_RUNS_A_THREAD = 8  # ahead of the caller, who thereby never feels a slow file, or the cache's commit
# Downloads that are begun and not yet handed on. There are many, so that one that must try again holds nothing up.
_FEWEST_AHEAD, _MOST_AHEAD, _BYTES_AHEAD = 32, 1024, 128 << 20
_SECONDS_BETWEEN_LOOKS = 0.1


@dataclass(slots=True)
class Photo:
    listing: Listing
    row: int
    download: Download | Fault | None = None  # if it has a URL

    def content(self) -> Content:
        """Raises a FaultError if there is none."""
        if isinstance(self.download, Fault):
            raise FaultError(self.download)
        return self.listing.content(self.row) if self.download is None else self.download.content

    @property
    def bytes_in_memory(self) -> int:
        return len(self.download.content) if isinstance(self.download, Download) else 0


def each_run(
    work: Callable[[list[Photo]], list[Result]],
    listings: Iterable[Listing],
    only_versions: bool = False,
    stop: Event | None = None,
) -> Generator[Result, None, None]:
    """Yields a result for every row. `work` gets a few rows at a time. With `only_versions`, downloads may be empty.

    Another thread can set `stop`, so that it need not wait for a slow server. This then raises a CancelledError.
    """
    with closing(_with_downloads(listings, only_versions, stop or Event())) as photos:
        first = list(islice(photos, 2))
        if len(first) < 2:  # a thread would only delay it
            yield from work(first)
            return
        threads = torch.get_num_threads()
        runs = _in_runs(chain(first, photos), threads)
        with closing(in_order(work, runs, threads, _RUNS_A_THREAD * threads)) as results:
            yield from chain.from_iterable(results)


def each_photo(
    work: Callable[[Photo], Result], listings: Iterable[Listing], only_versions: bool = False
) -> Generator[Result, None, None]:
    return each_run(lambda run: list(map(work, run)), listings, only_versions)


def each_content(work: Callable[[Content, Path], Result], listings: Iterable[Listing]) -> Iterator[Result | Fault]:
    """Yields for every row a result, or why its photo cannot be used."""

    def result_of(photo: Photo) -> Result | Fault:
        try:
            return work(photo.content(), photo.listing.path(photo.row))
        except FaultError as error:
            return error.fault.at(photo.listing.where(photo.row))

    return each_photo(result_of, listings)


def _in_runs(photos: Iterator[Photo], threads: int) -> Iterator[list[Photo]]:
    """The first runs are short, so that a few photos also reach every thread."""
    run, size, runs = [], 0, 0
    for photo in photos:
        run.append(photo)
        size += photo.bytes_in_memory
        if len(run) >= min(1 + runs // threads, _PHOTOS_A_RUN) or size >= _BYTES_A_RUN:
            yield run
            run, size, runs = [], 0, runs + 1
    if run:
        yield run


def _with_downloads(listings: Iterable[Listing], only_versions: bool, stop: Event) -> Generator[Photo, None, None]:
    """How far it looks ahead follows the size of the latest photos."""
    waiting: deque[tuple[list[Photo], list[str | None], Future[list[Download | Fault]] | None]] = deque()
    downloader, most_ahead = None, _FEWEST_AHEAD

    def finish_first() -> list[Photo]:
        nonlocal most_ahead
        photos, urls, coming = waiting.popleft()
        while coming is not None and not (coming.done() or stop.is_set()):
            wait([coming], _SECONDS_BETWEEN_LOOKS)
        if stop.is_set():
            raise CancelledError
        if coming is not None:
            arrived = dict(zip(_distinct(urls), coming.result(), strict=True))
            for photo, url in zip(photos, urls, strict=True):
                photo.download = arrived[url] if url else None
            fitting = _BYTES_AHEAD // max(1, *(photo.bytes_in_memory for photo in photos))
            most_ahead = max(min(fitting, 2 * most_ahead, _MOST_AHEAD), _FEWEST_AHEAD)
        return photos

    with ExitStack() as stack:
        every_row = (Photo(listing, row) for listing in listings for row in range(len(listing)))
        for photos in batched(every_row, _PHOTOS_A_RUN):
            urls, coming = [photo.listing.url(photo.row) for photo in photos], None
            if any(urls):
                from symnet_fast.downloads.downloader import Downloader  # a job with files alone spares its imports

                downloader = downloader or stack.enter_context(closing(Downloader(only_versions)))
                coming = downloader.start(_distinct(urls))
            waiting.append((photos, urls, coming))
            while waiting and (waiting[0][2] is None or len(waiting) * _PHOTOS_A_RUN >= most_ahead):
                yield from finish_first()
        while waiting:
            yield from finish_first()


def _distinct(urls: list[str | None]) -> list[str]:
    """The boxes of one photo share its download."""
    return list(dict.fromkeys(filter(None, urls)))
