"""Everything that changes while a model trains, and the checkpoint that holds it between epochs."""

import copy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from symnet_fast.errors import SymNetError, quoted, warn
from symnet_fast.formats.tensor_files import TensorFormat, under
from symnet_fast.model.symnet import SymNet
from symnet_fast.training.recipes import Recipe

CHECKPOINT_FILE = TensorFormat("checkpoint", version=2)
SPLIT_RULES = "split_rules"  # the key of a run's description that says how its val rows were chosen

_HEADS, _HEADS_LEARNING_RATE = ("object_head.", "attribute_head."), 1e-3


class TrainingState:
    def __init__(self, model: SymNet, recipe: Recipe) -> None:
        self.model = model.train()
        self.averaged = copy.deepcopy(model).eval()  # what is validated
        self.best = copy.deepcopy(model).eval()  # the averaged model at its best epoch
        self._models = {"model": self.model, "averaged": self.averaged, "best": self.best}
        self.history: list[dict[str, float]] = []
        self._decay = recipe.weight_averaging
        self._pull = model.words.new_zeros(())  # of the model on its average; a tensor, for a CUDA graph to read
        self._weights = [tensor for tensor in self.model.state_dict().values() if tensor.is_floating_point()]
        self._averages = [tensor for tensor in self.averaged.state_dict().values() if tensor.is_floating_point()]

        # The paper trains the object head apart, so Table VIII's optimiser and rates do not apply to the heads.
        heads = [parameter for name, parameter in model.named_parameters() if name.startswith(_HEADS)]
        rest = [parameter for name, parameter in model.named_parameters() if not name.startswith(_HEADS)]
        adam = partial(torch.optim.Adam, fused=True, capturable=model.words.is_cuda)
        main = adam if recipe.optimizer == "adam" else partial(torch.optim.SGD, fused=True)
        self._optimizers: dict[str, torch.optim.Optimizer] = {
            "optimizer": main(rest, recipe.learning_rate),
            "head_optimizer": adam(heads, _HEADS_LEARNING_RATE),
        }

    def prepare(self, number: int) -> None:
        """For optimiser step `number`, counting from 1. The average is short at first, to forget the random start."""
        self._pull.fill_(1 - min(self._decay, number / (number + 10)))

    def step(self, loss: Tensor) -> None:
        for optimizer in self._optimizers.values():
            optimizer.zero_grad()
        loss.backward()
        for optimizer in self._optimizers.values():
            optimizer.step()
        if not self._decay:
            torch._foreach_copy_(self._averages, self._weights)
            return
        differences = torch._foreach_sub(self._weights, self._averages)
        torch._foreach_mul_(differences, self._pull)
        torch._foreach_add_(self._averages, differences)

    def save(self, path: Path, run: dict[str, Any]) -> None:
        tensors: dict[str, Tensor] = {}
        for role, model in self._models.items():
            tensors |= {f"{role}/{name}": tensor for name, tensor in model.state_dict().items()}
        for role, optimizer in self._optimizers.items():
            tensors |= moments_of(role, optimizer)
        CHECKPOINT_FILE.write(path, tensors, {"run": run, "history": self.history})

    def restore(self, path: Path, run: dict[str, Any]) -> dict[str, Any]:
        """Refuses a checkpoint of other data or settings than `run` describes. Returns the checkpoint's description."""
        tensors, header = CHECKPOINT_FILE.read(path)
        saved = _settings_in(header) | header["run"]
        if changed := [f"{name}={value}" for name, value in saved.items() if run.get(name) != value]:
            raise SymNetError(
                f"{path} belongs to another run, which had {quoted(changed)}; "
                "repeat that run's data and options, or delete the checkpoint to start again"
            )
        for role, model in self._models.items():
            model.load_state_dict(under(role, tensors))
        for role, optimizer in self._optimizers.items():
            load_moments(under(role, tensors), optimizer)
        self.history = header["history"]
        return header["run"]


def moments_of(role: str, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    state = optimizer.state_dict()["state"]
    return {f"{role}/{index}/{name}": tensor for index, moments in state.items() for name, tensor in moments.items()}


def load_moments(tensors: dict[str, Tensor], optimizer: torch.optim.Optimizer) -> None:
    moments = {int(index): under(index, tensors) for index in {name.partition("/")[0] for name in tensors}}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    for parameter, state in optimizer.state.items():  # a fused optimiser takes them to lie in memory as it does
        for name in state.keys() - {"step"}:
            state[name] = torch.empty_like(parameter).copy_(state[name])


def require_resuming(checkpoint: Path, resume: bool) -> None:
    """Refuses to replace an unfinished run, and warns if there is none to continue."""
    if checkpoint.exists() and not resume:
        raise SymNetError(f"{checkpoint} holds an unfinished run; continue it with `resume`, or delete it")
    if resume and not checkpoint.exists():
        warn(f"there is no checkpoint {checkpoint}, so training starts from the beginning")


def saved_settings(path: Path) -> dict[str, Any]:
    """Those of a checkpoint's run, whatever the defaults have become since."""
    return _settings_in(CHECKPOINT_FILE.read(path)[1])


def _settings_in(header: dict[str, Any]) -> dict[str, Any]:
    return {name: header["run"].get(name, unnamed) for name, unnamed in Recipe().settings().items() if name != "epochs"}
