"""Finds pretrained networks by name, and loads them. No code from the hub is run."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from symnet_fast.errors import SymNetError, import_extra, quoted, without_library_noise
from symnet_fast.files import FULL_DISK

Loaded = TypeVar("Loaded")

_NO_CONNECTION = {"LocalEntryNotFoundError", "ConnectionError", "TimeoutError", "TransportError"}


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
        raise SymNetError(
            f"cannot load the {kind} {name!r}: {_cause_and_remedy(kind, name, example, error)}"
        ) from error


def _cause_and_remedy(kind: str, name: str, example: str, error: BaseException) -> str:
    """The libraries wrap the hub's errors in their own, whose first lines seldom say what happened."""
    causes: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in causes:
        causes.append(cause)
        cause = cause.__cause__ or cause.__context__
    types = {base.__name__ for cause in causes for base in type(cause).__mro__}
    statuses = {getattr(getattr(cause, "response", None), "status_code", None) for cause in causes}
    option = "`text_encoder`" if kind == "text encoder" else "`backbone`"
    first_line = str(error).strip().partition("\n")[0]
    if Path(name).is_dir():
        return f"its folder is incomplete or damaged ({first_line}); copy all of its files again"
    if Path(name).is_absolute() or name.startswith((".", "~")) or name.count("/") > 1:
        return f"there is no such folder; if it has moved, give its new place with {option}"
    if any(isinstance(cause, OSError) and cause.errno in (*FULL_DISK, errno.EACCES, errno.EROFS) for cause in causes):
        return f"it cannot be saved ({first_line}); free some space, or name another folder in HF_HOME"
    if "GatedRepoError" in types:
        return (
            f"it is gated; accept its terms at https://huggingface.co/{name}, then run `hf auth login` or set HF_TOKEN"
        )
    if statuses & {401, 403, 404} or types & {"RepositoryNotFoundError", "HFValidationError"}:
        return (
            f"no folder has that name, and the hub does not serve it; check the name, which is like {example}, "
            "and for a private one run `hf auth login` or set HF_TOKEN"
        )
    if types & _NO_CONNECTION or any(status and status >= 429 for status in statuses):
        return (
            "it is not downloaded yet, and the hub cannot be reached; go online with HF_HUB_OFFLINE unset, "
            f"or run `hf download {name}` on another machine, copy the files here, and give their folder with {option}"
        )
    return f"{first_line}; give a {kind}'s hub name or folder, such as {example}"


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
