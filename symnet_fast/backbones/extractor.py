"""Runs a backbone over images: it decodes images in parallel, and skips those whose features are cached."""

import hashlib
import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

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
from symnet_fast.features.reading import Photo, each_run
from symnet_fast.features.versions import Version, version_of
from symnet_fast.model.config import BackboneRecord
from symnet_fast.threads import in_order

_MOST_ROWS_A_BATCH = 1024  # of the engine, counting those that it need not compute
_MOST_THAT_ARE_FEW = 16
# What a precision adds to the cache's key. Released caches depend on these.
_PRECISION_FACTS = {"fp32": {"half": False}, "fp16": {"half": True}, "bf16": {"half": False, "bf16": True}}
# Release 0.1.0 ignored colour profiles, so what it cached for a photo that needs converting must not be found.
_CONVERTED = b"sRGB"


class Block(NamedTuple):
    """What became of one listing."""

    listing: Listing
    rows: list[int]  # those that could be read
    features: NDArray[np.float32]
    faults: dict[int, Fault]  # why each of the others could not
    versions: list[Version]  # of every row, as it was read


@dataclass(slots=True)
class _Image:
    """Either its pixels, or its features, or why it has neither."""

    version: Version
    identity: object = None  # the same for all boxes of one file
    content: images.Content = b""  # until it is decoded
    cache_key: bytes = b""  # of the file's bytes and the box; empty where the cache plays no part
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

    def load(self, listing: Listing | None = None, count: int | None = None) -> Engine:
        """Returns the engine, which the first call makes to suit its listing, or a job of `count` that starts so."""
        with self.loading:
            if self.engine is None:
                has_boxes = listing is not None and listing.boxes is not None
                self._began_with_few = listing is None or _are_few(count or len(listing))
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
        block = self.block(listing)
        for fault in block.faults.values():
            raise FaultError(fault)
        return block.features

    def block(self, listing: Listing) -> Block:
        (block,) = self.blocks([listing])
        return block

    def blocks(self, listings: Iterable[Listing], stop: threading.Event | None = None) -> Generator[Block, None, None]:
        """Yields one for each listing. The work runs on from one into the next, so that short ones cost nothing."""
        remaining, begun, count = iter(listings), deque[Listing](), 0
        while _are_few(count) and (listing := next(remaining, None)) is not None:
            begun.append(listing)
            count += len(listing)
        if not begun:
            return
        engine = self.load(begun[0], count)

        def noting_each() -> Iterator[Listing]:
            for listing in remaining:
                begun.append(listing)
                yield listing

        # A job that began with many images runs its last few the same way, to spare a second compilation.
        alone = self._began_with_few and _are_few(count)
        with closing(self._images(engine, chain(list(begun), noting_each()), alone, stop)) as results:
            done: list[_Image] = []
            for batch in chain([[]], results, [[]]):  # a listing may be empty
                done += batch
                while begun and len(done) >= (rows := len(begun[0])):
                    yield _block(engine, begun.popleft(), done[:rows])
                    del done[:rows]

    def _images(
        self, engine: Engine, listings: Iterable[Listing], alone: bool, stop: threading.Event | None
    ) -> Generator[list[_Image], None, None]:
        """Some threads read and decode, others wait for the engine, and one writes to the cache."""
        with ExitStack() as stack:
            cache = None if self._cache is None else stack.enter_context(closing(self._cache.connect()))
            read = partial(_read, engine.record, cache)
            decoded = stack.enter_context(closing(each_run(read, listings, stop=stop)))
            batches = _in_batches(decoded, engine.images_at_once)
            compute = partial(_computed, engine, cache, alone)
            if engine.has_streams and not alone:
                callers = 2 * torch.get_num_threads()  # so that each stream finds its next batch waiting
                yield from stack.enter_context(closing(in_order(compute, batches, callers, 2 * callers)))
            else:
                yield from map(compute, batches)


