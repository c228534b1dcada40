"""Runs a backbone over images: it decodes images in parallel, and skips those whose features are cached."""

import hashlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.backbones.engine import Engine, Regions
from symnet_fast.backbones.engines import choose_engine
from symnet_fast.backbones.spec import BackboneSpec
from symnet_fast.errors import log
from symnet_fast.faults import Fault, FaultError
from symnet_fast.features import images
from symnet_fast.features.boxes import WHOLE_IMAGE, Box
from symnet_fast.features.cache import Connection, FeatureCache
from symnet_fast.features.colour import needs_converting
from symnet_fast.features.listing import Listing
from symnet_fast.model.config import BackboneRecord
from symnet_fast.tables.container import batched

Item = TypeVar("Item")
Result = TypeVar("Result")

_BLOCK_ROWS_A_THREAD = 32  # a block is saved to the cache at once
# What a precision adds to the cache's key. Released caches depend on these.
_PRECISION_FACTS = {"fp32": {"half": False}, "fp16": {"half": True}, "bf16": {"half": False, "bf16": True}}


class Block(NamedTuple):
    rows: list[int]  # those that could be read
    features: NDArray[np.float32]
    faults: dict[int, Fault]  # why each of the others could not


@dataclass
class _Image:
    """Either its pixels, or its features, or why it has neither."""

    row: int
    identity: object = None  # the same for all boxes of one file
    cache_key: bytes = b""  # of the file's bytes and the box; empty unless the cache should get its features
    box: Box = WHOLE_IMAGE
    pixels: NDArray[np.uint8] | None = None
    features: NDArray[np.float32] | None = None
    fault: Fault | None = None


class Extractor:
    """Runs a backbone, which loads when an image first needs it and stays loaded. Threads may share one."""

    def __init__(self, spec: BackboneSpec) -> None:
        self.spec = spec
        self.engine: Engine | None = None
        self.loading = threading.Lock()
        self._cache: FeatureCache | None = None
        self._began_with_few = True

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle leaves the loaded backbone out."""
        return Extractor, (self.spec,)

    def load(self, listing: Listing | None = None) -> Engine:
        """Returns the engine, which the first call makes to suit its listing."""
        with self.loading:
            if self.engine is None:
                has_boxes = listing is not None and listing.boxes is not None
                self._began_with_few = listing is None or _are_few(len(listing))
                engine = choose_engine(self.spec.for_boxes() if has_boxes else self.spec, self._began_with_few)
                log.info(f"The backbone {engine.record.name} runs on {engine.name}, in {engine.precision}.")
                if self.spec.request.cache:
                    self._cache = FeatureCache(_cache_names(engine), engine.feature_dim)
                self.engine = engine
            return self.engine

    def without_cache(self) -> "Extractor":
        """Returns one that shares the loaded backbone, and computes every photo."""
        uncached = Extractor(self.spec)
        uncached.engine = self.load()
        return uncached

    def features(self, listing: Listing) -> NDArray[np.float32]:
        """Returns a row for every image. One that cannot be read is an error."""
        matrices = []
        for block in self.blocks(listing, range(len(listing))):
            for fault in block.faults.values():
                raise FaultError(fault)
            matrices.append(block.features)
        return np.concatenate(matrices)

    def blocks(self, listing: Listing, rows: Sequence[int]) -> Iterator[Block]:
        """Yields the rows a few at a time, in order."""
        engine = self.load(listing)
        threads = torch.get_num_threads()
        with ExitStack() as stack:
            cache = None if self._cache is None else stack.enter_context(closing(self._cache.connect()))
            read = partial(_read, engine.record, listing, cache)
            if len(rows) == 1:  # a thread would only delay it
                yield _block(engine, _computed(engine, [read(rows[0])], alone=True), cache)
                return
            # With twice as many threads as streams, one decodes while another waits for its results.
            pool = ThreadPoolExecutor(threads * (2 if engine.has_streams else 1))
            size = engine.images_at_once
            stack.callback(pool.shutdown, cancel_futures=True)
            if engine.has_streams:
                # A job that began with many images runs its last few the same way, to spare a second compilation.
                alone = self._began_with_few and _are_few(len(rows))
                files = (list(boxes) for _, boxes in groupby(rows, listing.identity))
                runs = (chain.from_iterable(run) for run in batched(files, size))
                done = _in_order(pool, lambda run: _computed(engine, [*map(read, run)], alone), runs, 8 * threads)
                batches = batched(chain.from_iterable(done), _BLOCK_ROWS_A_THREAD * threads)
            else:
                decoded = batched(_in_order(pool, read, rows, 2 * size), size)
                batches = (_computed(engine, batch, alone=True) for batch in decoded)
            for batch in batches:
                yield _block(engine, batch, cache)


def _read(record: BackboneRecord, listing: Listing, cache: Connection | None, row: int) -> _Image:
    image = _Image(row, listing.identity(row))
    path = listing.path(row)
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
            if box is not None:
                image.box = images.relative_box(photo, path, box)
            image.pixels = images.squared(photo, path, record.image_size, record.resize, record.jpeg_margin)
    except FaultError as error:
        image.fault = error.fault.at(listing.where(row))
    return image


def _computed(engine: Engine, batch: list[_Image], alone: bool) -> list[_Image]:
    """Returns the batch, with features in the place of pixels."""
    decoded = [image for image in batch if image.pixels is not None]
    files = {image.identity: image.pixels for image in batch if image.pixels is not None}
    if decoded:
        places = {identity: place for place, identity in enumerate(files)}
        owners = [places[image.identity] for image in decoded]
        regions = Regions(np.stack(list(files.values())), owners, np.array([image.box for image in decoded]))
        for image, features in zip(decoded, engine.features(regions, alone), strict=True):
            image.pixels = None
            image.features = features
    return batch


def _block(engine: Engine, batch: list[_Image], cache: Connection | None) -> Block:
    found = [(image, image.features) for image in batch if image.features is not None]
    if cache is not None:
        cache.put([(image.cache_key, features) for image, features in found if image.cache_key])
    matrix = np.array([features for _, features in found], np.float32).reshape(-1, engine.feature_dim)
    faults = {image.row: image.fault for image in batch if image.fault}
    return Block([image.row for image, _ in found], matrix, faults)


def _cache_names(engine: Engine) -> list[str]:
    """Returns the engine's own, and then those whose features were computed more finely, which serve as well."""
    records = (engine.record, replace(engine.record, jpeg_margin=2))
    precisions = (_PRECISION_FACTS[engine.precision], _PRECISION_FACTS["fp32"])
    return list(dict.fromkeys(record.cache_key(**facts) for facts in precisions for record in records))


def _cache_key(digest: bytes, box: Box | None, is_converted: bool) -> bytes:
    """Release 0.1.0 ignored colour profiles, so what it cached for a photo that needs converting must not be found."""
    of_box = b"" if box is None else np.array(box, "<f8").tobytes()
    return digest + of_box + (b"sRGB" if is_converted else b"")


def _are_few(count: int) -> bool:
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
