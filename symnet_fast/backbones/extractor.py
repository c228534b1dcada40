"""Runs a backbone over image files, decoding them in parallel and skipping those whose features are cached."""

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

ON_ERROR = ("stop", "skip")

_WHOLE_IMAGE = (0.0, 0.0, 1.0, 1.0)


class Block(NamedTuple):
    rows: list[int]  # those that could be read
    features: NDArray[np.float32]
    faults: list[str]  # why the others were skipped


@dataclass
class _Image:
    """Either its pixels, or its features, or why it has neither."""

    digest: bytes = b""  # of the file and the box
    box: Box = _WHOLE_IMAGE
    pixels: NDArray[np.uint8] | None = None
    features: NDArray[np.float32] | None = None
    fault: str | None = None


class Extractor:
    def __init__(self, backbone: Backbone, device: torch.device, cache: bool, on_error: str) -> None:
        self.record, self.feature_dim = backbone.record, backbone.feature_dim
        self.skipped: list[int] = []
        self._backbone, self._device = backbone.to(device), device
        self._cache, self._on_error = cache, on_error
        self._half = device.type == "cuda"
        # A CPU is fastest on batches that fit its caches, and decoding ahead would only stall the backbone's threads.
        self._batch, self._ahead = (max(8, 2 * torch.get_num_threads()), 0) if device.type == "cpu" else (256, 2)

    def blocks(self, listing: Listing, rows: Sequence[int]) -> Iterator[Block]:
        """Yields the rows a batch at a time, in order."""
        with ExitStack() as stack:
            cache = stack.enter_context(closing(FeatureCache(self._cache_key()))) if self._cache else None
            pool = ThreadPoolExecutor(torch.get_num_threads())
            stack.callback(pool.shutdown, cancel_futures=True)
            waiting: deque[dict[int, Future[_Image]]] = deque()
            for start in range(0, len(rows), self._batch):
                batch = rows[start : start + self._batch]
                waiting.append({row: pool.submit(self._read, listing, row, cache) for row in batch})
                while len(waiting) > (self._ahead if start + self._batch < len(rows) else 0):
                    yield self._finish(listing, waiting.popleft(), cache)

    def _cache_key(self) -> str:
        facts = asdict(self.record) | {"probe": [f"{value:.2e}" for value in self.record.probe], "half": self._half}
        if self.record.pooling == "image":
            del facts["pooling"]  # caches from before there was a choice keep their key
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:20]

    def _read(self, listing: Listing, row: int, cache: FeatureCache | None) -> _Image:
        path = listing.path(row)
        try:
            content = images.read_bytes(path)
        except SymNetError as error:
            return _Image(fault=str(error))
        box = listing.boxes[row] if listing.boxes and self.record.pooling == "box" else None
        image = _Image(hashlib.sha256(content).digest() + (b"" if box is None else np.array(box, "<f8").tobytes()))
        image.features = None if cache is None else cache.get(image.digest)  # its errors are never skipped
        if image.features is None:
            try:
                image.box = _WHOLE_IMAGE if box is None else images.relative_box(content, path, box)
                image.pixels = images.decode(content, path, self.record.image_size, self.record.resize)
            except SymNetError as error:
                image.fault = str(error)
        return image

    def _finish(self, listing: Listing, futures: dict[int, Future[_Image]], cache: FeatureCache | None) -> Block:
        batch = {row: future.result() for row, future in futures.items()}
        faults = {row: listing.where(row) + image.fault for row, image in batch.items() if image.fault}
        if faults and self._on_error == "stop":
            raise SymNetError(f"{faults[min(faults)]}. To go on without such images, use --on-error skip")
        self.skipped += faults
        if new := [image for image in batch.values() if image.pixels is not None]:
            computed = self._run(new)
            for image, features in zip(new, computed, strict=True):
                image.features = features
            if cache is not None:
                cache.put(zip((image.digest for image in new), computed, strict=True))
        found = {row: image.features for row, image in batch.items() if image.features is not None}
        matrix = np.array(list(found.values()), np.float32).reshape(-1, self.feature_dim)
        return Block(list(found), matrix, list(faults.values()))

    @torch.no_grad()
    def _run(self, new: list[_Image]) -> NDArray[np.float32]:
        with torch.autocast(self._device.type, torch.float16, enabled=self._half):
            features = self._features(new).float()
        if self._half and not (finite := features.isfinite().all(dim=1)).all():
            features[~finite] = self._features(list(compress(new, (~finite).tolist())))
        return features.cpu().numpy()

    def _features(self, new: list[_Image]) -> Tensor:
        """Boxes of one file share a pass through the backbone."""
        files = [image.digest[: hashlib.sha256().digest_size] for image in new]
        distinct = {file: image.pixels for file, image in zip(files, new, strict=True) if image.pixels is not None}
        pixels = torch.from_numpy(np.stack(list(distinct.values()))).to(self._device)
        batch = pixels.permute(0, 3, 1, 2) / 255  # channels last, the faster layout
        owner = torch.tensor(list(map(list(distinct).index, files)), device=self._device)
        if self.record.pooling == "image":
            return self._backbone(batch)[owner]
        boxes = torch.tensor([image.box for image in new], dtype=torch.float64, device=self._device)
        return self._backbone.in_boxes(batch, owner, boxes).float()
