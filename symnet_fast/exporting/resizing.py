"""Pillow's resizing in built-in operators, so that an export sees the pixels that `features/images.py` gives Python.

The runtimes' own filters differ from Pillow's, and from one another. As in Pillow, the width is resized first and then
the height, and each pass is rounded to 8 bits. A pass is a product with a banded matrix: each block of outputs reads
only its own window of the input. Sizes stay symbolic, so TorchScript compiles this and torch.export traces it.

An output is its nearest input plus a weighted sum of the steps between neighbours. That equals the weighted sum of the
inputs, but it survives a runtime that computes in bf16, as OpenVINO does where it can. Whole levels are exact there,
so errors follow the contrast and not the brightness. Otherwise a plain background gets a grain, which the stages read.
"""

import torch
from torch import Tensor, nn

from symnet_fast.features.images import CROP_SHARE, least_jpeg_side
from symnet_fast.model.config import BackboneRecord


class Resizer(nn.Module):
    """From uint8 RGB pixels [B, H, W, 3] to what a Backbone takes."""

    def __init__(self, record: BackboneRecord) -> None:
        super().__init__()
        self.side, self.crops = record.image_size, record.resize == "crop"
        self.kept, self.whole = CROP_SHARE.as_integer_ratio() if self.crops else (1, 1)
        self.support = 1 if self.crops else 2  # the filter's radius, in pixels of the coarser of the two grids
        self.least_jpeg_side = least_jpeg_side(self.side, record.resize, record.jpeg_margin)  # for the C++ class
        self.block = 16  # outputs that share a window

    def forward(self, pixels: Tensor) -> Tensor:
        count, height, width, side = pixels.size(0), pixels.size(1), pixels.size(2), self.side
        zero = torch.zeros([], dtype=torch.int64, device=pixels.device)
        down, across = zero + height, zero + width
        if self.crops:
            down = across = down.minimum(across)
        # Each pass then reads whole lines. Two-dimensional transposes are the ones that every runtime does fast.
        columns = pixels.reshape(count * height, width * 3).t().reshape(1, width, 3 * count * height)
        rows = self._resampled(columns, across)[0].t().reshape(3 * count, height, side)
        return self._resampled(rows, down).reshape(3, count, side, side).transpose(0, 1) / 255

    def _resampled(self, lines: Tensor, extent: Tensor) -> Tensor:
        """`lines [P, N, Q]` to [P, side, Q]. The outputs span kept / whole of `extent` lines, around the middle one."""
        length, blocks = lines.size(1), (self.side + self.block - 1) // self.block
        # Positions are integers, `unit` to an input pixel, so that no rounding moves them.
        unit, half_step = 2 * self.side * self.whole, extent * self.kept
        outputs = torch.arange(blocks * self.block, device=lines.device).clamp(max=self.side - 1)
        centres = ((2 * outputs + 1 - self.side) * half_step + length * (unit // 2)).view(blocks, self.block, 1)
        stretch = (2 * half_step).clamp(min=unit)  # shrinking widens the filter, against aliasing
        window = ((self.block - 1) * length + 2 * self.support * max(length, self.side)) // self.side + 2
        first = (centres[:, :1] - self.support * stretch).clamp(min=0) // unit
        inputs = first + torch.arange(window, device=lines.device)
        distances = (inputs * unit + unit // 2 - centres).abs().float() / stretch.float()
        weights = self._filter(distances) * (inputs < length).float()
        nearest = (centres // unit).clamp(max=length - 1)
        # The share of the step from each line to the next that an output takes, beyond what its nearest line has.
        cumulative = weights.cumsum(dim=2)
        shares = (inputs >= nearest).float() - cumulative / cumulative[:, :, -1:]
        steps = _lines_at(lines, inputs + 1).sub_(_lines_at(lines, inputs))
        changes = shares @ steps.view(lines.size(0), blocks, window, lines.size(2))
        half = 0.50002  # Pillow rounds an exact half up, and float32's errors must not turn it down
        rounded = _lines_at(lines, nearest).add_((changes.flatten(1, 2) + half).floor_())
        return rounded[:, : self.side].clamp(0.0, 255.0).to(torch.uint8)

    def _filter(self, x: Tensor) -> Tensor:
        """A triangle for a crop, and otherwise the cubic with a = -0.5."""
        if self.crops:
            return (1 - x).clamp(min=0.0)
        outer = x.clamp(max=2.0)
        return torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * outer) * outer - 4) * outer + 2)


def _lines_at(lines: Tensor, places: Tensor) -> Tensor:
    return lines.index_select(1, places.flatten().clamp(max=lines.size(1) - 1)).float()
