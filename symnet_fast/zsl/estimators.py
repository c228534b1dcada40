"""The methods as scikit-learn classifiers."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from symnet_fast.datasets.classes import MISSING, ClassTable, class_table
from symnet_fast.errors import SymNetError
from symnet_fast.ops.backends import find_device
from symnet_fast.options.keywords import with_args
from symnet_fast.zsl.methods import METHODS, candidates_for
from symnet_fast.zsl.scorer import ClassScorer
from symnet_fast.zsl.selection import Selection

Candidates = str | Sequence[Any] | None

_CHOSEN = " None chooses it in `fit`, on held-out training classes."
_HELP = {
    "class_attributes": "Describes every class, seen or not: a mapping from label to vector, a data frame indexed by "
    "label, or a matrix whose row numbers are the labels. -1 or NaN is a missing value.",
    "complementary": "Add each attribute's complement.",
    "penalty": "The weight of the L2 penalty." + _CHOSEN,
    "attribute_penalty": "That on the attributes' side of the map." + _CHOSEN,
    "hidden_units": "Of the attributes' classifiers; 0 makes them linear." + _CHOSEN,
    "top_classes": "How many of the likeliest seen classes are mixed." + _CHOSEN,
    "bandwidth": "Of the mean shift, relative to the ranks' length." + _CHOSEN,
    "maps": "How many linear maps compete." + _CHOSEN,
    "candidates": "The labels to predict among, or 'all'. None means those with no training image.",
    "device": "cpu, cuda, cuda:1 ...",
    "random_state": "Seeds the held-out classes and the training.",
}


class _ZeroShotClassifier(ClassifierMixin, BaseEstimator):
    _method: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__doc__ = with_args(
            cls.__doc__, {name: _HELP[name] for name in inspect.signature(cls).parameters if name in _HELP}
        )

    def __init__(
        self,
        class_attributes: Any = None,
        *,
        complementary: bool = False,
        penalty: float | None = None,
        candidates: Candidates = None,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self._keep(class_attributes, complementary, penalty, candidates, device, random_state)

    def _keep(
        self,
        class_attributes: Any,
        complementary: bool,
        penalty: float | None,
        candidates: Candidates,
        device: str,
        random_state: Any,
    ) -> None:
        """scikit-learn reads the parameters from each class's own signature, so a subclass repeats these."""
        self.class_attributes, self.complementary, self.penalty = class_attributes, complementary, penalty
        self.candidates, self.device, self.random_state = candidates, device, random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learns from the features `X [N, F]` and their labels `y [N]`."""
        features, labels = validate_data(self, X, y, dtype=[np.float32, np.float64, np.float16])
        check_classification_targets(labels)
        known, table = _described(self.class_attributes)
        rows = _rows_of(labels, known, table)
        given = {name: getattr(self, name, None) for name in METHODS[self._method].choices}
        choices = candidates_for(self._method, {name: value for name, value in given.items() if value is not None})
        seed = check_random_state(self.random_state).randint(2**31)
        selection = Selection(table, features, rows, seed, find_device(self.device))
        self.model_ = selection.fit(self._method, bool(self.complementary), choices)
        self.model_.warn_about_table()
        self.settings_, everything = dict(self.model_.settings), np.arange(len(known))
        if self.candidates is None:
            chosen = np.setdiff1d(everything, rows) if len(np.unique(rows)) < len(known) else everything
        elif isinstance(self.candidates, str):
            if self.candidates != "all":
                raise SymNetError(f"candidates must be None, 'all' or a list of labels, got {self.candidates!r}")
            chosen = everything
        else:
            chosen = np.unique(_rows_of(np.asarray(self.candidates), known, table))
        self.classes_, self._names = known[chosen], [table.classes[row] for row in chosen]
        return self

    def decision_function(self, X: ArrayLike) -> NDArray[np.float32]:
        """For the features `X`, a column for each of `classes_`; with two, the second's lead over the first."""
        logits = self._logits(X).numpy()
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float32]:
        """For the features `X`, the probability of each of `classes_`."""
        return self._logits(X).softmax(dim=1).numpy()

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The likeliest of `classes_` for each row of the features `X`."""
        best = self._logits(X).argmax(dim=1).numpy()
        return self.classes_[best]

    def _logits(self, X: ArrayLike) -> Tensor:
        check_is_fitted(self)
        features = validate_data(self, X, reset=False, dtype=[np.float32, np.float64, np.float16])
        logits = ClassScorer(self.model_, self.device, candidates=self._names).logits(features).cpu()
        if logits.isnan().any():
            raise SymNetError("the scores overflow; check that X is on the scale of the training features")
        return logits


class DAP(_ZeroShotClassifier):
    """Direct attribute prediction (Lampert et al.)."""

    _method = "dap"

    def __init__(
        self,
        class_attributes: Any = None,
        *,
        complementary: bool = False,
        penalty: float | None = None,
        hidden_units: int | None = None,
        candidates: Candidates = None,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self._keep(class_attributes, complementary, penalty, candidates, device, random_state)
        self.hidden_units = hidden_units


class IAP(_ZeroShotClassifier):
    """Indirect attribute prediction (Lampert et al.)."""

    _method = "iap"


class ALE(_ZeroShotClassifier):
    """Attribute label embedding (Akata et al.)."""

    _method = "ale"


class SJE(_ZeroShotClassifier):
    """Structured joint embedding (Akata et al.)."""

    _method = "sje"


class DeViSE(_ZeroShotClassifier):
    """The visual-semantic embedding of Frome et al., on frozen features."""

    _method = "devise"


class ConSE(_ZeroShotClassifier):
    """Convex combination of semantic embeddings (Norouzi et al.)."""

    _method = "conse"

    def __init__(
        self,
        class_attributes: Any = None,
        *,
        complementary: bool = False,
        penalty: float | None = None,
        top_classes: int | None = None,
        candidates: Candidates = None,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self._keep(class_attributes, complementary, penalty, candidates, device, random_state)
        self.top_classes = top_classes


class RankAggregation(_ZeroShotClassifier):
    """Algorithm 1 of Xu, Tsang and Liu."""

    _method = "rank-aggregation"

    def __init__(
        self,
        class_attributes: Any = None,
        *,
        complementary: bool = False,
        penalty: float | None = None,
        hidden_units: int | None = None,
        bandwidth: float | None = None,
        candidates: Candidates = None,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self._keep(class_attributes, complementary, penalty, candidates, device, random_state)
        self.hidden_units, self.bandwidth = hidden_units, bandwidth


class LatEm(_ZeroShotClassifier):
    """Latent embeddings (Xian et al.)."""

    _method = "latem"

    def __init__(
        self,
        class_attributes: Any = None,
        *,
        complementary: bool = False,
        penalty: float | None = None,
        maps: int | None = None,
        candidates: Candidates = None,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self._keep(class_attributes, complementary, penalty, candidates, device, random_state)
        self.maps = maps


class ESZSL(_ZeroShotClassifier):
    """The closed form of Romera-Paredes and Torr."""

    _method = "eszsl"

    def __init__(
        self,
        class_attributes: Any = None,
        *,
        complementary: bool = False,
        penalty: float | None = None,
        attribute_penalty: float | None = None,
        candidates: Candidates = None,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self._keep(class_attributes, complementary, penalty, candidates, device, random_state)
        self.attribute_penalty = attribute_penalty


def _described(source: Any) -> tuple[NDArray[Any], ClassTable]:
    """The labels in sorted order, and a table with a row for each."""
    try:
        values = np.array(list(source.values()) if isinstance(source, Mapping) else source, float)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 2:
        raise SymNetError("class_attributes must give every class a vector of numbers, all of one length")
    is_frame = hasattr(source, "columns")
    labels = np.array(list(source.index if is_frame else source if isinstance(source, Mapping) else range(len(values))))
    attributes = list(map(str, source.columns)) if is_frame else [f"attribute_{i + 1}" for i in range(values.shape[1])]
    order = np.argsort(labels)
    filled = np.where(np.isnan(values), MISSING, values)[order]
    return labels[order], class_table(Path("class_attributes"), list(map(str, labels[order])), attributes, filled)


def _rows_of(labels: NDArray[Any], known: NDArray[Any], table: ClassTable) -> NDArray[np.int64]:
    names = dict(zip(known.tolist(), table.classes, strict=True))
    return table.rows_of([names.get(label, str(label)) for label in labels.tolist()])
