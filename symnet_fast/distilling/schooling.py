"""The student's training loop. Each step has its own seed, so a resumed run ends as an unbroken one does."""

import math
import time
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.backbones.engine import as_images
from symnet_fast.distilling.augmenting import varied
from symnet_fast.distilling.lessons import RecordFile
from symnet_fast.distilling.student import Student
from symnet_fast.distilling.targets import Targets
from symnet_fast.errors import SymNetError, quoted
from symnet_fast.formats.tensor_files import TensorFormat, under
from symnet_fast.progress import Progress
from symnet_fast.training.seeds import seeded
from symnet_fast.training.state import load_moments, moments_of

STUDENT_CHECKPOINT = TensorFormat("student checkpoint", version=1)

_BATCH = 32
_LEARNING_RATE, _WEIGHT_DECAY, _WARM_UP = 2e-3, 0.05, 0.1
_VIEWS, _FEWEST_EPOCHS, _MOST_EPOCHS = 100_000, 2, 60
_SETTLING_BATCHES = 32
_SECONDS_BETWEEN_CHECKPOINTS = 30


def usual_epochs(photos: int) -> int:
    """Returns as many as make a job take about the same time, however many photos it has."""
    return min(max(round(_VIEWS / photos), _FEWEST_EPOCHS), _MOST_EPOCHS)


def share_of_rate(done: float) -> float:
    """It rises in a line, and then falls along a cosine as the share that is `done` nears 1."""
    return done / _WARM_UP if done < _WARM_UP else math.cos(math.pi / 2 * (done - _WARM_UP) / (1 - _WARM_UP)) ** 2


class Schooling:
    def __init__(self, student: Student, lessons: RecordFile, epochs: int, seed: int, device: torch.device) -> None:
        self._student = student.to(device).to(memory_format=torch.channels_last).train()
        self._lessons = lessons
        self._seed = seed
        self._device = device
        self._steps_an_epoch = max(len(lessons) // _BATCH, 1)
        self._steps = epochs * self._steps_an_epoch
        self._order_in = lru_cache(maxsize=1)(self._shuffled)
        matrices = [parameter for parameter in student.parameters() if parameter.ndim > 1]
        vectors = [parameter for parameter in student.parameters() if parameter.ndim <= 1]
        groups = [{"params": matrices, "weight_decay": _WEIGHT_DECAY}, {"params": vectors, "weight_decay": 0.0}]
        self._optimizer = torch.optim.AdamW(groups, fused=True)

    def run(self, checkpoint: Path, job: dict[str, Any], progress: Progress) -> None:
        """Continues from `checkpoint` if it exists. `job` describes all that decides the result."""
        done = self._restore(checkpoint, job) if checkpoint.exists() else 0
        saved_at = time.monotonic()
        for step in range(done, self._steps):
            progress(step, self._steps)
            with seeded(self._seed, step, self._device):
                loss = self._step(step)
            if step + 1 == self._steps or time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
                if not loss.isfinite():
                    raise SymNetError("the student's loss is no longer finite; choose another network with `student`")
                self._save(checkpoint, job, step + 1)
                saved_at = time.monotonic()
        progress(self._steps, self._steps)
        self._settle()

    def _shuffled(self, epoch: int) -> NDArray[np.int64]:
        return np.random.default_rng([self._seed, 0, epoch]).permutation(len(self._lessons))

    def _batch(self, step: int) -> dict[str, torch.Tensor]:
        epoch, place = divmod(step, self._steps_an_epoch)
        records = self._lessons.read(self._order_in(epoch)[place * _BATCH :][:_BATCH])
        return {name: torch.from_numpy(records[name]).to(self._device) for name in ("pixels", *Targets._fields)}

    def _step(self, step: int) -> torch.Tensor:
        for group in self._optimizer.param_groups:
            group["lr"] = _LEARNING_RATE * share_of_rate((step + 0.5) / self._steps)
        batch = self._batch(step)
        images = as_images(batch.pop("pixels"))
        views = varied(images, np.random.default_rng([self._seed, 1, step]), self._student.has_fixed_size)
        loss = self._student.loss(views, **batch)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return loss.detach()

    @torch.no_grad()
    def _settle(self) -> None:
        """Gives BatchNorm the statistics of whole photos, which are what the student will see from now on."""
        steps = range(min(_SETTLING_BATCHES, self._steps_an_epoch))
        batches = (as_images(self._batch(step)["pixels"]) for step in steps)
        torch.optim.swa_utils.update_bn(batches, self._student.backbone)

    def _save(self, path: Path, job: dict[str, Any], done: int) -> None:
        tensors = {f"student/{name}": tensor for name, tensor in self._student.state_dict().items()}
        STUDENT_CHECKPOINT.write(path, tensors | moments_of("optimizer", self._optimizer), {"job": job, "steps": done})

    def _restore(self, path: Path, job: dict[str, Any]) -> int:
        tensors, header = STUDENT_CHECKPOINT.read(path)
        if changed := [name for name, value in header["job"].items() if job.get(name) != value]:
            raise SymNetError(
                f"{path} belongs to a run with another {quoted(changed)}; "
                "repeat that run's inputs and options, or delete the checkpoint to start again"
            )
        self._student.load_state_dict(under("student", tensors))
        load_moments(under("optimizer", tensors), self._optimizer)
        return int(header["steps"])
