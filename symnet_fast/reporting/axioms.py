"""Both sides of each axiom, for images that have an attribute a and lack an attribute b."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.runtime.scorer import Scorer

Side = tuple[str, Tensor]  # its formula, and its embeddings


@dataclass(frozen=True)
class Probe:
    rows: NDArray[np.int64]
    absent: NDArray[np.int64]  # each row's b
    f: Tensor
    changes: dict[str, Side]  # the two moves that should be large
    axioms: dict[str, tuple[Side, Side]]
    without_absent: Tensor


def probe(scorer: Scorer, data: Dataset, most: int) -> Probe | None:
    """Of a seeded sample of the images, each with a random a and b. None if no image has both."""
    random, present = np.random.default_rng(0), data.present
    rows = random.permutation(np.flatnonzero(present.any(axis=1) & ~present.all(axis=1)))[:most]
    if not len(rows):
        return None
    order = random.random((len(rows), present.shape[1])) + present[rows]
    a, b = torch.from_numpy(order.argmax(axis=1)), torch.from_numpy(order.argmin(axis=1))
    add, remove, f = scorer.couple, scorer.decouple, scorer.embed(data.features[rows])
    with_a, with_b, without_a, without_b = add(f, a), add(f, b), remove(f, a), remove(f, b)
    axioms = {
        "Symmetry, adding": (("f", f), ("f +a", with_a)),
        "Symmetry, removing": (("f", f), ("f -b", without_b)),
        "Closure, adding": (("f +b", with_b), ("f -b +b", add(without_b, b))),
        "Closure, removing": (("f -a", without_a), ("f +a -a", remove(with_a, a))),
        "Invertibility, adding": (("f", f), ("f +b -b", remove(with_b, b))),
        "Invertibility, removing": (("f", f), ("f -a +a", add(without_a, a))),
        "Commutativity": (("f +a -b", remove(with_a, b)), ("f -b +a", add(without_b, a))),
    }
    return Probe(rows, b.numpy(), f, {"add": ("f +b", with_b), "remove": ("f -a", without_a)}, axioms, without_b)
