"""Compares a job's photos and tags with those that the model's thresholds were set on. It keeps only counts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

from symnet_fast.streaming.journal import ScoredBatch
from symnet_fast.tagging.task import Task

_FEWEST_ROWS = 30
# Shares may differ by this much, and by this part of how far the model's val and train rows differ from each other.
_ALLOWED_SHIFT, _OF_OWN_SHIFT = 0.12, 0.5
_USUAL_UNKNOWN, _ALLOWED_UNKNOWN = 0.03, 0.05
_STANDARD_ERRORS = 2.5

Counts = NDArray[np.int64]


class DriftWatch:
    def __init__(self, task: Task[Any, Any]) -> None:
        self._usual = task.model.training_record["usual"]
        self._parts = task.promised_parts()
        self._columns = task.wide_columns()
        self._tags = {part: np.zeros(len(self._names_of(part)), np.int64) for part in self._parts}
        self._clusters = np.zeros(len(next(iter(self._usual["clusters"]), [])), np.int64)
        self._rows = self._unknown = 0

    def add(self, batch: ScoredBatch) -> None:
        self._rows += batch.scored
        self._unknown += pyarrow.compute.sum(batch.records["unknown"].cast(pa.int64())).as_py() or 0
        for part, counts in self._tags.items():
            counts += np.bincount(batch.records[part].drop_null().to_numpy(), minlength=len(counts))
        if batch.clusters:
            self._clusters += batch.clusters

    def doubts(self) -> dict[str, str]:
        """Returns each part of the tag whose precision is in doubt, with the reason."""
        if self._rows < _FEWEST_ROWS:
            return {}
        of_photos = self._of_unknown() or self._of_clusters()
        reasons = {part: self._of_tags(part) or of_photos for part in self._parts}
        return {part: reason for part, reason in reasons.items() if reason}

    def _of_unknown(self) -> str | None:
        share, usual = self._unknown / self._rows, max(self._usual["unknown"], _USUAL_UNKNOWN)
        if share <= usual + _ALLOWED_UNKNOWN + _STANDARD_ERRORS * (usual * (1 - usual) / self._rows) ** 0.5:
            return None
        return f"{share:.0%} of the photos are unknown, where {usual:.0%} is usual"

    def _of_clusters(self) -> str | None:
        if self._clusters.sum() < _FEWEST_ROWS or _nearest_if_shifted(self._clusters, self._usual["clusters"]) is None:
            return None
        return "the photos are another mixture than the model's own"

    def _of_tags(self, part: str) -> str | None:
        own = self._parts[part].names
        names, counts = self._names_of(part), self._tags[part]
        if part != "object":  # a group's column has the names of all the groups
            names, counts = names[own], counts[own]
        usual = _nearest_if_shifted(counts, [usual[own] for usual in self._usual["names"]])
        if usual is None:
            return None
        shares = counts / counts.sum()
        most = int((shares - usual).argmax())
        return f"{names[most]!r} has {shares[most]:.0%} of the tags, where {usual[most]:.0%} is usual"

    def _names_of(self, part: str) -> list[str]:
        names = self._columns[part].cells
        assert isinstance(names, list)
        return names


def watch_for(task: Task[Any, Any]) -> DriftWatch | None:
    """Returns None unless the job promises a precision, and the model records what is usual."""
    return DriftWatch(task) if task.target_precision is not None and "usual" in task.model.training_record else None


def _nearest_if_shifted(counts: Counts, usual_counts: Sequence[Sequence[int]]) -> NDArray[np.float64] | None:
    """Returns the nearest of the usual shares, unless these counts could have come from any of them."""
    usuals = [np.array(usual) for usual in usual_counts]
    allowed = _ALLOWED_SHIFT + _OF_OWN_SHIFT * max(_sure_shift(usuals[0], usuals[-1]), 0)
    nearest = min(usuals, key=lambda usual: _sure_shift(counts, usual))
    return nearest / nearest.sum() if _sure_shift(counts, nearest) > allowed else None


def _sure_shift(first: Counts, second: Counts) -> float:
    """Returns the share of rows that would have to change, less what chance alone could give two such samples."""
    shift = np.abs(first / first.sum() - second / second.sum()).sum() / 2
    pooled = (first + second) / (first + second).sum()
    variances = pooled * (1 - pooled) * (1 / first.sum() + 1 / second.sum())
    # Each difference is then about normal, so its size has this mean and this variance.
    mean, variance = np.sqrt(2 / np.pi * variances).sum() / 2, (1 - 2 / np.pi) * variances.sum() / 4
    return float(shift - mean - _STANDARD_ERRORS * np.sqrt(variance))
