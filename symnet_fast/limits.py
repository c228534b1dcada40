"""The limits on inputs. Each lies well above what users bring, and makes the refusal of a wrong file quick."""

import os

from symnet_fast.errors import SymNetError

MOST_IMAGE_BYTES = 200 << 20  # also of any other file in a tar shard
MOST_IMAGE_PIXELS = 80_000_000  # as it is decoded, which for a large JPEG is at a fraction of its size
MOST_TABLE_BYTES = 2 << 30  # of a text table that is read whole
MOST_LINE_CHARACTERS = 64 << 20  # of a text file, and so of a cell
MOST_NESTING = 32  # of lists and objects in a JSON record
MOST_EMPTY_CELLS = 10_000_000  # of a sheet that is nearly all empty, up to its last filled row and column
MOST_ATTRIBUTES = 10_000
MOST_PAIRS = 50_000_000

_USUAL_REQUESTS_PER_HOST = 128


def requests_per_host() -> int:
    """Returns how many may be under way at once."""
    text = os.environ.get("SYMNET_REQUESTS_PER_HOST") or str(_USUAL_REQUESTS_PER_HOST)
    if not text.isdecimal() or int(text) < 1:
        raise SymNetError(f"SYMNET_REQUESTS_PER_HOST must be a whole number above 0, got {text!r}")
    return int(text)
