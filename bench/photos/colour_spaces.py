"""Saves an sRGB picture in wider colour spaces. The conversion is plain arithmetic, so it checks that of Little CMS."""

import numpy as np
from PIL import Image

from symnet_fast.features.icc import ADOBE_RGB, D50, D65, SRGB, Space, profile_of

SPACES = {
    "sRGB": SRGB,
    "Display P3": Space(((0.68, 0.32), (0.265, 0.69), (0.15, 0.06)), D65, None),
    "Adobe RGB": ADOBE_RGB,
    "ProPhoto": Space(((0.7347, 0.2653), (0.1596, 0.8404), (0.0366, 0.0001)), D50, 1.8),
}


def in_space(image: Image.Image, space: Space) -> Image.Image:
    """Returns the same colours in other numbers. The profile is in its `info`."""
    srgb, levels = SPACES["sRGB"], np.linspace(0, 1, 4096)
    linear = srgb.linear(np.asarray(image.convert("RGB")) / 255) @ np.linalg.solve(space.to_xyz, srgb.to_xyz).T
    converted = Image.fromarray((255 * np.interp(linear, space.linear(levels), levels)).round().astype(np.uint8))
    converted.info["icc_profile"] = profile_of(space)
    return converted
