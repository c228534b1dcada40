"""Accuracy in which every class counts the same."""

import numpy as np
from numpy.typing import NDArray


def per_class_accuracy(predicted: NDArray[np.int64], truth: NDArray[np.int64]) -> float:
    """The mean over the classes that occur in `truth`."""
    counts = np.bincount(truth)
    return float((np.bincount(truth, predicted == truth)[counts > 0] / counts[counts > 0]).mean())
