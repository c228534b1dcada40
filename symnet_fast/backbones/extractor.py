"""Runs a backbone over images, decoding them in parallel and skipping those whose features are cached."""

import hashlib
import json
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.backbones.backbone import Backbone
from symnet_fast.errors import SymNetError
from symnet_fast.features import images
from symnet_fast.features.boxes import Box
from symnet_fast.features.cache import FeatureCache
from symnet_fast.features.listing import Listing

_WHOLE_IMAGE = (0.0, 0.0, 1.0, 1.0)


class Block(NamedTuple):
    rows: list[int]  # those that could be read
    features: NDArray[np.float32]
    faults: dict[int, str]  # why each of the others could not


@dataclass
class _Image:
    """Either its pixels, or its features, or why it has neither."""

    identity: object = None  # the same for all boxes of one file
    cache_key: bytes = b""  # of the file's bytes and the box
    box: Box = _WHOLE_IMAGE
    pixels: NDArray[np.uint8] | None = None
    features: NDArray[np.float32] | None = None
    fault: str | None = None


class Extractor:
    """Threads may share one."""

    def __init__(self, backbone: Backbone, device: torch.device, cache: bool) -> None:
        self.record, self.feature_dim = backbone.record, backbone.feature_dim
        self._backbone, self._device, self._cache = backbone.to(device), device, cache
        self._half = device.type == "cuda"
        # A CPU is fastest on batches that fit its caches, and decoding ahead would only stall the backbone's threads.
        self._batch, self._ahead = (max(8, 2 * torch.get_num_threads()), 0) if device.type == "cpu" else (256, 2)

    def blocks(self, listing: Listing, rows: Sequence[int]) -> Iterator[Block]:
        """Yields the rows a batch at a time, in order."""
        with ExitStack() as stack:
            cache = stack.enter_context(closing(FeatureCache(self._cache_name()))) if self._cache else None
            if len(rows) == 1:  # a thread would only delay it
                yield self._finish(listing, {rows[0]: self._read(listing, rows[0], cache)}, cache)
                return
            pool = ThreadPoolExecutor(torch.get_num_threads())
            stack.callback(pool.shutdown, cancel_futures=True)
            waiting: deque[dict[int, Future[_Image]]] = deque()
            for start in range(0, len(rows), self._batch):
                batch = rows[start : start + self._batch]
                waiting.append({row: pool.submit(self._read, listing, row, cache) for row in batch})
                while len(waiting) > (self._ahead if start + self._batch < len(rows) else 0):
                    yield self._finish(listing, {row: read.result() for row, read in waiting.popleft().items()}, cache)

    def _cache_name(self) -> str:
        facts = asdict(self.record) | {"probe": [f"{value:.2e}" for value in self.record.probe], "half": self._half}
        if self.record.pooling == "image":
            del facts["pooling"]  # caches from before there was a choice keep their key
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:20]

    def _read(self, listing: Listing, row: int, cache: FeatureCache | None) -> _Image:
        try:
            content = listing.content(row)
        except SymNetError as error:
            return _Image(fault=str(error))
        box = listing.boxes[row] if listing.boxes and self.record.pooling == "box" else None
        image, path = _Image(listing.names[row]), listing.path(row)
        if cache is not None and isinstance(content, bytes):
            image.identity = digest = hashlib.sha256(content).digest()
            image.cache_key = digest + (b"" if box is None else np.array(box, "<f8").tobytes())
            image.features = cache.get(image.cache_key)  # its errors are never skipped
        if image.features is None:
            try:
                if box is not None and isinstance(content, bytes):
                    image.box = images.relative_box(content, path, box)
                image.pixels = images.decode(content, path, self.record.image_size, self.record.resize)
            except SymNetError as error:
                image.fault = str(error)
        return image

    def _finish(self, listing: Listing, batch: dict[int, _Image], cache: FeatureCache | None) -> Block:
        if new := [image for image in batch.values() if image.pixels is not None]:
            computed = self._run(new)
            for image, features in zip(new, computed, strict=True):
                image.features = features
            if cache is not None:
                cache.put((image.cache_key, row) for image, row in zip(new, computed, strict=True) if image.cache_key)
        found = {row: image.features for row, image in batch.items() if image.features is not None}
        matrix = np.array(list(found.values()), np.float32).reshape(-1, self.feature_dim)
        return Block(
            list(found), matrix, {row: listing.where(row) + each.fault for row, each in batch.items() if each.fault}
        )

    @torch.no_grad()
    def _run(self, new: list[_Image]) -> NDArray[np.float32]:
        with torch.autocast(self._device.type, torch.float16, enabled=self._half):
            features = self._features(new).float()
        if self._half and not (finite := features.isfinite().all(dim=1)).all():
            features[~finite] = self._features(list(compress(new, (~finite).tolist())))
        return features.cpu().numpy()

    def _features(self, new: list[_Image]) -> Tensor:
        """Boxes of one file share a pass through the backbone."""
        files = [image.identity for image in new]
        distinct = {file: image.pixels for file, image in zip(files, new, strict=True) if image.pixels is not None}
        pixels = torch.from_numpy(np.stack(list(distinct.values()))).to(self._device)
        batch = pixels.permute(0, 3, 1, 2) / 255  # channels last, the faster layout
        owner = torch.tensor(list(map(list(distinct).index, files)), device=self._device)
        if self.record.pooling == "image":
            return self._backbone(batch)[owner]
        boxes = torch.tensor([image.box for image in new], dtype=torch.float64, device=self._device)
        return self._backbone.in_boxes(batch, owner, boxes).float()