def _read(record: BackboneRecord, cache: Connection | None, run: list[Photo]) -> list[_Image]:
    """One look-up serves the whole run, because most of its cost is that of locking the cache's file."""
    read = [_with_content(record, photo, is_hashed=cache is not None) for photo in run]
    keys = [image.cache_key + ending for image in read if image.cache_key for ending in (b"", _CONVERTED)]
    cached = cache.get(keys) if cache is not None and keys else {}
    for photo, image in zip(run, read, strict=True):
        try:
            if image.fault is None:
                _decode(record, photo, image, cached)
        except FaultError as error:
            image.fault = error.fault.at(photo.listing.where(photo.row))
        image.content = b""
    return read


def _with_content(record: BackboneRecord, photo: Photo, is_hashed: bool) -> _Image:
    image = _Image(version_of(photo), photo.listing.identity(photo.row))
    try:
        image.content = photo.content()
    except FaultError as error:
        image.fault = error.fault.at(photo.listing.where(photo.row))
        return image
    if is_hashed and isinstance(image.content, bytes):
        image.identity, box = hashlib.sha256(image.content).digest(), _box_of(record, photo)
        image.cache_key = image.identity + (b"" if box is None else np.array(box, "<f8").tobytes())
    return image


def _decode(record: BackboneRecord, photo: Photo, image: _Image, cached: dict[bytes, NDArray[np.float32]]) -> None:
    """Gives the image its pixels, unless its features are cached."""
    path = photo.listing.path(photo.row)
    with images.opened(image.content, path) as opened:
        if image.cache_key and needs_converting(opened):
            image.cache_key += _CONVERTED
        image.features = cached.get(image.cache_key)
        if image.features is not None:
            return
        if (box := _box_of(record, photo)) is not None:
            image.box = images.relative_box(opened, path, box)
        image.pixels = images.squared(opened, path, record.image_size, record.resize, record.jpeg_margin)


def _box_of(record: BackboneRecord, photo: Photo) -> Box | None:
    boxes = photo.listing.boxes
    return boxes[photo.row] if boxes and record.pooling == "box" else None


def _in_batches(decoded: Iterable[_Image], files_at_once: int) -> Iterator[list[_Image]]:
    """Each has as many files to compute as the engine takes, with all their boxes, and the rows between them."""
    batch, files = list[_Image](), set[object]()
    for image in decoded:
        is_new = image.pixels is not None and image.identity not in files
        if (is_new and len(files) == files_at_once) or len(batch) >= _MOST_ROWS_A_BATCH:
            yield batch
            batch, files = [], set()
        batch.append(image)
        if image.pixels is not None:
            files.add(image.identity)
    if batch:
        yield batch


def _computed(engine: Engine, cache: Connection | None, alone: bool, batch: list[_Image]) -> list[_Image]:
    """Returns the batch, with features in the place of pixels."""
    decoded = [image for image in batch if image.pixels is not None]
    files = {image.identity: image.pixels for image in batch if image.pixels is not None}
    if decoded:
        places = {identity: place for place, identity in enumerate(files)}
        owners = [places[image.identity] for image in decoded]
        regions = Regions(np.stack(list(files.values())), owners, np.array([image.box for image in decoded]))
        matrix = engine.features(regions, alone)
        for image, features in zip(decoded, matrix, strict=True):
            image.pixels = None
            image.features = features
        if cache is not None:
            cache.put((image.cache_key, row) for image, row in zip(decoded, matrix, strict=True) if image.cache_key)
    return batch


def _block(engine: Engine, listing: Listing, results: list[_Image]) -> Block:
    rows = [row for row, image in enumerate(results) if image.features is not None]
    matrix = np.array([results[row].features for row in rows], np.float32).reshape(-1, engine.feature_dim)
    faults = {row: image.fault for row, image in enumerate(results) if image.fault}
    return Block(listing, rows, matrix, faults, [image.version for image in results])


def _cache_names(engine: Engine) -> list[str]:
    """Returns the engine's own, and then those whose features were computed more finely, which serve as well."""
    records = (engine.record, replace(engine.record, jpeg_margin=2))
    precisions = (_PRECISION_FACTS[engine.precision], _PRECISION_FACTS["fp32"])
    return list(dict.fromkeys(record.cache_key(**facts) for facts in precisions for record in records))


def _are_few(count: int) -> bool:
    """Whether so many images are done sooner one after another on all cores, than in a batch on each core."""
    return count <= min(2 * torch.get_num_threads(), _MOST_THAT_ARE_FEW)
