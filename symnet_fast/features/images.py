"""Decodes images into the square RGB pixels that a backbone takes."""

import functools
import importlib
import math
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from symnet_fast.errors import SymNetError, import_extra
from symnet_fast.faults import Fault, FaultError
from symnet_fast.features.boxes import Box
from symnet_fast.features.colour import in_srgb
from symnet_fast.features.jpeg import as_file
from symnet_fast.formats.arrays import as_numpy
from symnet_fast.limits import MOST_IMAGE_BYTES, MOST_IMAGE_PIXELS

# Named, because Pillow would otherwise hand some formats to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")

# By EXIF orientation. ImageOps.exif_transpose would also write the EXIF back, and fails on tags that cameras leave odd.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # a print profile is larger than Pillow's 1 MiB

CROP_SHARE = 224 / 256
_TALLEST_RATIO = 100  # widening a taller strip first could take gigabytes
_IS_DEEP = "has 16 bits a channel"  # our key in an opened image's `info`

Content = bytes | Image.Image  # a file's bytes, or pixels that are loaded already


def _fault(path: Path | str, reason: str, particulars: str = "") -> FaultError:
    return FaultError(Fault(reason, f"{path} {reason}{particulars}"))


def read_bytes(path: Path) -> bytes:
    try:
        if not stat.S_ISREG((status := path.stat()).st_mode):
            raise _fault(path, "is not a file")
        if (size := status.st_size) > MOST_IMAGE_BYTES:
            raise _fault(
                path,
                "is too large",
                f": it has {size >> 20:,} MiB, and the limit for an image is {MOST_IMAGE_BYTES >> 20} MiB",
            )
        with path.open("rb", buffering=0) as file:
            return file.read()
    except FaultError:
        raise
    except (FileNotFoundError, NotADirectoryError, ValueError):  # the last is for a name that no file can have
        raise _fault(path, "does not exist") from None
    except OSError as error:
        raise _fault(path, "cannot be read", f" ({error.strerror})") from error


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
    with opened(content, path) as image:
        return squared(image, path, size, resize, jpeg_margin)


def squared(image: Image.Image, path: Path, size: int, resize: str, jpeg_margin: int) -> NDArray[np.uint8]:
    """[size, size, 3] in sRGB, upright, with white behind any transparency. Saved models depend on these steps."""
    least = least_jpeg_side(size, resize, jpeg_margin)
    image.draft(None, (least, least))  # a large JPEG that is not loaded yet decodes at a half, a quarter or an eighth
    upright = _upright_rgb(image, path)
    if resize == "crop" or upright.size == (size, size) or upright.height > _TALLEST_RATIO * upright.width:
        return np.asarray(_square(upright, size, resize))
    return _stretched(upright, size)


def preview(content: bytes, path: Path, side: int, box: Box | None) -> Image.Image:
    """For people to look at: upright, in its own proportions, and with this as its longer side."""
    with opened(content, path) as image:
        shares = None if box is None else relative_box(image, path, box)
        least = side if shares is None else round(side / min(shares[2] - shares[0], shares[3] - shares[1]))
        image.draft(None, (least, least))
        upright = _upright_rgb(image, path)
        if shares is not None:
            upright = upright.crop(tuple(np.multiply(shares, upright.size * 2)))
        return upright.resize([max(round(side * own / max(upright.size)), 1) for own in upright.size])


def relative_box(image: Image.Image, path: Path, box: Box) -> Box:
    """Returns a box in the upright image's pixels as shares of its sides, cut to the image and at least a pixel wide.

    Call it before `squared`, which may shrink the image.
    """
    on_its_side = image.format != "TIFF" and _orientation_of(image) in (5, 6, 7, 8)  # Pillow turns a TIFF itself
    sides = np.array(image.size[::-1] if on_its_side else image.size)
    start, end = np.array(box[:2]), np.array(box[2:])
    if (start > sides).any() or (end < 0).any():
        raise FaultError(
            Fault(
                "the box lies outside the image",
                f"the box lies outside {path}, which is {sides[0]} by {sides[1]} pixels",
            )
        )
    start = start.clip(0, sides - 1)
    (left, top), (right, bottom) = start / sides, end.clip(start + 1, sides) / sides
    return left, top, right, bottom


