"""Writes the ICC profile of an RGB space, for a photo that declares its space by other means. Pillow cannot."""

import functools
import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

D50, D65 = (0.3457, 0.3585), (0.3127, 0.3290)
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])


class Space(NamedTuple):
    primaries: tuple[tuple[float, float], ...]  # x and y of red, green and blue
    white: tuple[float, float]
    gamma: float | None  # None for the curve of sRGB

    def linear(self, levels: NDArray[np.float64]) -> NDArray[np.float64]:
        if self.gamma is not None:
            return levels**self.gamma
        return np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)

    @property
    def to_xyz(self) -> NDArray[np.float64]:
        """Under D50, as profiles have it."""
        columns, white = np.transpose([_xyz(*primary) for primary in self.primaries]), _xyz(*self.white)
        adapted = np.linalg.solve(_BRADFORD, np.diag((_BRADFORD @ _xyz(*D50)) / (_BRADFORD @ white)) @ _BRADFORD)
        return adapted @ (columns * np.linalg.solve(columns, white))


SRGB = Space(((0.64, 0.33), (0.30, 0.60), (0.15, 0.06)), D65, None)
ADOBE_RGB = Space(((0.64, 0.33), (0.21, 0.71), (0.15, 0.06)), D65, 563 / 256)


@functools.lru_cache(32)
def profile_of(space: Space) -> bytes:
    colourants = dict(zip((b"rXYZ", b"gXYZ", b"bXYZ"), map(_xyz_tag, space.to_xyz.T), strict=True))
    return profile(b"mntrRGB XYZ ", colourants | dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve_tag(space)))


def profile(class_and_spaces: bytes, tags: dict[bytes, bytes]) -> bytes:
    """In version 2 of the format."""
    tags = {b"wtpt": _xyz_tag(_xyz(*D50)), **tags}
    start, table, body = 132 + 12 * len(tags), struct.pack(">I", len(tags)), b""
    for name, content in tags.items():
        table += name + struct.pack(">II", start + len(body), len(content))
        body += content + bytes(-len(content) % 4)
    header = struct.pack(">I4xI12s12x4s28x", start + len(body), 0x02100000, class_and_spaces, b"acsp")
    return (header + tags[b"wtpt"][8:]).ljust(128, b"\0") + table + body


def _xyz_tag(values: NDArray[np.float64]) -> bytes:
    return b"XYZ " + bytes(4) + (values * 65536).round().astype(">i4").tobytes()


def curve_tag(space: Space) -> bytes:
    levels = 65535 * space.linear(np.linspace(0, 1, 1024))
    return b"curv" + struct.pack(">4xI", len(levels)) + levels.round().astype(">u2").tobytes()


def _xyz(x: float, y: float) -> NDArray[np.float64]:
    return np.array([x, y, 1 - x - y]) / y
