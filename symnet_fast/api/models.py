"""The ways in which a public function takes a model: as a file, or loaded already."""

from typing import TYPE_CHECKING, Annotated, Union

from symnet_fast.files import StrPath
from symnet_fast.options.shared import ANY_MODEL_HELP

if TYPE_CHECKING:
    from symnet_fast.model.symnet import SymNet
    from symnet_fast.zsl.model import ZeroShotModel

SymNetOrPath = Union[StrPath, "SymNet"]
ModelOrPath = Union[StrPath, "SymNet", "ZeroShotModel"]

TrainedSymNet = Annotated[SymNetOrPath, "A model from `symnet train`."]
AnyModel = Annotated[ModelOrPath, ANY_MODEL_HELP]
