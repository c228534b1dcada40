from symnet_fast.datasets.classes import ClassTable

__all__ = ["ClassTable"]
