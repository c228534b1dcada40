"""Everything that changes while a model trains, and the checkpoint that holds it between epochs."""

import copy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from symnet_fast.errors import SymNetError, some
from symnet_fast.files import TensorFormat
from symnet_fast.model.symnet import SymNet
from symnet_fast.training.recipes import Recipe

CHECKPOINT_FILE = TensorFormat("checkpoint", version=1)

_OBJECT_HEAD_LEARNING_RATE = 1e-3


class TrainingState:
    def __init__(self, model: SymNet, recipe: Recipe) -> None:
        self.model = model.train()
        self.averaged = copy.deepcopy(model).eval()  # what is validated
        self.best = copy.deepcopy(model).eval()  # the averaged model at its best epoch
        self.history: list[dict[str, float]] = []
        self._decay = recipe.weight_averaging

        # The paper trains the object head apart, so Table VIII's optimiser and rates do not apply to it.
        rest = [p for name, p in model.named_parameters() if not name.startswith("object_head.")]
        main = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.SGD
        self._optimizers: dict[str, torch.optim.Optimizer] = {
            "optimizer": main(rest, recipe.learning_rate, fused=True),
            "head_optimizer": torch.optim.Adam(model.object_head.parameters(), _OBJECT_HEAD_LEARNING_RATE, fused=True),
        }

    def step(self, loss: Tensor, number: int) -> None:
        """Takes optimiser step `number`, counting from 1, and moves the average towards the result."""
        self.model.zero_grad()
        loss.backward()
        for optimizer in self._optimizers.values():
            optimizer.step()
        decay = min(self._decay, number / (number + 10))  # short at first, to forget the random start
        for average, value in zip(self.averaged.state_dict().values(), self.model.state_dict().values(), strict=True):
            if average.is_floating_point():
                average.lerp_(value, 1 - decay)

    def save(self, path: Path, run: dict[str, Any]) -> None:
        tensors = {
            f"{role}/{name}": tensor for role, model in self._models() for name, tensor in model.state_dict().items()
        }
        for role, optimizer in self._optimizers.items():
            for index, moments in optimizer.state_dict()["state"].items():
                tensors |= {f"{role}/{index}/{name}": tensor for name, tensor in moments.items()}
        CHECKPOINT_FILE.write(path, tensors, {"run": run, "history": self.history})

    def restore(self, path: Path, run: dict[str, Any]) -> None:
        """`run` describes the data and settings; a checkpoint of any other run is refused."""
        tensors, header = CHECKPOINT_FILE.read(path)
        if changed := [f"{name}={value}" for name, value in header["run"].items() if run.get(name) != value]:
            raise SymNetError(
                f"{path} belongs to another run, which had {some(changed)}; "
                "repeat that run's data and options, or delete the checkpoint to start again"
            )
        for role, model in self._models():
            model.load_state_dict(_under(role, tensors))
        for role, optimizer in self._optimizers.items():
            own = _under(role, tensors)
            moments = {int(index): _under(index, own) for index in {name.partition("/")[0] for name in own}}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
        self.history = header["history"]

    def _models(self) -> list[tuple[str, SymNet]]:
        return [("model", self.model), ("averaged", self.averaged), ("best", self.best)]


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name.removeprefix(f"{prefix}/"): tensor for name, tensor in tensors.items() if name.startswith(f"{prefix}/")
    }
