"""Seeded inputs on which a file is traced and checked, with the features that Python makes of them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.backbones.engine import as_images
from symnet_fast.exporting.request import Request
from symnet_fast.features.images import decode

_OTHER_PHOTOS = ((37, 53), (333, 251), (960, 1280))  # heights and widths


def example(request: Request, rows: int) -> Tensor:
    """Photos, images, or features on the scale of the training data."""
    generator = torch.Generator().manual_seed(rows)
    if request.input == "pixels":
        side = request.row_shape[1]
        return _photos(rows, side * 3 // 2 + 1, side * 2 + 3)
    if request.input == "images":
        return torch.rand(rows, *request.row_shape, generator=generator)
    mean, scale = request.contents.mean_and_scale()
    return (mean.cpu() + torch.randn(rows, len(mean), generator=generator) / scale.cpu()).float()


def checks(request: Request, batches: tuple[int, ...]) -> Iterator[tuple[Tensor, Tensor]]:
    """Inputs, and their features."""
    backbone, inputs = request.backbone, [example(request, rows) for rows in batches]
    if backbone is None or request.input == "images":
        yield from ((own, own if backbone is None else backbone(own)) for own in inputs)
        return
    side, resize = backbone.record.image_size, backbone.record.resize
    for photos in (*inputs, *(_photos(1, *size) for size in ((side, side), *_OTHER_PHOTOS))):
        squares = np.stack([decode(Image.fromarray(photo), Path("sample"), side, resize) for photo in photos.numpy()])
        yield photos, backbone(as_images(torch.from_numpy(squares)))


def _photos(count: int, height: int, width: int) -> Tensor:
    """Shading, sharp patches and grain, so that a wrong filter, crop or order of channels changes the features."""
    generator = torch.Generator().manual_seed(height)
    shading = F.interpolate(torch.rand(count, 3, 3, 4, generator=generator), (height, width), mode="bilinear")
    patches = F.interpolate(torch.rand(count, 3, 11, 13, generator=generator), (height, width))
    grain = torch.rand(count, 3, height, width, generator=generator)
    return (255 * (0.45 * shading + 0.4 * patches + 0.15 * grain)).permute(0, 2, 3, 1).to(torch.uint8).contiguous()
