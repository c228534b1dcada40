"""Classes' attribute vectors, their complements, and what a model makes of a class table."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike, NDArray

from symnet_fast.datasets.classes import ClassTable
from symnet_fast.errors import SymNetError, quoted, warn
from symnet_fast.formats.text import folded
from symnet_fast.metrics.confidence import Floats


def expand(values: ArrayLike, complementary: bool = True) -> Floats:
    """Each row of `values [C, A]` at unit length, and if `complementary`, its complement: the paper's S, transposed."""
    values = np.asarray(values, float)
    if values.ndim != 2 or not np.isfinite(values).all() or not values.any(axis=1).all():
        raise SymNetError("values must be a classes x attributes matrix of finite numbers, with no row all 0")
    unit = values / np.linalg.norm(values, axis=1, keepdims=True)
    return np.hstack([unit, 1 - unit]) if complementary else unit


def entropies(values: ArrayLike, complementary: bool = False) -> Floats:
    """In bits, of each row of `values [C, A]`, with its complement if `complementary`, scaled to sum to 1."""
    from scipy.stats import entropy

    if (np.asarray(values, float) < 0).any():
        raise SymNetError("an entropy needs values from 0 up, and these are signed")
    return np.asarray(entropy(expand(values, complementary), base=2, axis=1))


def filled(table: ClassTable, means: Floats) -> Floats:
    """The table's values, with `means` in place of missing ones."""
    if empty := list(compress(table.classes, np.count_nonzero(np.nan_to_num(table.values), axis=1) == 0)):
        raise SymNetError(f"{table.path}: the class {quoted(empty)} has no attribute above 0; describe it or remove it")
    return np.where(np.isnan(table.values), means, table.values)


@dataclass(frozen=True)
class Description:
    """A class table, with what the training classes say about reading it. A later table is read in the same way."""

    table: ClassTable  # with its `binary` filled in
    seen: list[str]
    means: Floats  # [A], over the training classes, like the next two
    thresholds: Floats
    prior: Floats  # the share of them that has each attribute

    @classmethod
    def of(cls, table: ClassTable, trained: NDArray[np.int64]) -> "Description":
        present = table.present(trained)
        seen = [table.classes[row] for row in trained]
        prior = present[trained].mean(axis=0)
        return cls(replace(table, binary=present), seen, table.means(trained), table.thresholds(trained), prior)

    def with_table(self, other: ClassTable) -> "Description":
        """Its columns may be in any order, and it may have more."""
        column_of = {folded(name): column for column, name in enumerate(other.attributes)}
        if lacking := [name for name in self.table.attributes if folded(name) not in column_of]:
            raise SymNetError(f"{other.path} lacks the model's attributes {quoted(lacking)}; add those columns")
        columns = [column_of[folded(name)] for name in self.table.attributes]
        values = other.values[:, columns]
        if other.binary is None:  # a row of flags is plain to read, even among graded ones
            is_flags = (np.isin(values, (0, 1)) | np.isnan(values)).all(axis=1, keepdims=True)
            present = values > np.where(is_flags, 0.5, self.thresholds)
        else:
            present = other.binary[:, columns]
        return replace(self, table=ClassTable(other.path, other.classes, self.table.attributes, values, present))

    @property
    def present(self) -> NDArray[np.bool_]:
        assert self.table.binary is not None
        return self.table.binary

    @property
    def is_seen(self) -> NDArray[np.bool_]:
        return np.isin([name.casefold() for name in self.table.classes], [name.casefold() for name in self.seen])

    @property
    def learnable(self) -> NDArray[np.bool_]:
        """The attributes that some training classes have and others lack."""
        return (self.prior > 0) & (self.prior < 1)

    def vectors(self, complementary: bool) -> Floats:
        return expand(filled(self.table, self.means), complementary)

    def warn_of_twins(self, by_flags: bool) -> None:
        signatures = self.present[:, self.learnable] if by_flags else self.vectors(False).round(12)
        groups = defaultdict(list)
        for name, signature in zip(self.table.classes, signatures, strict=True):
            groups[signature.tobytes()].append(name)
        if twins := [" = ".join(names) for names in groups.values() if len(names) > 1]:
            warn(f"{self.table.path}: the classes {quoted(twins, 4)} have the same attributes, so they will tie")
