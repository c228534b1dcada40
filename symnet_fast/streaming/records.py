"""What a job computes for each row, and the records that it makes of that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.errors import SymNetError
from symnet_fast.formats.layout import Cells, NameSet
from symnet_fast.options.configs import Records
from symnet_fast.tagging.columns import filled
from symnet_fast.tagging.task import Task

_MOST_COUNTED_ROWS = 512  # of a batch

Results = Mapping[str, NDArray[Any]]


class RecordMaker(ABC):
    columns: Mapping[str, Cells]
    possible_objects: Mapping[str, int] = {}

    @abstractmethod
    def compute(self, features: Tensor, objects: Tensor | None) -> dict[str, Tensor]:
        """On the device, by column. A row that fails has NaN as its first `score`."""

    @abstractmethod
    def records(self, results: Results, places: NDArray[np.int64]) -> tuple[NDArray[np.int64], list[Any]]:
        """Each record's row of the input, and the columns. `places` has each row's in the results, or -1 if skipped."""

    def clusters(self, features: NDArray[np.floating], rows: NDArray[np.int64]) -> list[int]:
        """Counts some of these rows by their nearest prototypes, if the job has a use for that."""
        return []


class RankedRecords(RecordMaker):
    """One for each input and rank."""

    def __init__(self, task: Task[Any, Any], top_k: int, min_score: float) -> None:
        self._task, self._top_k, self._min_score = task, top_k, min_score
        self.columns = {"rank": int, **{name: column.cells for name, column in task.ranked_columns().items()}}
        self.possible_objects = task.possible_objects

    def compute(self, features: Tensor, objects: Tensor | None) -> dict[str, Tensor]:
        tags = self._task.rank(features, self._top_k, objects)
        return {name: column.of_tags(tags) for name, column in self._task.ranked_columns().items()}

    def records(self, results: Results, places: NDArray[np.int64]) -> tuple[NDArray[np.int64], list[Any]]:
        *indices, scores = results.values()
        row_of = np.full(len(scores), -1)
        row_of[places[places >= 0]] = np.flatnonzero(places >= 0)
        kept = (indices[0] >= 0) & (scores >= self._min_score) & (row_of >= 0)[:, None]
        place, column = kept.nonzero()
        rank = (column % self._top_k + 1).astype(np.int32)  # each group has its own ranks
        return row_of[place], [rank, *(index[kept] for index in indices), scores[kept]]


class WideRecords(RecordMaker):
    """One for each input. That of a skipped one is empty."""

    def __init__(self, task: Task[Any, Any]) -> None:
        self._task = task
        self.columns = {name: column.cells for name, column in task.wide_columns().items()}
        self.possible_objects = task.possible_objects

    def compute(self, features: Tensor, objects: Tensor | None) -> dict[str, Tensor]:
        task = self._task
        tags = task.tag(features, task.count if task.wide_needs_every_tag else 1, objects)
        results = {name: column.of_rows(tags) for name, column in filled(task.wide_columns(), tags).items()}
        return {"score": tags.scores.sum(dim=1)} | results  # where it is no column, it only tells a failure

    def records(self, results: Results, places: NDArray[np.int64]) -> tuple[NDArray[np.int64], list[Any]]:
        taken, columns = pa.array(places, mask=places < 0), []
        for name, column in self.columns.items():
            if name not in results:  # a flag that this model cannot tell
                columns.append(pa.nulls(len(places), pa.bool_()))
            else:
                columns.append((_lists_of if isinstance(column, NameSet) else pa.array)(results[name]).take(taken))
        return np.arange(len(places)), columns

    def clusters(self, features: NDArray[np.floating], rows: NDArray[np.int64]) -> list[int]:
        if self._task.target_precision is None or (novelty := self._task.model.novelty) is None:
            return []
        sample = features[rows[:: len(rows) // _MOST_COUNTED_ROWS + 1], : novelty.prototypes.shape[1]]
        return novelty.cluster_counts(torch.from_numpy(sample.astype(np.float32)).to(novelty.centre)).tolist()


class MatchRecords(RecordMaker):
    """A search's score for each input."""

    def __init__(self, score: Callable[[Tensor], Tensor]) -> None:
        self._score, self.columns = score, {"score": float}

    def compute(self, features: Tensor, objects: Tensor | None) -> dict[str, Tensor]:
        scores = self._score(features)
        return {"score": scores.masked_fill(~scores.isfinite(), float("nan"))}

    def records(self, results: Results, places: NDArray[np.int64]) -> tuple[NDArray[np.int64], list[Any]]:
        return np.flatnonzero(places >= 0), [results["score"][places[places >= 0]]]


def records_for(task: Task[Any, Any], options: Records) -> RecordMaker:
    if options.wide:
        return WideRecords(task)
    if task.target_precision is not None:
        raise SymNetError("`target_precision` adds the column accepted to each input's row, so it needs `wide`")
    return RankedRecords(task, task.checked_top_k(options.top_k), options.min_score)


def _lists_of(indices: NDArray[np.int32]) -> pa.Array:
    """Of each row's that are not -1."""
    offsets = np.append(0, (indices >= 0).sum(axis=1).cumsum())
    return pa.ListArray.from_arrays(offsets.astype(np.int32), indices[indices >= 0])
