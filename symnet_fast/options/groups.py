"""Pickles of taggers name these classes here."""

from symnet_fast.options.configs import BackboneRequest as ImageReading
from symnet_fast.options.configs import Compute

__all__ = ["Compute", "ImageReading"]
