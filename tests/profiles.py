"""ICC profiles and photos in other colour spaces, for tests of colour management."""

import struct
import sys
from itertools import product
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

sys.path.insert(0, str(Path(__file__).parents[1]))
from bench.photos.colour_spaces import SPACES, in_space
from symnet_fast.features.icc import Space, curve_tag, profile, profile_of

sys.path.pop(0)  # it would hide an installed package from the other tests

__all__ = ["CYAN_PRINTS_RED", "LINEAR_GREY", "SPACES", "adobe_rgb_mark", "in_space", "profile_of"]


def adobe_rgb_mark():
    """The EXIF by which a camera says so."""
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    return exif.tobytes()


def _press():
    """A CMYK profile in which cyan alone prints sRGB's (200, 30, 30), and magenta and yellow print nothing."""
    srgb = SPACES["sRGB"]
    paper, red = (srgb.to_xyz @ srgb.linear(np.array(rgb) / 255) for rgb in ((255, 255, 255), (200, 30, 30)))
    corners = np.array([(1 - black) * (red if cyan else paper) for cyan, _, _, black in product((0, 1), repeat=4)])
    straight = struct.pack(">HH", 0, 65535)
    table = b"mft2" + struct.pack(">4x3Bx", 4, 3, 2) + (65536 * np.eye(3)).astype(">i4").tobytes()
    table += struct.pack(">HH", 2, 2) + 4 * straight + (32768 * corners).round().astype(">u2").tobytes() + 3 * straight
    return profile(b"scnrCMYKXYZ ", {b"A2B0": table})


CYAN_PRINTS_RED = _press()
LINEAR_GREY = profile(b"mntrGRAYXYZ ", {b"kTRC": curve_tag(Space((), (), 1.0))})
