"""What a user would run in place of `score`: the same photos through a classifier, each at its library's best."""

import importlib.util
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from symnet_fast.backbones.openvino_engine import has_bf16
from symnet_fast.model.config import BackboneRecord
from symnet_fast.tables.container import batched

_BATCH = 32


def rivals(record: BackboneRecord, photos: Sequence[Path]) -> dict[str, Callable[[], float]]:
    """Each gives its photos a second. Their weights are random, which changes no speed."""
    found: dict[str, Callable[[], float]] = {"timm with a DataLoader": partial(_timm_rate, record, photos)}
    if importlib.util.find_spec("ultralytics"):
        found["Ultralytics, YOLO11n-cls"] = partial(_ultralytics_rate, record.image_size, photos)
    return found


class _Photos(Dataset[torch.Tensor]):
    def __init__(self, record: BackboneRecord, photos: Sequence[Path]) -> None:
        self._photos = photos
        steps = [
            transforms.Resize((record.image_size,) * 2),
            transforms.ToTensor(),
            transforms.Normalize(record.mean, record.std),
        ]
        self._prepare = transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self._photos)

    def __getitem__(self, row: int) -> torch.Tensor:
        return self._prepare(Image.open(self._photos[row]).convert("RGB"))


@torch.inference_mode()
def _timm_rate(record: BackboneRecord, photos: Sequence[Path]) -> float:
    """The student's own architecture, channels-last, and in bf16 where the processor has it."""
    network: Any = timm.create_model(str(record.own_architecture), num_classes=64).eval()
    dtype = torch.bfloat16 if has_bf16() else torch.float32
    network.to(dtype=dtype, memory_format=torch.channels_last)
    loader = DataLoader(_Photos(record, photos), _BATCH, num_workers=max(torch.get_num_threads() // 2, 1))
    return _rate_of(len(network(batch.to(dtype, memory_format=torch.channels_last)).argmax(dim=1)) for batch in loader)


def _ultralytics_rate(side: int, photos: Sequence[Path]) -> float:
    """Its smallest classifier, as `predict` runs it. The settings keep it off the network."""
    threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as settings, mock.patch.dict(os.environ):
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=settings)
        model = importlib.import_module("ultralytics").YOLO("yolo11n-cls.yaml")
        # On a small machine it cuts the threads to one, for itself and for every later contender.
        model.predict(str(photos[0]), imgsz=side, verbose=False)
        torch.set_num_threads(threads)
        return _rate_of(
            len(model.predict(some, imgsz=side, batch=_BATCH, verbose=False))
            for some in batched(map(str, photos), _BATCH)
        )


def _rate_of(batch_sizes: Iterable[int]) -> float:
    """The first batch counts as start-up."""
    remaining = iter(batch_sizes)
    next(remaining)
    began = time.perf_counter()
    return sum(remaining) / (time.perf_counter() - began)
