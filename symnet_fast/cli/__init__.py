"""The `symnet` command. This is the only part of the package that prints."""

import sys
import warnings

import torch
from PIL import Image

from symnet_fast.cli.commands import app
from symnet_fast.cli.terminal import note
from symnet_fast.errors import SymNetError, SymNetWarning


def main() -> None:
    """Runs a command. A user's mistake gives one message and exit status 2."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", SymNetWarning)
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # an error of our own follows it
        warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
        try:
            app(prog_name="symnet")
        except (SymNetError, OSError) as error:
            note(f"error: {error}")
            sys.exit(2)
        except (MemoryError, RuntimeError) as error:
            if not _is_out_of_memory(error):
                raise
            note(f"error: out of memory; use a smaller batch_size or model, or fewer rows ({error})")
            sys.exit(2)


def _is_out_of_memory(error: Exception) -> bool:
    # torch's CPU allocator raises a plain RuntimeError.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)
