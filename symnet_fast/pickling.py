"""Pickles scorers and taggers as a model's file and public keywords, so that no pickle pins the code behind them.

Pickles name this module and `rebuilt`, which must therefore stay. It reaches the layers above only by their names.
"""

import importlib
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_loader
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

_RELEASED = "symnet_fast.released.pickles"
_FORMER_MODULES = ("data", "data.classes", "options.groups", "backbones.reader", "runtime.plain", "runtime.movers")


def reduced(public_name: str, model: Any, **keywords: Any) -> tuple[Any, ...]:
    """Returns what `__reduce__` must, for the class that `symnet_fast` has under this name."""
    with TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model"))
        return rebuilt, (public_name, path.read_bytes(), keywords)


def rebuilt(public_name: str, model_file: bytes, keywords: dict[str, Any]) -> Any:
    with TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(model_file)
        model = pkgutil.resolve_name("symnet_fast:load")(path)
    return pkgutil.resolve_name(f"symnet_fast:{public_name}")(model, **keywords)


class OnceHeldItsMembers:
    """A class whose released pickles hold its private members. Only those have a state to set."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        importlib.import_module(_RELEASED).restore(self, state)


class _FormerModules:
    """Serves the modules that released pickles name. Python asks it only after no real module was found."""

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.startswith("symnet_fast.") and name.removeprefix("symnet_fast.") in _FORMER_MODULES:
            return spec_from_loader(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(importlib.import_module(_RELEASED).FORMER_NAMES)


def serve_former_modules() -> None:
    sys.meta_path.append(_FormerModules())
