"""A synthetic picture set of coloured and textured shapes, with fixed features that need no pretrained network."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch.nn import functional as F

SIZE = 48  # pixels, of what the features see
_SCALE = 2  # of a picture, against that

_COLOURS = {"red": (205, 50, 45), "green": (55, 160, 70), "blue": (55, 90, 210), "yellow": (225, 190, 40)}
_TEXTURES = ("striped", "dotted", "checkered")
ATTRIBUTES = (*_COLOURS, *_TEXTURES)


def _ring(radii: list[float]) -> list[tuple[float, float]]:
    """Corners at equal angles, starting from the top."""
    angles = np.linspace(0, 2 * math.pi, len(radii), endpoint=False)
    return [(radius * math.sin(angle), -radius * math.cos(angle)) for radius, angle in zip(radii, angles, strict=True)]


_ARM = 0.33
_CORNERS = {
    "circle": _ring([0.9] * 32),
    "square": [(-0.8, -0.8), (0.8, -0.8), (0.8, 0.8), (-0.8, 0.8)],
    "triangle": _ring([1.05] * 3),
    "diamond": _ring([1, 0.7] * 2),
    "star": _ring([1.05, 0.45] * 5),
    "cross": [
        corner
        for x, y in ((1, 0), (0, 1), (-1, 0), (0, -1))
        for corner in ((x + _ARM * y, y - _ARM * x), (x - _ARM * y, y + _ARM * x), (_ARM * (x - y), _ARM * (x + y)))
    ],
}
OBJECTS = tuple(_CORNERS)


@dataclass(frozen=True)
class Pictures:
    pixels: NDArray[np.uint8]  # [N, side, side, 3]
    labels: list[tuple[str, str, str]]  # attribute, object and split


def draw_pictures(per_pair: int, seed: int) -> Pictures:
    """One pair of each attribute appears only in "val" and another only in "test"; the rest are spread over all.

    The pictures cannot all be told apart, and least of all those of unseen pairs.
    """
    random = np.random.default_rng(seed)
    labels = []
    for a, attribute in enumerate(ATTRIBUTES):
        for o, object_ in enumerate(OBJECTS):
            held_out = {0: "val", 3: "test"}.get((a + o) % len(OBJECTS))
            splits = (
                [held_out] * (per_pair // 2) if held_out else ["train"] * per_pair + ["val", "test"] * (per_pair // 8)
            )
            labels += [(attribute, object_, split) for split in splits]
    return Pictures(np.stack([_draw(attribute, object_, random) for attribute, object_, _ in labels]), labels)


def _outline(object_: str, side: int, random: np.random.Generator) -> NDArray[np.bool_]:
    radius, turn = side * random.uniform(0.3, 0.42), random.uniform(-0.5, 0.5)
    rotation = np.array([[math.cos(turn), math.sin(turn)], [-math.sin(turn), math.cos(turn)]])
    corners = np.array(_CORNERS[object_]) @ rotation * radius + side / 2 + random.uniform(-3, 3, 2) * side / SIZE
    outline = Image.new("1", (side, side))
    ImageDraw.Draw(outline).polygon(corners.ravel().tolist(), fill=1)
    return np.asarray(outline)


def _marks(texture: str, x: NDArray[np.integer], y: NDArray[np.integer]) -> NDArray[np.bool_]:
    marks = {"striped": y % 6 < 3, "dotted": (x % 6 < 2) & (y % 6 < 2), "checkered": (x // 3 + y // 3) % 2 == 0}
    return marks[texture][..., None]


def _draw(attribute: str, object_: str, random: np.random.Generator) -> NDArray[np.uint8]:
    """As in photos, an attribute looks different on each object: it has its own shade, or its pattern's own slant."""
    side = _SCALE * SIZE
    of_pair = np.random.default_rng([ATTRIBUTES.index(attribute), OBJECTS.index(object_)])
    shade = of_pair.normal(0, 22, 3) + random.normal(0, 18, 3)
    if attribute in _COLOURS:
        paint = np.broadcast_to(_COLOURS[attribute] + shade, (side, side, 3))
    else:
        slant, zoom = of_pair.uniform(-0.6, 0.6) + random.normal(0, 0.15), _SCALE * random.uniform(0.8, 1.4)
        places = (np.arange(side) + 1j * np.arange(side)[:, None]) * np.exp(1j * slant) / zoom
        paint = np.where(_marks(attribute, *np.floor([places.real, places.imag]).astype(int)), 165, 50) + shade
    background = random.uniform(225, 245) + random.normal(0, 5, 3)
    picture = np.where(_outline(object_, side, random)[..., None], paint, background)
    return picture.clip(0, 255).astype(np.uint8)


def extract_features(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    """A coarse silhouette, and the mean responses of fixed random filters, which see colour and texture."""
    generator = torch.Generator().manual_seed(0)
    filters = torch.randn(112, 3, 5, 5, generator=generator) / 5
    parts = []
    for batch in torch.from_numpy(pixels).split(256):
        ink = 1 - F.adaptive_avg_pool2d(batch.permute(0, 3, 1, 2) / 255, SIZE)
        silhouette = F.adaptive_avg_pool2d((ink.amax(dim=1, keepdim=True) > 0.27).float(), 12).flatten(1)
        parts.append(torch.cat([silhouette, 4 * F.conv2d(ink, filters, stride=2).relu().mean(dim=(2, 3))], dim=1))
    return torch.cat(parts).numpy()
