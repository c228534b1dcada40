"""The tags that `score` would write for labelled rows, and how often they are right."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symnet_fast.metrics.confidence import Floats, PrecisionCurve, Reliability, precision_curve, reliability
from symnet_fast.runtime.tags import TagBatch

COVERAGES = (1.0, 0.75, 0.5, 0.25, 0.1)
_USUAL_TARGETS = (0.8, 0.9, 0.95)


def targets_with(target_precision: float | None) -> list[float]:
    """Returns the target precisions that the figures cover."""
    return sorted({*_USUAL_TARGETS, *filter(None, [target_precision])})


@dataclass(frozen=True)
class Part:
    """A whole tag, or its attribute or object. Each array has a value for every row."""

    scores: Floats
    right: NDArray[np.bool_]
    labelled: NDArray[np.bool_]  # the other rows do not count
    accepted: Mapping[float, NDArray[np.bool_]]  # at each target precision; none if the model has no thresholds

    @property
    def accuracy(self) -> float:
        return float(self.right[self.labelled].mean())

    @property
    def curve(self) -> PrecisionCurve:
        return precision_curve(self.scores[self.labelled], self.right[self.labelled])

    @property
    def reliability(self) -> Reliability:
        return reliability(self.scores[self.labelled], self.right[self.labelled])


@dataclass(frozen=True)
class Choice(Part):
    """A part that is one of a list of names."""

    names: Sequence[str]
    given: NDArray[np.int64]
    truth: NDArray[np.int64]


class BestTags:
    """Each labelled row's best tag, or its best in each group, with the acceptances at all the `targets`."""

    def __init__(self, tags: TagBatch, targets: list[float] | None) -> None:
        self.fields = {name: values.cpu().numpy() for name, values in tags._asdict().items()}
        self.unknown = self.fields["unknown"][:, 0] if tags.unknown.shape[1] else None
        self._targets = targets or []

    def accepted(self, field: str = "accepted", place: int = 0) -> dict[float, NDArray[np.bool_]]:
        return {target: self.fields[field][index, :, place] for index, target in enumerate(self._targets)}

    def choice(
        self, part: str, names: Sequence[str], truth: NDArray[np.int64], place: int = 0, first: int = 0
    ) -> Choice:
        """Judges the attribute or the object. A group's `names` start at the model's attribute `first`."""
        scores = self.fields[f"{part}_scores"][:, place].astype(float)
        given = self.fields[f"{part}s"][:, place] - first
        truth = truth - first
        return Choice(scores, given == truth, truth >= 0, self.accepted(f"{part}_accepted", place), names, given, truth)


@dataclass(frozen=True)
class Deployed:
    whole: Part
    choices: dict[str, Choice]  # the attribute or each group, and the object if the model has any
    unknown: NDArray[np.bool_] | None
    of_kind: dict[str, Any]  # the figures that only this kind of model has

    @property
    def parts(self) -> dict[str, Part]:
        """Those that some row has a label for."""
        if list(self.choices) == ["label"]:
            return {"label": self.whole}
        whole = {"pair" if list(self.choices) == ["attribute", "object"] else "whole tag": self.whole}
        return {name: part for name, part in (whole | self.choices).items() if part.labelled.any()}

    def figures(self) -> dict[str, Any]:
        """docs/training.md lists the keys."""
        figures: dict[str, Any] = {}
        if self.whole.labelled.any():
            figures = {"accuracy": self.whole.accuracy, "calibration_error": self.whole.reliability.error}
        if "object" in self.parts:
            figures["object"] = self.choices["object"].accuracy
        if self.unknown is not None:
            figures["unknown"] = float(self.unknown.mean())
        figures["by_coverage"] = {name: _by_coverage(part) for name, part in self.parts.items()}
        if self.whole.accepted:
            figures["by_target"] = {
                name: [at_target(part, target) for target in part.accepted] for name, part in self.parts.items()
            }
        return self.of_kind | figures


def at_target(part: Part, target: float) -> dict[str, float | None]:
    accepted = part.accepted[target][part.labelled]
    precision = float(part.right[part.labelled][accepted].mean()) if accepted.any() else None
    return {"target": target, "precision": precision, "coverage": float(accepted.mean())}


def _by_coverage(part: Part) -> list[dict[str, float]]:
    curve = part.curve
    places = np.searchsorted(curve.coverage, np.array(COVERAGES) - 1e-9)
    return [
        {"coverage": wanted, "precision": float(curve.precision[place]), "score": float(curve.thresholds[place])}
        for wanted, place in zip(COVERAGES, places, strict=True)
    ]
