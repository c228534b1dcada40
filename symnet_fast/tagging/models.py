"""Opens a model of any kind, and finds its task."""

from typing import Any, cast

from symnet_fast.errors import SymNetError
from symnet_fast.files import StrPath, is_path
from symnet_fast.formats.tensor_files import ZERO_SHOT_KIND, kind_of
from symnet_fast.model.symnet import SymNet, load_symnet
from symnet_fast.options.choices import Kind
from symnet_fast.options.configs import Candidates, Compute
from symnet_fast.tagging.attribute_task import AttributeTask
from symnet_fast.tagging.class_task import ClassTask
from symnet_fast.tagging.group_task import GroupTask
from symnet_fast.tagging.label_task import LabelTask
from symnet_fast.tagging.pair_task import PairTask
from symnet_fast.tagging.symnet_task import SymNetTask
from symnet_fast.tagging.task import Task
from symnet_fast.zsl.model import ZeroShotModel, load_zero_shot

ModelOrPath = StrPath | SymNet | ZeroShotModel

_TASKS: dict[Kind, type[Task[Any, Any]]] = {
    "pairs": PairTask,
    "attributes": AttributeTask,
    "groups": GroupTask,
    "classes": ClassTask,
}


def load(path: StrPath) -> Any:
    """Opens the SymNet at `path`, on the CPU and in eval mode, or the ZeroShotModel. Nothing in it is executed."""
    return load_zero_shot(path) if kind_of(path) == ZERO_SHOT_KIND else load_symnet(path)


def open_model(model: ModelOrPath) -> SymNet | ZeroShotModel:
    return model if isinstance(model, SymNet | ZeroShotModel) else load(model)


def open_symnet(source: ModelOrPath) -> SymNet:
    if not isinstance(model := open_model(source), SymNet):
        raise SymNetError(
            f"{source if is_path(source) else 'this'} is a zero-shot model, "
            "which only `zsl evaluate`, `score`, `predict` and `export` take"
        )
    return model


def task_for(source: ModelOrPath, compute: Compute, candidates: Candidates = Candidates()) -> Task[Any, Any]:
    model = open_model(source)
    if isinstance(model, SymNet) and model.has_one_label:
        return LabelTask(model, compute, candidates)
    return _TASKS[model.kind](model, compute, candidates)


def symnet_task_for(source: ModelOrPath, compute: Compute, candidates: Candidates = Candidates()) -> SymNetTask:
    return cast(SymNetTask, task_for(open_symnet(source), compute, candidates))
