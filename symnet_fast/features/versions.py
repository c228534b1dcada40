"""What tells whether a photo has changed since it was read."""

from contextlib import suppress

from symnet_fast.downloads.download import Download
from symnet_fast.features.reading import Photo

# A file's size and time, or a download's digest. None for a photo that is missing, or is held in a table or in memory.
Version = tuple[int, int] | str | None


def version_of(photo: Photo) -> Version:
    if photo.download is not None:
        return photo.download.version if isinstance(photo.download, Download) else None
    if photo.listing.names_its_photos:
        with suppress(OSError, ValueError):
            status = photo.listing.path(photo.row).stat()
            return status.st_size, status.st_mtime_ns
    return None
