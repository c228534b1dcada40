"""The task of a SymNet that gives each image one attribute-object pair."""

from dataclasses import replace
from typing import Any, ClassVar

from torch import Tensor

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.labels import read_pairs
from symnet_fast.errors import SymNetError
from symnet_fast.files import name_of
from symnet_fast.model.acceptance import thresholds_at
from symnet_fast.model.symnet import Rows
from symnet_fast.options.configs import Candidates
from symnet_fast.runtime.shortlist import require_attribute_head, require_room
from symnet_fast.runtime.tags import TagBatch, ranking_only
from symnet_fast.tagging.deployed import BestTags, Deployed, Part, targets_with
from symnet_fast.tagging.figures import Counting, ScoredSplit
from symnet_fast.tagging.symnet_task import SymNetTask
from symnet_fast.tagging.task import PromisedPart


class PairTask(SymNetTask):
    ranks = "candidate pairs"
    labels_needed = "an 'attribute' column and an 'object' column"
    accepted_parts: ClassVar[tuple[str, ...]] = ("pair", "attribute", "object")

    def checked_top_k(self, top_k: int | None) -> int:
        top_k = super().checked_top_k(top_k)
        require_room(self.shortlist, top_k)
        return top_k

    def keywords(self) -> dict[str, Any]:
        if self.chosen_pairs is None:
            return super().keywords()
        attributes, objects = self.chosen_pairs.nonzero().T.tolist()
        pairs = {
            "attribute": [self.model.attributes[index] for index in attributes],
            "object": [self.model.objects[index] for index in objects],
        }
        return super().keywords() | {"pairs": pairs}

    def rank(self, features: Rows, top_k: int, objects: Tensor | None = None) -> TagBatch:
        return ranking_only(*self.scorer.ranked(features, self.rule, top_k, objects, self.shortlist))

    def promised_parts(self) -> dict[str, PromisedPart]:
        return {"attribute": self._promised_attribute("attribute_accepted", "attribute"), **self._promised_object()}

    def figures(self, scored: ScoredSplit, counting: Counting = Counting()) -> dict[str, Any]:
        return scored.pair_figures(self._named_world or "closed", counting)  # the papers' own, unless one is named

    def deployed(self, scored: ScoredSplit, counting: Counting = Counting()) -> Deployed:
        rows = scored.rows
        targets = None if self.model.calibration is None else targets_with(self.target_precision)
        rule = self._rule_at(targets)
        logits = scored.logits.to(self.scorer.device), scored.objects.to(self.scorer.device)
        novelty = self._novelty_in(scored)
        tags = self.scorer.network.tags(*logits, novelty, rule, 1, None, self._vetting_rule_at(targets))
        best = BestTags(tags, targets)
        attribute = best.choice("attribute", rows.attributes, rows.attribute)
        if counting.synonyms is not None:
            attribute = replace(attribute, right=counting.synonyms[attribute.truth, attribute.given])
        object_ = best.choice("object", rows.objects, rows.object)
        right = attribute.right & object_.right
        pair = Part(best.fields["scores"][:, 0].astype(float), right, attribute.labelled, best.accepted())

        is_seen = scored.seen.ravel()[rows.pair]
        subsets = {"seen": is_seen, "unseen": ~is_seen}
        figures = {name: float(right[subset].mean()) for name, subset in subsets.items() if subset.any()}
        figures |= {
            "attribute": attribute.accuracy,
            "tagged_unseen": float(best.fields["unseen"].mean()),
            "candidate_pairs": self.count,
            "no_candidate_images": int(rule.bias.cpu().isneginf().numpy().ravel()[rows.pair].sum()),
        }
        return Deployed(pair, {"attribute": attribute, "object": object_}, best.unknown, figures)

    def _promised_attribute(self, accepted: str, usual_heading: str) -> PromisedPart:
        heading = self.model.label_heading or usual_heading
        return PromisedPart(accepted, slice(0, len(self.model.attributes)), heading)

    def _fits(self, dataset: Dataset) -> bool:
        return dataset.kind == "pairs" and any(dataset.objects)

    def _marginals(self, features: Rows) -> dict[str, Tensor]:
        attributes, objects = self.scorer.pair_sums(features, self.rule, self.shortlist)
        return {"attribute": attributes, "object": objects}

    def _choose(self, candidates: Candidates) -> None:
        super()._choose(candidates)
        self.shortlist = candidates.shortlist
        self._named_world = candidates.world
        if self.shortlist is not None:
            require_attribute_head(self.model.architecture)
            require_room(self.shortlist, 1)
        if candidates.pairs is not None:
            names = read_pairs(candidates.pairs, candidates.encoding)
            try:
                self.chosen_pairs = self.model.pair_mask(names)
            except SymNetError as error:
                raise SymNetError(f"{name_of(candidates.pairs)}: {error}") from error
        point = self.model.pair_table.point(self.world, self.chosen_pairs, self.unseen_share)
        if self.target_precision is not None:
            thresholds = thresholds_at(point.thresholds, self.target_precision)
            if self._is_narrowed:
                of_every_pair = self.model.pair_table.point("open", None, self.unseen_share).thresholds
                thresholds = thresholds.maximum(thresholds_at(of_every_pair, self.target_precision))
            self._mention_unreached(thresholds, self.accepted_parts)
        self.count = point.candidates
        has_a_pair = point.bias.isfinite().any(dim=0).tolist()
        self.possible_objects = {name: index for name, index in self.possible_objects.items() if has_a_pair[index]}
