"""What loading a backbone and loading a text encoder share. No code from the hub is run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from symnet_fast.errors import SymNetError, import_extra, quoted, without_library_noise


@contextmanager
def loading(kind: str, name: str, example: str) -> Iterator[None]:
    try:
        with without_library_noise():
            yield
    except (MemoryError, SymNetError):
        raise
    except Exception as error:  # the hub, the libraries and every file format have errors of their own
        cause = str(error).strip().partition("\n")[0]
        raise SymNetError(
            f"cannot load the {kind} {name!r} ({cause}); give a {kind}'s hub name or folder, such as {example}"
        ) from error


def load_transformers_model(name: str) -> tuple[Any, bool]:
    """The model, and whether its pooler has weights. A classifier's checkpoint may have none."""
    transformers = import_extra("transformers", "images")
    bars = transformers.utils.logging
    restore = bars.enable_progress_bar if bars.is_progress_bar_enabled() else bars.disable_progress_bar
    bars.disable_progress_bar()
    try:
        network, report = transformers.AutoModel.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True
        )
    finally:
        restore()
    missing = report["missing_keys"]  # these are left random
    if needed := sorted(key for key in missing if "pooler" not in key and "mask_token" not in key):
        raise SymNetError(f"{name!r} is incomplete: it has no weights for {quoted(needed, 3)}")
    return network, not any("pooler" in key for key in missing)
