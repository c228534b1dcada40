"""Reads a JPEG that lacks only its end marker, as some phones write. examples/cpp/common/jpeg.h does too."""

import hashlib
import io
import re
from collections.abc import Iterator
from itertools import product

from PIL.JpegImagePlugin import JpegImageFile

from symnet_fast.limits import MOST_IMAGE_PIXELS

_START, _END = b"\xff\xd8", b"\xff\xd9"
_SEQUENTIAL_FRAMES, _PROGRESSIVE_FRAME, _SCAN = (0xC0, 0xC1), 0xC2, 0xDA
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # no stuffed byte, restart or padding
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_NOISE = bytes(range(254, 0, -1))


def as_file(content: bytes) -> io.BytesIO:
    """A header is parsed in dozens of small reads, so a file that has its end is spared the subclass."""
    return io.BytesIO(content) if content.endswith(_END) else _EndMarkerSupplied(content)


class _EndMarkerSupplied(io.BytesIO):
    """An image file. A decoder that reads past the end of a JPEG gets the end marker, if nothing else is missing."""

    _has_ended = False

    def read(self, size: int | None = -1, /) -> bytes:
        chunk = super().read(size)
        if chunk or not size or self._has_ended:
            return chunk
        self._has_ended = True
        content = self.getvalue()
        return _END if content.startswith(_START) and _has_every_pixel(content.removesuffix(b"\xff")) else b""


def _has_every_pixel(content: bytes) -> bool:
    """Pillow hides libjpeg's warnings. But a last scan that is cut short shows in that it reads whatever follows."""
    segments = list(_segments(content))
    if not _has_every_scan(segments):
        return False
    _, _, scan_start = segments[-1]
    next_restart = bytes([0xFF, 0xD0 + len(_RESTART.findall(content, scan_start)) % 8])
    return _pixel_digest(content + _END) == _pixel_digest(content + _NOISE + next_restart + _NOISE + _END)


def _segments(content: bytes) -> Iterator[tuple[int, bytes, int]]:
    """Yields each whole segment's marker, body and end."""
    end = len(_START)
    while marker := _MARKER.search(content, end):
        start = marker.end()
        end = start + int.from_bytes(content[start : start + 2])
        if not start + 2 <= end <= len(content):
            return
        yield content[start - 1], content[start + 2 : end], end


def _has_every_scan(segments: list[tuple[int, bytes, int]]) -> bool:
    """Says whether the scans bring the last bit of each coefficient of each component."""
    wanted: set[tuple[int, int]] = set()
    brought: set[tuple[int, int]] = set()
    is_progressive = False
    for marker, body, _ in segments:
        if marker in (*_SEQUENTIAL_FRAMES, _PROGRESSIVE_FRAME):
            wanted = set(product(body[6::3], range(64)))
            is_progressive = marker == _PROGRESSIVE_FRAME
        elif marker == _SCAN:
            first, last, bits = body[-3:] if is_progressive else (0, 63, 0)
            if bits & 0x0F == 0:
                brought.update(product(body[1:-3:2], range(first, last + 1)))
    return bool(wanted) and wanted <= brought


def _pixel_digest(content: bytes) -> bytes:
    with JpegImageFile(io.BytesIO(content)) as image:
        if image.width * image.height > MOST_IMAGE_PIXELS:
            image.draft(None, (image.width // 2, image.height // 2))
        return hashlib.sha256(image.tobytes()).digest()
