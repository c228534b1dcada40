"""The task of a SymNet that gives each image any number of attributes."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from symnet_fast.datasets.dataset import SEPARATOR
from symnet_fast.errors import SymNetError
from symnet_fast.formats.layout import Column, NameSet
from symnet_fast.model.symnet import Rows
from symnet_fast.options.configs import Candidates
from symnet_fast.runtime.attribute_tags import attribute_tags, group_thresholds
from symnet_fast.tagging.figures import Counting, ScoredSplit
from symnet_fast.tagging.symnet_task import SymNetTask, details_of
from symnet_fast.tagging.task import Ranked, refuse_options


class AttributeTask(SymNetTask):
    """Ranks the attributes by their own probabilities, each with the image's likeliest object."""

    ranks, labels_needed = "attributes", "an 'attributes' column, or `classes`"

    def rank(self, features: Rows, top_k: int, objects: Tensor | None) -> Sequence[Tensor]:
        details = self._details(*self.scorer.log_probabilities(features), None, top_k, objects)
        return [details[name] for name in ("score", *self.names)]

    def details(self, features: Rows, top_k: int, objects: Tensor | None) -> dict[str, Tensor]:
        return self._details(*self.scorer.log_probabilities_and_novelty(features), top_k, objects)

    def wide_columns(self) -> dict[str, Column]:
        return {"attributes": NameSet(self.model.attributes, SEPARATOR), **self._object_columns(), "unknown": bool}

    def wide(self, features: Rows, objects: Tensor | None) -> dict[str, Tensor]:
        """Its attributes are those that are likelier present than not."""
        every = self.details(features, self.count, objects)
        likely = every["attribute"].masked_fill(~(every["score"] >= 0.5), -1)
        return {name: values[:, 0] for name, values in every.items()} | {"attributes": likely}

    def predictions(self, features: Rows, top_k: int) -> dict[str, Ranked]:
        return {
            "pairs": self.by_name(features, min(top_k, self.count)),
            "attributes": self._likeliest("attribute", self.scorer.attribute_probabilities(features), top_k),
        }

    def figures(self, scored: ScoredSplit, counting: Counting = Counting()) -> dict[str, Any]:
        if counting.synonyms is not None or counting != Counting():
            raise SymNetError("`protocol`, `average` and `synonyms` do not apply to a multi-attribute model")
        return scored.attribute_figures()

    def _object_columns(self) -> dict[str, Column]:
        return {"object": self.model.objects, "object_score": float} if any(self.model.objects) else {}

    def _details(
        self, by_attribute: Tensor, by_object: Tensor, novelty: Tensor | None, top_k: int, objects: Tensor | None
    ) -> dict[str, Tensor]:
        thresholds = group_thresholds(self.model, self.target_precision).to(by_attribute)
        sizes = list(self.model.groups.values())
        return details_of(attribute_tags(by_attribute, by_object, novelty, sizes, thresholds, top_k, objects))

    def _choose(self, candidates: Candidates) -> None:
        refuse_options(candidates, "classes")
        super()._choose(candidates)
        self.count = self.usual_top_k = len(self.model.attributes)
