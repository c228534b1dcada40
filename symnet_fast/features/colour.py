"""Converts photos that carry an ICC profile to sRGB, which backbones learnt from. examples/cpp/common/colour.h too."""

import functools
import io
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms

from symnet_fast.errors import warn

_MODE_OF_SPACE = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}
_LEVELS = range(0, 256, 17)
_MOST_CHANGE = (
    2  # of 255. The many profiles that are called sRGB differ by this much, and converting would only cost time
)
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
        _warnings[profile := hash(image.info["icc_profile"])] += 1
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
    profile = image.info.get("icc_profile")
    if not profile or image.mode == "LAB":  # which defines its own colours
        return None
    if not isinstance(profile, bytes) or (mode := _MODE_OF_SPACE.get(profile[16:20])) is None:
        raise ValueError("is damaged, or is not for RGB, grey or CMYK")
    is_grey = image.mode != "P" and Image.getmodebase(image.mode) == "L"
    if (mode == "CMYK") != (image.mode == "CMYK") or (mode == "L" and not is_grey):
        raise ValueError(f"is for {mode} pixels, and its own are {image.mode}")
    return _transform(profile, mode)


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
