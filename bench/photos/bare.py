"""A job's two main stages by themselves, each on every core: what the job would reach if nothing else cost time."""

import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from symnet_fast.backbones.engine import Engine, Regions
from symnet_fast.features import images
from symnet_fast.features.boxes import WHOLE_IMAGE
from symnet_fast.model.config import BackboneRecord
from symnet_fast.tables.container import batched

_PHOTOS_A_TASK = 16


def decoder_rate(record: BackboneRecord, photos: Sequence[Path]) -> float:
    """From files to the pixels that the engine takes."""
    return _rate(lambda path: _decoded(record, path), photos)


def scaled_decoding_rate(record: BackboneRecord, photos: Sequence[Path]) -> float:
    """libjpeg-turbo alone, as Pillow ships it, at the scale that a job takes."""
    least = images.least_jpeg_side(record.image_size, record.resize, record.jpeg_margin)

    def decode(path: Path) -> None:
        with Image.open(path) as image:
            image.draft(None, (least, least))
            image.load()

    return _rate(decode, photos)


def engine_rate(engine: Engine, photos: Sequence[Path]) -> float:
    count = engine.images_at_once
    pixels = np.stack([_decoded(engine.record, path) for path in photos[:count]])
    regions, calls = Regions(pixels, list(range(count)), np.array([WHOLE_IMAGE] * count)), len(photos) // count
    engine.features(regions, alone=False)
    callers = 2 * torch.get_num_threads() if engine.has_streams else 1
    return calls * count / _seconds(lambda _: engine.features(regions, alone=False), range(calls), callers)


def _decoded(record: BackboneRecord, path: Path) -> Any:
    return images.decode(path.read_bytes(), path, record.image_size, record.resize, record.jpeg_margin)


def _rate(work: Callable[[Path], object], photos: Sequence[Path]) -> float:
    def run(some: list[Path]) -> None:
        for path in some:
            work(path)

    return len(photos) / _seconds(run, batched(photos, _PHOTOS_A_TASK), torch.get_num_threads())


def _seconds(work: Callable[[Any], object], items: Iterable[Any], threads: int) -> float:
    began = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        for _ in pool.map(work, items):
            pass
    return time.perf_counter() - began
