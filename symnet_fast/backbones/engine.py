"""What runs a backbone on decoded images, and the engine that is plain torch."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.backbones.backbone import Backbone, pooled_in_boxes
from symnet_fast.model.config import BackboneRecord


class Regions(NamedTuple):
    """The boxes of one file share its pass through the backbone."""

    pixels: NDArray[np.uint8]  # [B, S, S, 3]
    image: list[int]  # [N] each region's place in `pixels`
    boxes: NDArray[np.float64]  # [N, 4] as `pooled_in_boxes` takes them; unused if the backbone pools whole images

    def only(self, regions: slice) -> "Regions":
        if len(self.image[regions]) == len(self.image):
            return self
        used, places = np.unique(self.image[regions], return_inverse=True)
        return Regions(self.pixels[used], places.tolist(), self.boxes[regions])


class Engine(Protocol):
    """Threads may share one."""

    name: str
    precision: str
    record: BackboneRecord
    feature_dim: int
    images_at_once: int
    has_streams: bool  # calls from several threads run side by side, each on a core of its own

    def features(self, regions: Regions, alone: bool) -> NDArray[np.float32]:
        """[N, F]. A call that comes `alone` may take every core."""


class TorchEngine:
    name, has_streams = "torch", False

    def __init__(self, backbone: Backbone, device: torch.device, in_fp32: bool) -> None:
        self.record, self.feature_dim = backbone.record, backbone.feature_dim
        self._backbone, self._device = backbone.to(device), device
        self.precision = "fp16" if device.type == "cuda" and not in_fp32 else "fp32"
        # A CPU is fastest on batches that fit its caches.
        self.images_at_once = max(8, 2 * torch.get_num_threads()) if device.type == "cpu" else 256
        self._regions_that_fit = sys.maxsize  # in the device's memory, as far as is known

    @torch.no_grad()
    def features(self, regions: Regions, alone: bool) -> NDArray[np.float32]:
        """After running out of memory, it takes half as many at once from then on."""
        parts, done = [], 0
        while done < len(regions.image):
            part = regions.only(slice(done, done + self._regions_that_fit))
            try:
                parts.append(self._checked(part))
                done += len(part.image)
            except torch.OutOfMemoryError:
                if len(part.image) == 1:
                    raise
                self._regions_that_fit = len(part.image) // 2
        return np.concatenate(parts)

    def _checked(self, regions: Regions) -> NDArray[np.float32]:
        features = self._run(regions, in_fp16=self.precision == "fp16")
        if self.precision == "fp16" and not (finite := features.isfinite().all(dim=1)).all():
            features[~finite] = self._run(regions, in_fp16=False)[~finite]
        return features.cpu().numpy()

    def _run(self, regions: Regions, in_fp16: bool) -> Tensor:
        images = as_images(torch.from_numpy(regions.pixels).to(self._device))
        image = torch.tensor(regions.image, device=self._device)
        with _computing_on(self._device, in_fp16):
            if self.record.pooling == "image":
                return self._backbone(images)[image].float()
            maps = self._backbone.maps(self._backbone.normalised(images))
        return pooled_in_boxes(maps, image, torch.from_numpy(regions.boxes), self.record.spreads)


@contextmanager
def _computing_on(device: torch.device, in_fp16: bool) -> Iterator[None]:
    """Unless told otherwise, cuDNN rounds the operands of an fp32 convolution to TF32, which has fp16's digits."""
    with ExitStack() as stack:
        stack.enter_context(torch.autocast(device.type, torch.float16, enabled=in_fp16))
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        if device.type == "cuda" and not in_fp16:
            stack.enter_context(_tf32_switches)
            for operator in (torch.backends.cudnn.conv, torch.backends.cuda.matmul):  # type: ignore[attr-defined]
                stack.callback(setattr, operator, "fp32_precision", operator.fp32_precision)
                operator.fp32_precision = "ieee"
        yield


_tf32_switches = threading.Lock()  # which are the whole process's


def as_images(pixels: Tensor) -> Tensor:
    """What a Backbone takes. The channels stay last in memory, which is the faster layout."""
    return pixels.permute(0, 3, 1, 2).float() / 255
