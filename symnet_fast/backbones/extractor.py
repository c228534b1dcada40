"""Feeds an engine: it decodes images in parallel, and skips those whose features are cached."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, islice
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.backbones.engine import Engine, Regions
from symnet_fast.errors import SymNetError
from symnet_fast.features import images
from symnet_fast.features.boxes import WHOLE_IMAGE, Box
from symnet_fast.features.cache import Connection, FeatureCache
from symnet_fast.features.colour import needs_converting
from symnet_fast.features.listing import Listing

Item = TypeVar("Item")
Result = TypeVar("Result")

_BLOCK_ROWS_A_THREAD = 32  # a block is saved to the cache at once


class Block(NamedTuple):
    rows: list[int]  # those that could be read
    features: NDArray[np.float32]
    faults: dict[int, str]  # why each of the others could not


@dataclass
class _Image:
    """Either its pixels, or its features, or why it has neither."""

    row: int
    identity: object = None  # the same for all boxes of one file
    cache_key: bytes = b""  # of the file's bytes and the box; empty unless the cache should get its features
    box: Box = WHOLE_IMAGE
    pixels: NDArray[np.uint8] | None = None
    features: NDArray[np.float32] | None = None
    fault: str | None = None


class Extractor:
    """Threads may share one."""

    def __init__(self, engine: Engine, cache: bool, began_with_few: bool) -> None:
        """A job that began with many images runs its last few the same way, which spares it a second compilation."""
        self.engine, self.record, self.feature_dim = engine, engine.record, engine.feature_dim
        self._cache = FeatureCache(self._cache_names(), self.feature_dim) if cache else None
        self._began_with_few = began_with_few

    def blocks(self, listing: Listing, rows: Sequence[int]) -> Iterator[Block]:
        """Yields the rows a few at a time, in order."""
        engine, threads = self.engine, torch.get_num_threads()
        with ExitStack() as stack:
            cache = None if self._cache is None else stack.enter_context(closing(self._cache.connect()))
            read = partial(self._read, listing, cache)
            if len(rows) == 1:  # a thread would only delay it
                yield self._block(listing, self._computed([read(rows[0])], alone=True), cache)
                return
            # With twice as many threads as streams, one decodes while another waits for its results.
            pool, size = ThreadPoolExecutor(threads * (2 if engine.has_streams else 1)), engine.images_at_once
            stack.callback(pool.shutdown, cancel_futures=True)
            if engine.has_streams:
                alone = self._began_with_few and are_few(len(rows))
                files = (list(boxes) for _, boxes in groupby(rows, listing.identity))
                runs = (chain.from_iterable(run) for run in _batched(files, size))
                done = _in_order(pool, lambda run: self._computed([*map(read, run)], alone), runs, 8 * threads)
                batches = _batched(chain.from_iterable(done), _BLOCK_ROWS_A_THREAD * threads)
            else:
                decoded = _batched(_in_order(pool, read, rows, 2 * size), size)
                batches = (self._computed(batch, alone=True) for batch in decoded)
            for batch in batches:
                yield self._block(listing, batch, cache)

    def _cache_names(self) -> list[str]:
        """Its own, and then those whose features were computed more finely, which serve as well."""
        records = (self.record, replace(self.record, jpeg_margin=2))
        precisions = (self.engine.precision, "fp32")
        names = (
            record.cache_key(half=precision == "fp16", **({"bf16": True} if precision == "bf16" else {}))
            for precision in precisions
            for record in records
        )
        return list(dict.fromkeys(names))

    def _read(self, listing: Listing, cache: Connection | None, row: int) -> _Image:
        record, image, path = self.record, _Image(row, listing.identity(row)), listing.path(row)
        box = listing.boxes[row] if listing.boxes and record.pooling == "box" else None
        try:
            content = listing.content(row)
            with images.opened(content, path) as photo:
                if cache is not None and isinstance(content, bytes):
                    image.identity = hashlib.sha256(content).digest()
                    key = _cache_key(image.identity, box, needs_converting(photo))
                    if (features := cache.get(key)) is not None:
                        return _Image(row, features=features)
                    image.cache_key = key
                if box is not None and isinstance(content, bytes):
                    image.box = images.relative_box(content, path, box)
                image.pixels = images.squared(photo, path, record.image_size, record.resize, record.jpeg_margin)
        except SymNetError as error:
            image.fault = str(error)
        return image

    def _computed(self, batch: list[_Image], alone: bool) -> list[_Image]:
        if files := {image.identity: image.pixels for image in batch if image.pixels is not None}:
            new, place = [image for image in batch if image.pixels is not None], {key: i for i, key in enumerate(files)}
            owners, boxes = [place[image.identity] for image in new], np.array([image.box for image in new])
            computed = self.engine.features(Regions(np.stack(list(files.values())), owners, boxes), alone)
            for image, features in zip(new, computed, strict=True):
                image.pixels, image.features = None, features
        return batch

    def _block(self, listing: Listing, batch: list[_Image], cache: Connection | None) -> Block:
        found = [(image, image.features) for image in batch if image.features is not None]
        if cache is not None:
            cache.put([(image.cache_key, features) for image, features in found if image.cache_key])
        matrix = np.array([features for _, features in found], np.float32).reshape(-1, self.feature_dim)
        faults = {image.row: listing.where(image.row) + image.fault for image in batch if image.fault}
        return Block([image.row for image, _ in found], matrix, faults)


def _cache_key(digest: bytes, box: Box | None, is_converted: bool) -> bytes:
    """Release 0.1.0 ignored colour profiles, so what it cached for a photo that needs converting must not be found."""
    of_box = b"" if box is None else np.array(box, "<f8").tobytes()
    return digest + of_box + (b"sRGB" if is_converted else b"")


def are_few(count: int) -> bool:
    """Whether so many images are done sooner one after another on all cores, than in a batch on each core."""
    return count <= 2 * torch.get_num_threads()


def _in_order(pool: Executor, work: Callable[[Item], Result], items: Iterable[Item], most: int) -> Iterator[Result]:
    """As `Executor.map`, but with at most `most` items under way."""
    waiting: deque[Future[Result]] = deque()
    for item in items:
        waiting.append(pool.submit(work, item))
        if len(waiting) == most:
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()


def _batched(items: Iterator[Item], size: int) -> Iterator[list[Item]]:
    return iter(lambda: list(islice(items, size)), [])
