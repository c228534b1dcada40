"""Keeps `import symnet_fast` quick: torch and the package's own modules load when they are first needed."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def attributes_of(package: str, homes: Mapping[str, str]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. `homes` has the module under symnet_fast that defines each name."""

    def get(name: str) -> Any:
        if name in homes:
            value = getattr(importlib.import_module(f"symnet_fast.{homes[name]}"), name)
        elif name.isidentifier() and not name.startswith("__") and importlib.util.find_spec(f"{package}.{name}"):
            value = importlib.import_module(f"{package}.{name}")
        else:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        setattr(sys.modules[package], name, value)
        return value

    return get, lambda: sorted({*vars(sys.modules[package]), *homes})


def define_operators_with_torch() -> None:
    """Importing the package defines torch.ops.symnet_fast, whether torch is imported before it or after."""
    if "torch" in sys.modules:
        importlib.import_module("symnet_fast.ops")
    else:
        sys.meta_path.insert(0, _AfterTorch())


class _AfterTorch:
    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "torch":
            return None
        # Only later finders are asked, since another hook may in turn ask those after itself.
        later = [finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None and spec.loader is not None:
            run = spec.loader.exec_module

            def run_and_define(module: ModuleType) -> None:
                run(module)
                if module.__name__ == "torch":  # a loader may serve several modules
                    importlib.import_module("symnet_fast.ops")

            spec.loader.exec_module = run_and_define  # type: ignore[method-assign]
        return spec
