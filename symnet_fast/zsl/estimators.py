"""The methods as scikit-learn classifiers."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar, dataclass_transform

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
from symnet_fast.zsl.methods import METHODS, candidates_for
from symnet_fast.zsl.scorer import ClassScorer
from symnet_fast.zsl.selection import Selection

_CHOSEN = " None chooses it in `fit`, on held-out training classes."
_HiddenUnits = Annotated[int | None, "The hidden width of the attributes' classifiers; 0 makes them linear." + _CHOSEN]
Estimator = TypeVar("Estimator", bound=type)


@dataclass_transform(eq_default=False)
def _estimator(cls: Estimator) -> Estimator:
    """scikit-learn reads the parameters from each class's own constructor, so they are the fields of a dataclass."""
    dataclass(eq=False, repr=False)(cls)
    return cls


@_estimator
class _ZeroShotClassifier(ClassifierMixin, BaseEstimator):
    """Each zero-shot method is also a scikit-learn classifier.

    Attributes:
        classes_: The labels that it predicts among.
        settings_: The settings, whether given or chosen.
        model_: The fitted `ZeroShotModel`.
    """

    _method: ClassVar[str]

    class_attributes: Annotated[
        Any,
        "Describes every class, seen or not: a mapping from label to vector, a data frame indexed by label, or a "
        "matrix whose row numbers are the labels. -1 or NaN is a missing value.",
    ] = None
    _: KW_ONLY
    complementary: Annotated[bool, "Add each attribute's complement."] = False
    penalty: Annotated[float | None, "The weight of the L2 penalty." + _CHOSEN] = None
    candidates: Annotated[
        str | Sequence[Any] | None, "The labels to predict among, or 'all'. None means those with no training image."
    ] = None
    device: Annotated[str, "cpu, cuda, cuda:1 ..."] = "cpu"
    random_state: Annotated[Any, "Seeds the held-out classes and the training."] = 0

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


@_estimator
class DAP(_ZeroShotClassifier):
    """Direct attribute prediction (Lampert et al.)."""

    _method = "dap"
    _: KW_ONLY
    hidden_units: _HiddenUnits = None


@_estimator
class IAP(_ZeroShotClassifier):
    """Indirect attribute prediction (Lampert et al.)."""

    _method = "iap"


@_estimator
class ALE(_ZeroShotClassifier):
    """Attribute label embedding (Akata et al.)."""

    _method = "ale"


@_estimator
class SJE(_ZeroShotClassifier):
    """Structured joint embedding (Akata et al.)."""

    _method = "sje"


@_estimator
class DeViSE(_ZeroShotClassifier):
    """The visual-semantic embedding of Frome et al., on frozen features."""

    _method = "devise"


@_estimator
class ConSE(_ZeroShotClassifier):
    """Convex combination of semantic embeddings (Norouzi et al.)."""

    _method = "conse"
    _: KW_ONLY
    top_classes: Annotated[int | None, "How many of the likeliest seen classes are mixed." + _CHOSEN] = None


@_estimator
class RankAggregation(_ZeroShotClassifier):
    """Algorithm 1 of Xu, Tsang and Liu."""

    _method = "rank-aggregation"
    _: KW_ONLY
    hidden_units: _HiddenUnits = None
    bandwidth: Annotated[float | None, "The mean shift's width, relative to the ranks' length." + _CHOSEN] = None


@_estimator
class LatEm(_ZeroShotClassifier):
    """Latent embeddings (Xian et al.)."""

    _method = "latem"
    _: KW_ONLY
    maps: Annotated[int | None, "How many linear maps compete." + _CHOSEN] = None


@_estimator
class ESZSL(_ZeroShotClassifier):
    """The closed form of Romera-Paredes and Torr."""

    _method = "eszsl"
    _: KW_ONLY
    attribute_penalty: Annotated[float | None, "The penalty on the attributes' side of the map." + _CHOSEN] = None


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
