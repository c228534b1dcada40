"""Varies a student's photos in geometry alone. Another colour would change a tag, and so may a mirror image."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_ZOOMS = (0.75, 1.05)  # the share of the photo's side that a view covers
_MOST_STRETCH, _MOST_OVERHANG, _MOST_TURN = 0.12, 0.03, math.radians(6)
# Views are smaller than photos by about their mean zoom. That saves time, and things keep the size that they will have.
_SHARE_OF_SIDE = 7 / 8


def varied(images: Tensor, random: np.random.Generator, keeps_size: bool = False) -> Tensor:
    """Returns a zoomed, shifted and turned view of each of `images [B, 3, S, S]`, with its channels last in memory."""
    count = len(images)
    side = images.shape[2] if keeps_size else round(images.shape[2] * _SHARE_OF_SIDE)
    zoom = random.uniform(*_ZOOMS, count)
    stretch = np.exp(random.uniform(-_MOST_STRETCH, _MOST_STRETCH, count))
    width, height = zoom * stretch, zoom / stretch
    across, down = (random.uniform(-1, 1, count) * (np.abs(1 - extent) + _MOST_OVERHANG) for extent in (width, height))
    turn = random.uniform(-_MOST_TURN, _MOST_TURN, count)
    cos, sin = np.cos(turn), np.sin(turn)
    affine = np.array([[width * cos, -height * sin, across], [width * sin, height * cos, down]], np.float32)
    grid = F.affine_grid(torch.from_numpy(affine).permute(2, 0, 1).to(images.device), [count, 3, side, side], False)
    views = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return views.contiguous(memory_format=torch.channels_last)
