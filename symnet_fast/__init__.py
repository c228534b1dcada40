"""Recognise attributes, objects and their unseen combinations with SymNet, on fused native kernels."""

import pkgutil

import lazy_loader

# Python started in a checkout finds this folder before the installed package, which alone has the compiled parts.
__path__ = pkgutil.extend_path(__path__, __name__)

from symnet_fast._torch_hook import define_operators_with_torch
from symnet_fast.pickling import serve_former_modules

__version__ = "0.2.0"

# The public names stand in __init__.pyi. Each is imported when it is first used, which keeps this import quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

define_operators_with_torch()
serve_former_modules()
