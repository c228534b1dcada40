"""Writing files so that a kill or a full disk never damages what is already saved."""

import glob
import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from symnet_fast.errors import SymNetError

StrPath = str | os.PathLike[str]

ZERO_SHOT_KIND = "zero-shot model"


def require_file(path: StrPath) -> Path:
    path = Path(path)
    if path.is_dir():
        raise SymNetError(f"{path} is a folder; give the path of a file")
    if not path.exists():
        raise SymNetError(f"{path} does not exist; check the path")
    return path


def require_output(path: StrPath, inputs: Iterable[StrPath | None] = ()) -> Path:
    """Refuses an output path before any work is spent on it."""
    path = Path(path)
    if path.exists() and not path.is_file():
        raise SymNetError(f"{path} is a folder or a device; give a file name to write to")
    if not path.parent.is_dir():
        raise SymNetError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not os.access(path.parent, os.W_OK):
        raise SymNetError(f"cannot write {path}: the folder {path.parent} is not writable")
    if any(source is not None and Path(source).resolve() == path.resolve() for source in inputs):
        raise SymNetError(f"{path} is also an input; write to another file")
    return path


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yields a temporary path that takes the place of `path` only if the block succeeds."""
    path = require_output(path).resolve()  # writes through a link
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(path: Path) -> None:
    """What killed writers of `path` left. The caller must know that none is still running."""
    path = path.resolve()
    for partial in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
        partial.unlink(missing_ok=True)


def fingerprint(tensors: Mapping[str, Tensor], facts: object) -> str:
    digest = hashlib.sha256(json.dumps(facts).encode())
    digest.update(safetensors.torch.save(_on_host(tensors)))
    return digest.hexdigest()


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(f"{prefix}/"): t for name, t in tensors.items() if name.startswith(f"{prefix}/")}


def kind_of(path: StrPath) -> str | None:
    """None for anything but a whole file of one of our tensor formats."""
    path = require_file(path)
    with (
        suppress(KeyError, TypeError, ValueError, safetensors.SafetensorError),
        safetensors.safe_open(path, "pt") as file,
    ):
        return str(json.loads(file.metadata()["symnet_fast"])["kind"])
    return None


def _on_host(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}


@dataclass(frozen=True)
class TensorFormat:
    """A kind of safetensors file: named tensors, and one versioned JSON header in the metadata."""

    kind: str
    version: int

    def write(self, path: StrPath, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
        # One metadata key, because safetensors orders several at random and equal models should be equal files.
        metadata = {"symnet_fast": json.dumps({"kind": self.kind, "format_version": self.version, **header})}
        with replacing(path) as partial:
            partial.write_bytes(safetensors.torch.save(_on_host(tensors), metadata))

    def read(self, path: StrPath) -> tuple[dict[str, Tensor], dict[str, Any]]:
        path = require_file(path)
        try:
            with safetensors.safe_open(path, framework="pt") as file:
                header = self._checked_header(path, file.metadata() or {})
                # Copies, so that nothing depends on the mapped file once it is closed.
                return {name: file.get_tensor(name).clone() for name in file.keys()}, header  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise SymNetError(f"{path} is truncated or is not a symnet_fast {self.kind} ({error})") from error

    def _checked_header(self, path: Path, metadata: dict[str, str]) -> dict[str, Any]:
        try:
            header = json.loads(metadata["symnet_fast"])
            kind, version = header["kind"], int(header["format_version"])
        except (KeyError, TypeError, ValueError) as error:
            raise SymNetError(f"{path} is a safetensors file, but not a symnet_fast {self.kind}") from error
        if kind != self.kind:
            raise SymNetError(f"{path} is a symnet_fast {kind}, not a {self.kind}")
        if version > self.version:
            raise SymNetError(
                f"{path} has format version {version} and this release reads up to {self.version}; upgrade symnet_fast"
            )
        return dict(header)
