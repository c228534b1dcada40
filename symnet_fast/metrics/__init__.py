"""Metrics of compositional zero-shot learning. They take arrays and know no model."""

from symnet_fast.metrics.curve import GeneralizedResult, generalized

__all__ = ["GeneralizedResult", "generalized"]
