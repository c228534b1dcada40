"""Converts photos that name their colour space to sRGB, as backbones expect. examples/cpp/common/colour.h does too."""

import functools
import io
from collections import Counter
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms

from symnet_fast.errors import warn
from symnet_fast.features.icc import ADOBE_RGB, SRGB, Space, profile_of

_MODE_OF_SPACE = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
_LEVELS = range(0, 256, 17)
# Of 255. The many profiles that are called sRGB differ by this much, and converting would only cost time.
_MOST_CHANGE = 2
_USUAL_GAMMA = 2.2
_MOST_WARNINGS = 10  # of one profile, which a whole collection may share

_warnings = Counter[int]()


def needs_converting(image: Image.Image) -> bool:
    """It reads no pixels."""
    try:
        return _transform_for(image) is not None
    except ValueError:
        return False


def in_srgb(image: Image.Image, path: Path) -> Image.Image:
    """Returns the image itself if it is in sRGB already, and else an RGB copy with any transparency."""
    try:
        transform = _transform_for(image)
    except ValueError as error:
        profile = hash(image.info.get("icc_profile"))
        _warnings[profile] += 1
        if _warnings[profile] <= _MOST_WARNINGS:
            warn(f"{path} is read without its colour profile, as viewers show it, because that {error}")
        return image
    if transform is None:
        return image
    if not image.has_transparency_data:
        return transform.apply(image.convert(transform.input_mode))
    transparent = image.convert("RGBA")
    converted = transform.apply(transparent.convert(transform.input_mode))
    converted.putalpha(transparent.getchannel("A"))
    return converted


def _transform_for(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """Raises a ValueError that says why a profile cannot be used."""
    profile = image.info.get("icc_profile") or _declared_profile(image)
    if not profile or image.mode == "LAB":  # which defines its own colours
        return None
    if not isinstance(profile, bytes) or (mode := _MODE_OF_SPACE.get(profile[16:20])) is None:
        raise ValueError("is damaged, or is not for RGB, grey or CMYK")
    is_grey = image.mode != "P" and Image.getmodebase(image.mode) == "L"
    if (mode == "CMYK") != (image.mode == "CMYK") or (mode == "L" and not is_grey):
        raise ValueError(f"is for {mode} pixels, and its own are {image.mode}")
    return _transform(profile, mode)


def _declared_profile(image: Image.Image) -> bytes | None:
    """Cameras mark Adobe RGB in the EXIF, and a PNG may give its primaries and gamma as numbers."""
    info = image.info
    with suppress(Exception):  # broken metadata declares nothing
        if b"R03" in info.get("exif", b"") and image.getexif().get_ifd(ExifTags.IFD.Interop).get(1) == "R03":
            return None if image.mode == "CMYK" else profile_of(ADOBE_RGB)
        if "srgb" not in info and ("chromaticity" in info or "gamma" in info):
            white, *primaries = map(tuple, np.reshape(info.get("chromaticity", [SRGB.white, *SRGB.primaries]), (4, 2)))
            gamma = 1 / info.get("gamma", 1 / _USUAL_GAMMA)
            # Programs write that gamma, and sRGB's primaries, into files that are plain sRGB.
            is_srgb = abs(gamma - _USUAL_GAMMA) < 0.05 and np.allclose(primaries, SRGB.primaries, atol=0.01)
            return None if is_srgb else profile_of(Space(tuple(primaries), white, gamma))
    return None


@functools.lru_cache(32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError as error:
        raise ValueError("is damaged") from error
    if mode == "CMYK":
        return transform
    colours = [(level,) * 3 for level in _LEVELS] if mode == "L" else list(product(_LEVELS, repeat=3))
    chart = np.array([colours], np.uint8)
    change = np.asarray(transform.apply(Image.fromarray(chart).convert(mode))).astype(int) - chart
    return transform if np.abs(change).max() > _MOST_CHANGE else None
