"""Pickles of 0.1.0 name these classes here."""

from symnet_fast.runtime.kernels import LinearKernels, NetworkKernels

__all__ = ["LinearKernels", "NetworkKernels"]
