"""Recognise attributes, objects and their unseen combinations with SymNet, on fused native kernels."""

import pkgutil
from typing import TYPE_CHECKING

# Python started in a checkout finds this folder before the installed package, which alone has the compiled parts.
__path__ = pkgutil.extend_path(__path__, __name__)

from symnet_fast import _lazy
from symnet_fast.errors import SymNetError, SymNetWarning

if TYPE_CHECKING:
    from symnet_fast import metrics, zsl
    from symnet_fast.model.symnet import SymNet
    from symnet_fast.runtime.scorer import Scorer
    from symnet_fast.streaming.batch_scorer import BatchScorer
    from symnet_fast.tagging.models import load
    from symnet_fast.tagging.tagger import Tag, Tagger
    from symnet_fast.workflows.ablate import ablate
    from symnet_fast.workflows.check_data import check_data
    from symnet_fast.workflows.evaluate import evaluate
    from symnet_fast.workflows.export import export
    from symnet_fast.workflows.extract import extract
    from symnet_fast.workflows.few_shot import few_shot
    from symnet_fast.workflows.import_czsl import import_czsl
    from symnet_fast.workflows.predict import predict
    from symnet_fast.workflows.report import report
    from symnet_fast.workflows.retrieve import retrieve
    from symnet_fast.workflows.review import review
    from symnet_fast.workflows.score import score
    from symnet_fast.workflows.train import train

__version__ = "0.2.0"
__all__ = [
    "BatchScorer",
    "Scorer",
    "SymNet",
    "SymNetError",
    "SymNetWarning",
    "Tag",
    "Tagger",
    "ablate",
    "check_data",
    "evaluate",
    "export",
    "extract",
    "few_shot",
    "import_czsl",
    "load",
    "metrics",
    "predict",
    "report",
    "retrieve",
    "review",
    "score",
    "train",
    "zsl",
]

_HOMES = {
    "BatchScorer": "streaming.batch_scorer",
    "Scorer": "runtime.scorer",
    "SymNet": "model.symnet",
    "Tag": "tagging.tagger",
    "Tagger": "tagging.tagger",
    "load": "tagging.models",
}
_WORKFLOWS = set(__all__) - {*_HOMES, *globals(), "metrics", "zsl"}

if not TYPE_CHECKING:
    __getattr__, __dir__ = _lazy.attributes_of(__name__, _HOMES | {name: f"workflows.{name}" for name in _WORKFLOWS})
_lazy.define_operators_with_torch()
