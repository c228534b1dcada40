"""The task of a SymNet that gives each image one attribute-object pair."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.datasets.labels import read_pairs
from symnet_fast.errors import SymNetError
from symnet_fast.files import name_of
from symnet_fast.formats.layout import Column
from symnet_fast.model.acceptance import thresholds_at
from symnet_fast.model.symnet import Rows
from symnet_fast.options.configs import Candidates
from symnet_fast.runtime.pairs import PairRule
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.runtime.shortlist import require_attribute_head, require_room
from symnet_fast.tagging.deployed import Choice, Deployed, Part, targets_with
from symnet_fast.tagging.figures import Counting, ScoredSplit
from symnet_fast.tagging.symnet_task import ACCEPTED, SCORES, SymNetTask, details_of
from symnet_fast.tagging.task import Ranked


class PairTask(SymNetTask):
    ranks, labels_needed = "candidate pairs", "an 'attribute' column"

    def checked_top_k(self, top_k: int | None) -> int:
        require_room(self.shortlist, top_k := super().checked_top_k(top_k))
        return top_k

    def rank(self, features: Rows, top_k: int, objects: Tensor | None) -> Sequence[Tensor]:
        return self.scorer.ranked(features, self._rule, top_k, objects, self.shortlist)

    def details(self, features: Rows, top_k: int, objects: Tensor | None) -> dict[str, Tensor]:
        rule, every_pair = self._rules
        return details_of(self.scorer.tagged(features, rule, top_k, objects, self.shortlist, every_pair))

    def wide_columns(self) -> dict[str, Column]:
        flags = ("unseen", "unknown", *(() if self.target_precision is None else ACCEPTED))
        return {**self.names, **dict.fromkeys(SCORES, float), **dict.fromkeys(flags, bool)}

    def predictions(self, features: Rows, top_k: int) -> dict[str, Ranked]:
        pairs = self.by_name(features, min(top_k, self.count))
        attributes, objects = self.scorer.pair_sums(features, self._rule, self.shortlist)
        return {
            "pairs": pairs,
            "attributes": self._likeliest("attribute", attributes, top_k),
            "objects": self._likeliest("object", objects, top_k),
        }

    def figures(self, scored: ScoredSplit, counting: Counting = Counting()) -> dict[str, Any]:
        return scored.pair_figures(self._named_world or "closed", counting)  # the papers' own, unless one is named

    def deployed(self, scored: ScoredSplit, counting: Counting = Counting()) -> Deployed:
        rows, device, novelty = scored.rows, self.scorer.device, self._novelty_in(scored)
        logits = scored.logits.to(device), scored.objects.to(device)

        def best_tags(target_precision: float | None) -> dict[str, NDArray[Any]]:
            rule, every_pair = self._rules_at(target_precision)
            tags = self.scorer.network.tags(*logits, novelty, rule, 1, None, every_pair)
            return {name: values[:, 0].cpu().numpy() for name, values in details_of(tags).items()}

        targets = [] if self.model.calibration is None else targets_with(self.target_precision)
        top, by_target = best_tags(None), {target: best_tags(target) for target in targets}
        accepted = [{target: tags[flag] for target, tags in by_target.items()} for flag in ACCEPTED]
        attribute, object_, synonyms = top["attribute"], top["object"], counting.synonyms
        of_attribute = attribute == rows.attribute if synonyms is None else synonyms[rows.attribute, attribute]
        of_object, every = object_ == rows.object, np.ones(len(rows), bool)
        right, is_seen = of_attribute & of_object, scored.seen.ravel()[rows.pair]
        scores = [top[name].astype(float) for name in SCORES]
        choices = {
            "attribute": Choice(
                scores[1], of_attribute, every, accepted[1], rows.attributes, attribute, rows.attribute
            ),
            "object": Choice(scores[2], of_object, every, accepted[2], rows.objects, object_, rows.object),
        }
        figures = {
            name: float(right[own].mean()) for name, own in (("seen", is_seen), ("unseen", ~is_seen)) if own.any()
        }
        figures |= {
            "attribute": choices["attribute"].accuracy,
            "tagged_unseen": float(top["unseen"].mean()),
            "candidate_pairs": self.count,
            "no_candidate_images": int(self._rule.bias.cpu().isneginf().numpy().ravel()[rows.pair].sum()),
        }
        return Deployed(Part(scores[0], right, every, accepted[0]), choices, top.get("unknown"), figures)

    @cached_property
    def _rules(self) -> tuple[PairRule, PairRule | None]:
        return self._rules_at(self.target_precision)

    @property
    def _rule(self) -> PairRule:
        return self._rules[0]

    @property
    def _is_narrowed(self) -> bool:
        return self.world == "closed" or self.chosen_pairs is not None

    def _rules_at(self, target_precision: float | None) -> tuple[PairRule, PairRule | None]:
        """Returns the rule that ranks, and the one that vets its acceptances if the candidates are narrowed."""
        rule = self.scorer.rule(self.world, self.chosen_pairs, self.unseen_share, target_precision)
        if target_precision is None or not (self._is_narrowed and self.vets_narrowed_tags):
            return rule, None
        return rule, self.scorer.rule("open", None, self.unseen_share, target_precision)

    def _new_scorer(self) -> Scorer:
        scorer = super()._new_scorer()
        if self.shortlist is not None:
            scorer.require_shortlist()
        return scorer

    def _choose(self, candidates: Candidates) -> None:
        super()._choose(candidates)
        self.shortlist, self._named_world = candidates.shortlist, candidates.world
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
            self._mention_unreached(thresholds, ["pair", *self.names])
        self.count, has_a_pair = point.candidates, point.bias.isfinite().any(dim=0).tolist()
        self.possible_objects = {name: index for name, index in self.possible_objects.items() if has_a_pair[index]}