@contextmanager
def opened(content: Content, path: Path) -> Iterator[Image.Image]:
    """A file's pixels are not read yet. Any fault in the block is put down to the image."""
    if isinstance(content, Image.Image):
        with _naming_faults(path):
            yield content
        return
    formats: tuple[str, ...] = _FORMATS
    if content[4:8] == b"ftyp" and content[8:12] in _HEIF_BRANDS and b"avif" not in content[8:40]:
        try:
            import_extra("pillow_heif", "heic").register_heif_opener()
        except SymNetError as error:
            raise _fault(path, "is a HEIC photo", f"; {error}") from error
        formats = ("HEIF",)
    with _naming_faults(path), Image.open(as_file(content), formats=formats) as image:
        image.decodermaxblock = len(content) + 1  # in one call, which leaves the GIL to other threads
        image.info[_IS_DEEP] = ";16" in str(image.tile)  # loading hides this, and reading a PNG's EXIF loads it
        yield image


def _require_size(image: Image.Image) -> None:
    if image.width * image.height > MOST_IMAGE_PIXELS:
        raise Image.DecompressionBombError


@contextmanager
def _naming_faults(path: Path | str) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise _fault(path, f"is over the limit of {MOST_IMAGE_PIXELS // 10**6} megapixels", "; shrink it") from None
    except UnidentifiedImageError:
        raise _fault(path, "is not an image", f" in any of the formats {', '.join(_FORMATS)}, HEIC") from None
    except (MemoryError, SymNetError, Warning):  # a program may have made warnings errors
        raise
    except Exception as error:  # each decoder fails in its own way
        raise _fault(path, "is a damaged image", f" ({error})") from error


def _orientation_of(image: Image.Image) -> object:
    with suppress(Exception):  # broken EXIF does not spoil the pixels
        return image.getexif().get(ExifTags.Base.Orientation)
    return None


def _upright_rgb(image: Image.Image, path: Path) -> Image.Image:
    _require_size(image)
    is_deep = image.mode.startswith("I") or image.info.get(_IS_DEEP)
    image.load()
    turn, upright = _TURNS.get(_orientation_of(image)), _in_rgb(image, path)  # type: ignore[call-overload]
    if is_deep and np.asarray(upright).max() < 64 and np.asarray(image).any():
        raise _fault(path, "uses little of the range of 16 bits", ", so its white is not known; scale it to 8 bits")
    return upright if turn is None else upright.transpose(turn)


def _in_rgb(image: Image.Image, path: Path) -> Image.Image:
    if image.mode == "F":
        raise ValueError("its pixels are floating point, which has no fixed range")
    if image.mode.startswith("I"):  # 16-bit grey, which convert would clip to white
        of_colours = {key: value for key, value in image.info.items() if key != "transparency"}
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
        image.info = of_colours
    image = in_srgb(image, path)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _square(image: Image.Image, size: int, resize: str) -> Image.Image:
    """`exporting/resizing.py` repeats this for exports, and `resizing_facts` describes it."""
    (width, height), kernel = image.size, Image.Resampling.BICUBIC
    left, top, right, bottom = 0.0, 0.0, float(width), float(height)
    if resize == "crop":
        side, kernel = min(width, height) * CROP_SHARE, Image.Resampling.BILINEAR
        left, top = (width - side) / 2, (height - side) / 2
        right, bottom = left + side, top + side
    if height > _TALLEST_RATIO * width:
        return image.resize((size, size), kernel, (left, top, right, bottom))
    # The width comes first. In one call, the order and so the rounding would depend on Pillow's version.
    narrowed = image.resize((size, height), kernel, (left, 0, right, height))
    return narrowed.resize((size, size), kernel, (0, top, size, bottom))


def _stretched(image: Image.Image, size: int) -> NDArray[np.uint8]:
    """Returns the very bytes that `_square` does, in a fraction of its time, where the package's kernels are built."""
    if (kernels := _kernels()) is None:
        return np.asarray(_square(image, size, "stretch"))
    try:
        pixels = pa.array(image).values.buffers()[1]  # Pillow's own memory
    except ValueError:  # which for a huge image is in several blocks
        pixels = image.tobytes("raw", "RGBX")
    return kernels.stretch(np.frombuffer(pixels, np.uint8).reshape(image.height, image.width, 4), size)


@functools.cache
def _kernels() -> Any:
    with suppress(ImportError):
        return importlib.import_module("symnet_fast._C")
    return None


def resizing_facts(size: int, resize: str, jpeg_margin: int) -> dict[str, object]:
    """For a program that must prepare images as `decode` does."""
    return {
        "side": size,
        "region": "centre" if resize == "crop" else "whole",
        "centre_share": CROP_SHARE if resize == "crop" else None,
        "filter": "triangle" if resize == "crop" else "cubic, a = -0.5",
        "antialias": True,
        "passes": "width, then height, each rounded to 8 bits",
        "least_jpeg_side": least_jpeg_side(size, resize, jpeg_margin),
    }


def least_jpeg_side(size: int, resize: str, jpeg_margin: int) -> int:
    return math.ceil(size * max(jpeg_margin, 1 / CROP_SHARE if resize == "crop" else 1))
