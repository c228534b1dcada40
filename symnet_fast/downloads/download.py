"""What fetching one photo gives, and the rules that hold for every kind of URL."""

import hashlib
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from symnet_fast.limits import MOST_IMAGE_BYTES

CONNECT_SECONDS, SILENT_SECONDS, TOTAL_SECONDS = 10.0, 15.0, 300.0  # of one try
_CHUNK_BYTES = 1 << 20


class Download(NamedTuple):
    content: bytes  # empty if only the version was asked for
    version: str  # changes whenever the photo does


class Failure(Exception):
    """The reason is the same for all of a kind, and follows the URL in a sentence. Neither text holds the URL."""

    def __init__(self, reason: str, particulars: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.particulars = particulars


async def read_body(read: Callable[[int], Awaitable[bytes]], stated_size: int | None) -> bytes:
    """It stops at the limit, whatever size the server has stated."""
    chunks, size = list[bytes](), 0
    while max(size, stated_size or 0) <= MOST_IMAGE_BYTES:
        if not (chunk := await read(_CHUNK_BYTES)):
            return b"".join(chunks)
        chunks.append(chunk)
        size += len(chunk)
    raise Failure("is too large", f"the limit for an image is {MOST_IMAGE_BYTES >> 20} MiB")


def version_of(stated: str | None, content: bytes = b"") -> str:
    """Returns a digest of what the server has `stated` of the version, or failing that of the content."""
    return hashlib.sha256(stated.encode(errors="replace") if stated else content).hexdigest()[:16]
