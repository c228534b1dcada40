"""Finds pretrained networks by name, and loads them. No code from the hub is run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from symnet_fast.errors import SymNetError, import_extra, quoted, without_library_noise

Loaded = TypeVar("Loaded")


class Choice(NamedTuple):
    name: str  # on the hub, or a folder's absolute path
    stages: bool = False


# Models record what these stand for, so a later release may change them.
NAMED_CHOICES = {
    "fast": Choice("timm/mobilenetv3_large_100.ra_in1k", stages=True),
    "accurate": Choice("google/siglip-base-patch16-224", stages=True),
}


def choice_of(name: str) -> Choice:
    """From a folder, a named choice, a hub name or one of timm's own names, in that order."""
    if Path(name).is_dir():
        return Choice(str(Path(name).resolve()))
    if name in NAMED_CHOICES:
        return NAMED_CHOICES[name]
    if "/" not in name and (timm := import_extra("timm", "images")).is_model(name):
        with loading("backbone", name, example="resnet18.a1_in1k"):
            return Choice(timm.get_pretrained_cfg(name, allow_unregistered=False).hf_hub_id or name)
    return Choice(name)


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


def downloaded_first(name: str, load: Callable[[str], Loaded]) -> Loaded:
    """`load` takes a folder or a hub name. Given the name, the libraries would ask the hub on every run."""
    if not Path(name).is_dir():
        config = import_extra("huggingface_hub", "images").try_to_load_from_cache(name, "config.json")
        if isinstance(config, str):
            with suppress(Exception):  # a file has yet to come; any other fault shows again below
                return load(str(Path(config).parent))
    return load(name)


def load_transformers_model(source: str) -> tuple[Any, bool]:
    """The model, and whether its pooler has weights. A classifier's checkpoint may have none."""
    transformers = import_extra("transformers", "images")
    bars = transformers.utils.logging
    restore = bars.enable_progress_bar if bars.is_progress_bar_enabled() else bars.disable_progress_bar
    bars.disable_progress_bar()
    try:
        network, report = transformers.AutoModel.from_pretrained(
            source, trust_remote_code=False, output_loading_info=True
        )
    finally:
        restore()
    missing = report["missing_keys"]  # these are left random
    if needed := sorted(key for key in missing if "pooler" not in key and "mask_token" not in key):
        raise SymNetError(f"{source!r} is incomplete: it has no weights for {quoted(needed, 3)}")
    return network, not any("pooler" in key for key in missing)


def load_tokenizer(source: str) -> Any:
    tokenizer = import_extra("transformers", "images").AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    if set(tokenizer.get_vocab()) <= set(tokenizer.all_special_tokens):  # what transformers makes of missing files
        raise FileNotFoundError("it has no tokenizer")
    return tokenizer


def load_text_model(name: str) -> tuple[Any, Any]:
    """Its tokenizer and its network."""
    return downloaded_first(name, lambda source: (load_tokenizer(source), load_transformers_model(source)[0]))
