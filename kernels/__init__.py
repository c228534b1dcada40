"""Triton kernels, installed as symnet_fast.kernels. They trust their arguments; symnet_fast.ops checks them."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path

# Python started in a checkout finds this folder instead of the unrelated `kernels` package that transformers imports.
if __name__ == "kernels":
    _elsewhere = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parents[1]]
    _spec = importlib.machinery.PathFinder.find_spec(__name__, _elsewhere)
    if _spec is not None and _spec.loader is not None:
        sys.modules[__name__] = importlib.util.module_from_spec(_spec)
        _spec.loader.exec_module(sys.modules[__name__])
