"""A SymNet's scores on a labelled split, and the paper's figures from them."""

from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.digests import are_among
from symnet_fast.datasets.vocabulary import known_labels
from symnet_fast.errors import SymNetError, quoted, warn
from symnet_fast.features.matrices import feature_row, why_unscored
from symnet_fast.metrics.attributes import aucs_of, average_precisions_of
from symnet_fast.metrics.pairs import rank_pairs
from symnet_fast.metrics.ranking import Ranking
from symnet_fast.metrics.summary import DEPTH, summarize
from symnet_fast.model.symnet import SymNet
from symnet_fast.options.configs import LabelledData
from symnet_fast.progress import Progress, silent
from symnet_fast.runtime.scorer import Scorer

_ROWS_BETWEEN_REPORTS = 4096

HEADLINES = {
    "mauc": "mAUC",
    "map": "mAP",
    "auc": "AUC",
    "best_hm": "Best harmonic mean",
    "unseen_accuracy": "Among unseen pairs",
    "attribute_accuracy": "Attribute accuracy",
    "object_accuracy": "Object accuracy",
}


class Counting(NamedTuple):
    """How the figures for pairs are counted."""

    protocol: str = "exact"
    average: str = "image"
    synonyms: NDArray[np.bool_] | None = None  # [A, A]


@dataclass(frozen=True)
class ScoredSplit:
    model: SymNet
    rows: Dataset  # in the model's vocabulary
    logits: Tensor  # of the attributes; near certainty, probabilities would tie
    objects: Tensor  # log-probabilities
    lacking_labels: dict[str, int] = field(default_factory=dict)  # the split's that the model lacks, and their images
    left_out_images: int = 0  # for that reason

    @property
    def attributes(self) -> Tensor:
        return self.model.normalised(self.logits)

    @property
    def seen(self) -> NDArray[np.bool_]:
        return self.model.seen_pairs.cpu().numpy()

    def count_trained_rows(self) -> int | None:
        """Warns of any, because they flatter the figures. Returns None if the model does not record its rows."""
        model, rows = self.model, self.rows
        if model.trained_rows is None:
            if rows.split[0] == "train":
                warn(f"the model has probably trained on these {len(rows):,} train rows, so the figures flatter it")
            return None
        count = int(are_among(rows, model.trained_rows.cpu().numpy()).sum())
        if count:
            warn(
                f"the model has trained on {count:,} of these {len(rows):,} rows, so the figures flatter it; "
                "evaluate on other images"
            )
        return count

    def candidates(self, world: str) -> NDArray[np.bool_]:
        return self.seen | self.rows.pairs_in(self.rows.split[0]) if world == "closed" else np.ones_like(self.seen)

    def ranking(self, candidates: NDArray[np.bool_], **options: Any) -> Ranking:
        prior = self.model.pair_prior
        return rank_pairs(
            self.attributes, self.objects, self.rows.pair, self.seen, candidates, prior=prior, depth=DEPTH, **options
        )

    def pair_figures(self, world: str, counting: Counting) -> dict[str, Any]:
        protocol, average, synonyms = counting
        as_probabilities = protocol == "czsl"  # as in the literature's SymNet figures
        rows, candidates = self.rows, self.candidates(world)
        ranking = self.ranking(candidates, synonyms=synonyms, as_probabilities=as_probabilities)
        figures = summarize(ranking, protocol, average)
        predicted = self.logits.argmax(dim=1).numpy()
        right = predicted == rows.attribute if synonyms is None else synonyms[rows.attribute, predicted]
        if synonyms is not None and "unseen_only" in figures:  # a seen synonym is no candidate there
            kept = torch.from_numpy(~ranking.is_seen)
            unseen = ScoredSplit(self.model, rows.rows(kept.numpy()), self.logits[kept], self.objects[kept])
            own = summarize(unseen.ranking(candidates & ~self.seen, synonyms=synonyms), protocol, average)
            figures |= {key: own[key] for key in ("unseen_only", "unseen_accuracy")}
        return {
            "world": world,
            "protocol": protocol,
            "bias_on": "probabilities" if as_probabilities else "log-probabilities",
            "average": average,
            "synonyms": synonyms is not None,
            "seen_images": int(ranking.is_seen.sum()),
            "unseen_images": int((~ranking.is_seen).sum()),
            "candidate_pairs": int(candidates.sum()),
            "attribute_accuracy": ranking.mean(right, average),
            "object_accuracy": ranking.mean(self.objects.argmax(dim=1).numpy() == rows.object, average),
            **figures,
        }

    def attribute_figures(self) -> dict[str, Any]:
        rows, logits = self.rows, self.logits.numpy()
        aucs, precisions = aucs_of(rows.present, logits), average_precisions_of(rows.present, logits)
        if np.isnan(aucs).all():
            raise SymNetError(f"every {rows.split[0]} row has the same attributes, so there is no AUC; add other rows")
        figures = {
            "images": len(rows),
            "mauc": float(np.nanmean(aucs)),
            "map": float(np.nanmean(precisions)),
            "attributes": {
                name: {"auc": float(auc), "average_precision": float(precision), "images": int(count)}
                for name, auc, precision, count in zip(
                    rows.attributes, aucs, precisions, rows.present.sum(0), strict=True
                )
                if not np.isnan(auc)
            },
            "left_out": list(compress(rows.attributes, np.isnan(aucs))),
        }
        trained = np.isin(rows.object, np.flatnonzero(self.seen.any(axis=0)))
        if trained.any() and len(self.model.objects) > 1:
            figures["object_accuracy"] = float((self.objects.argmax(dim=1).numpy() == rows.object)[trained].mean())
        return figures


def score_split(
    model: SymNet, scorer: Scorer, dataset: Dataset, split: str, origin: LabelledData, progress: Progress = silent
) -> ScoredSplit:
    rows = dataset.only(split)
    if not len(rows):
        raise SymNetError(f"{origin.name} has no row whose split is {split}; choose another with `split`")
    rows, kept, lacking = known_labels(rows, model.attributes, model.objects)
    lacking, left_out = {name: images for name, images in lacking.items() if images}, int((~kept).sum())
    if not len(rows) or not rows.attributes:
        raise SymNetError(f"the model knows none of the labels of {origin.name}, such as {quoted(list(lacking), 3)}")
    if lacking:
        effect = f"{left_out:,} of {len(kept):,} images are" if left_out else "they are"
        warn(f"the model lacks the labels {quoted(list(lacking))}, so {effect} left out of the figures")
    rows, scored = rows.in_vocabulary(model.attributes, model.objects, model.groups), []
    for start in range(0, len(rows), _ROWS_BETWEEN_REPORTS):
        progress(start, len(rows))
        features = rows.features[start : start + _ROWS_BETWEEN_REPORTS]
        scored.append((scorer.attribute_logits(features), scorer.object_log_probabilities(features)))
    progress(len(rows), len(rows))
    logits, objects = (torch.cat(parts).cpu() for parts in zip(*scored, strict=True))
    if len(failed := (~(logits.sum(dim=1) + objects.amax(dim=1)).isfinite()).nonzero()):
        row = np.flatnonzero(dataset.split == split)[kept][int(failed[0])]
        raise SymNetError(str(why_unscored(dataset.features[row], feature_row(origin.features_name, row))))
    return ScoredSplit(model, rows, logits, objects, lacking, left_out)
