"""The package's own files of tensors: models and checkpoints, as safetensors with a versioned header."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from symnet_fast.errors import SymNetError
from symnet_fast.file_kinds import FileKind, kind_of_file
from symnet_fast.files import StrPath, replacing, require_file

ZERO_SHOT_KIND = "zero-shot model"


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


def _why_unreadable(path: Path, wanted: str, error: Exception) -> str:
    found = kind_of_file(path)
    if found == FileKind.EXPORT:
        return f"{path} is an export, which other programs run; give the {wanted} that it was exported from"
    if found not in (None, FileKind.MODEL, FileKind.ZERO_SHOT_MODEL, FileKind.CHECKPOINT, FileKind.STUDENT_CHECKPOINT):
        return f"{path} is {found.value}, not a {wanted}; check the order of the arguments"
    if found is None and path.stat().st_size:
        return f"{path} is not a symnet_fast {wanted}, or its start is damaged"
    return f"{path} is damaged or truncated ({error}); restore it from a copy"


def _checksum(tensors: Mapping[str, Tensor], header: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(json.loads(json.dumps(header))).encode())  # as it will be read back
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _on_host(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}


@dataclass(frozen=True)
class TensorFormat:
    """A kind of safetensors file: named tensors, and one versioned JSON header in the metadata."""

    kind: str
    version: int  # the newest

    def write(self, path: StrPath, tensors: dict[str, Tensor], header: dict[str, Any]) -> None:
        tensors = _on_host(tensors)
        header = {"kind": self.kind, "format_version": self.version, **header}
        # One metadata key, because safetensors orders several at random and equal models should be equal files.
        metadata = {"symnet_fast": json.dumps(header | {"checksum": _checksum(tensors, header)})}
        with replacing(path) as partial:
            partial.write_bytes(safetensors.torch.save(tensors, metadata))

    def read(self, path: StrPath) -> tuple[dict[str, Tensor], dict[str, Any]]:
        path = require_file(path)
        try:
            with safetensors.safe_open(path, framework="pt") as file:
                header = self._checked_header(path, file.metadata() or {})
                # Copies, so that nothing depends on the mapped file once it is closed.
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except safetensors.SafetensorError as error:
            raise SymNetError(_why_unreadable(path, self.kind, error)) from error
        if (stored := header.pop("checksum", None)) and stored != _checksum(tensors, header):  # 0.1.0 wrote none
            raise SymNetError(f"{path} is damaged: its content does not match its checksum; restore it from a copy")
        return tensors, header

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
