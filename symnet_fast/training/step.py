"""One optimiser step, from the rows' numbers to the averaged weights. Nothing in it waits for the device."""

from collections import Counter

import torch
from torch import Tensor

from symnet_fast.training.batches import Batches
from symnet_fast.training.objective import Objective
from symnet_fast.training.state import TrainingState

_WARM_UP_STEPS = 3  # which compile the kernels and allocate the optimisers' state


class Step:
    def __init__(self, state: TrainingState, objective: Objective, batches: Batches) -> None:
        self._state, self._objective, self._batches = state, objective, batches
        self._sums = batches.features.new_zeros(1 + len(objective.names))

    def __call__(self, rows: Tensor, number: int) -> None:
        """`number` counts the run's steps from 1."""
        self._state.prepare(number)
        self._run(rows)

    def take_means(self, steps: int) -> dict[str, float]:
        """Of the total and each term, since the last call. This does wait for the device."""
        means = dict(zip(["total", *self._objective.names], (self._sums / steps).tolist(), strict=True))
        self._sums.zero_()
        return means

    def _run(self, rows: Tensor) -> None:
        terms = self._objective.terms(self._state.model, self._batches.of(rows))
        total = self._objective.total(terms)
        self._state.step(total)
        self._sums += torch.stack([total, *terms.values()]).detach()


class GraphedStep(Step):
    """Replays the step as a CUDA graph, one for each size of batch. Its hundreds of launches then cost as one."""

    def __init__(self, state: TrainingState, objective: Objective, batches: Batches) -> None:
        super().__init__(state, objective, batches)
        self._device = batches.features.device
        self._stream = torch.cuda.Stream(self._device)
        self._eager_steps: Counter[int] = Counter()
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def _run(self, rows: Tensor) -> None:
        size = len(rows)
        with torch.cuda.device(self._device):
            if self._eager_steps[size] < _WARM_UP_STEPS:  # these are real steps, on the stream that will capture
                self._eager_steps[size] += 1
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    super()._run(rows)
                torch.cuda.current_stream().wait_stream(self._stream)
                return
            if size not in self._graphs:
                self._graphs[size] = graph, fixed_rows = torch.cuda.CUDAGraph(), rows.clone()
                with torch.cuda.graph(graph, stream=self._stream):
                    super()._run(fixed_rows)
            graph, fixed_rows = self._graphs[size]
            fixed_rows.copy_(rows)
            graph.replay()
