"""Defines the package's torch operators as soon as torch is imported, so that `import symnet_fast` need not do that."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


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
