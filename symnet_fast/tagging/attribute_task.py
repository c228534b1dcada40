"""The task of a SymNet that gives each image any number of attributes."""

from typing import Any

from torch import Tensor

from symnet_fast.datasets.dataset import SEPARATOR
from symnet_fast.errors import SymNetError
from symnet_fast.formats.layout import NameSet
from symnet_fast.model.symnet import Rows
from symnet_fast.options.configs import Candidates
from symnet_fast.runtime.tags import TagBatch
from symnet_fast.tagging.columns import Columns, LikelyAttributesColumn
from symnet_fast.tagging.figures import Counting, ScoredSplit
from symnet_fast.tagging.symnet_task import SymNetTask
from symnet_fast.tagging.task import refuse_options


class AttributeTask(SymNetTask):
    """Ranks the attributes by their own probabilities, each with the image's likeliest object."""

    ranks = "attributes"
    labels_needed = "an 'attributes' column, or `classes`"
    wide_needs_every_tag = True

    def rank(self, features: Rows, top_k: int, objects: Tensor | None = None) -> TagBatch:
        return self.scorer.tagged(features, self.rule, top_k, objects, None, with_novelty=False)

    def wide_columns(self) -> Columns:
        attributes = LikelyAttributesColumn("attributes", NameSet(self.model.attributes, SEPARATOR))
        return {"attributes": attributes, **self._columns_of_whole_image()}

    def figures(self, scored: ScoredSplit, counting: Counting = Counting()) -> dict[str, Any]:
        if counting.synonyms is not None or counting != Counting():
            raise SymNetError("`protocol`, `average` and `synonyms` do not apply to a multi-attribute model")
        return scored.attribute_figures()

    def _marginals(self, features: Rows) -> dict[str, Tensor]:
        return {"attribute": self.scorer.attribute_probabilities(features)}

    def _columns_of_whole_image(self) -> Columns:
        names = ["object", "object_score", "unknown"] if any(self.model.objects) else ["unknown"]
        return {name: column for name, column in self.tag_columns().items() if name in names}

    def _choose(self, candidates: Candidates) -> None:
        refuse_options(candidates, "classes")
        super()._choose(candidates)
        self.count = self.usual_top_k = len(self.model.attributes)
