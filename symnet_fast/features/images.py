"""Decodes images into the square RGB pixels that a backbone takes."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from symnet_fast.errors import SymNetError
from symnet_fast.features.boxes import Box
from symnet_fast.formats.arrays import as_numpy

MOST_BYTES = 200 << 20
MOST_PIXELS = 80_000_000

# Named, because Pillow would otherwise hand some formats to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff")

_CROP_SHARE = 224 / 256

Content = bytes | Image.Image  # a file's bytes, or pixels that are loaded already


def read_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise SymNetError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
        if (size := path.stat().st_size) > MOST_BYTES:
            raise SymNetError(f"{path} has {size >> 20:,} MiB, and the limit for an image is {MOST_BYTES >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise SymNetError(f"{path} cannot be read ({error.strerror})") from error


def held_content(image: object, label: str) -> Content:
    """From bytes, a PIL image or a uint8 array [H, W, 3], none of which is changed."""
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, Image.Image):
        with _naming_faults(label):
            _require_size(image)
            image.load()  # here, because the threads that decode must not share its file
        return image
    if not hasattr(image, "shape"):
        raise SymNetError(f"{label} must be a path, bytes, a PIL image or an array, got {type(image).__name__}")
    pixels = as_numpy(image)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise SymNetError(f"{label} must be RGB pixels, uint8 [H, W, 3], got {pixels.dtype} {list(pixels.shape)}")
    return Image.fromarray(pixels)


def decode(content: Content, path: Path, size: int, resize: str, jpeg_margin: int = 2) -> NDArray[np.uint8]:
    """[size, size, 3], upright, with white behind any transparency. Saved models depend on these exact steps."""
    if isinstance(content, Image.Image):
        with _naming_faults(path):
            return np.asarray(_square(_in_rgb(ImageOps.exif_transpose(content)), size, resize))
    with _opened(content, path) as image:
        least = math.ceil(size * max(jpeg_margin, 1 / _CROP_SHARE if resize == "crop" else 1))
        image.draft(None, (least, least))  # a large JPEG decodes at a half, a quarter or an eighth
        ImageOps.exif_transpose(image, in_place=True)
        return np.asarray(_square(_in_rgb(image), size, resize))


def preview(path: Path, side: int, box: Box | None) -> Image.Image:
    """For people to look at: upright, in its own proportions, and with this as its longer side."""
    content = read_bytes(path)
    shares = None if box is None else relative_box(content, path, box)
    with _opened(content, path) as image:
        if shares is None:
            image.draft(None, (side, side))
        upright = _in_rgb(ImageOps.exif_transpose(image))
        if shares is not None:
            upright = upright.crop(tuple(np.multiply(shares, upright.size * 2)))
        return upright.resize([max(round(side * own / max(upright.size)), 1) for own in upright.size])


def relative_box(content: bytes, path: Path, box: Box) -> Box:
    """A box in the upright image's pixels, cut to the image and at least a pixel wide, as shares of its sides."""
    with _opened(content, path) as image:
        on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        sides = np.array(image.size[::-1] if on_its_side else image.size)
    start, end = np.array(box[:2]), np.array(box[2:])
    if (start > sides).any() or (end < 0).any():
        raise SymNetError(f"the box lies outside {path}, which is {sides[0]} by {sides[1]} pixels")
    start = start.clip(0, sides - 1)
    (left, top), (right, bottom) = start / sides, end.clip(start + 1, sides) / sides
    return left, top, right, bottom


@contextmanager
def _opened(content: bytes, path: Path) -> Iterator[Image.Image]:
    with _naming_faults(path), Image.open(io.BytesIO(content), formats=_FORMATS) as image:
        _require_size(image)
        yield image


def _require_size(image: Image.Image) -> None:
    if image.width * image.height > MOST_PIXELS:
        raise Image.DecompressionBombError


@contextmanager
def _naming_faults(path: Path | str) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise SymNetError(f"{path} is over the limit of {MOST_PIXELS // 10**6} megapixels; shrink it") from None
    except UnidentifiedImageError:
        raise SymNetError(f"{path} is not an image in any of the formats {', '.join(_FORMATS)}") from None
    except MemoryError:
        raise
    except Exception as error:  # each decoder fails in its own way
        raise SymNetError(f"{path} is a damaged image ({error})") from error


def _in_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("its pixels are floating point, which has no fixed range")
    if image.mode.startswith("I"):  # 16-bit grey, which convert would clip to white
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _square(image: Image.Image, size: int, resize: str) -> Image.Image:
    if resize == "stretch":
        return image.resize((size, size), Image.Resampling.BICUBIC)
    side = min(image.size) * _CROP_SHARE
    left, top = (image.width - side) / 2, (image.height - side) / 2
    return image.resize((size, size), Image.Resampling.BILINEAR, box=(left, top, left + side, top + side))
