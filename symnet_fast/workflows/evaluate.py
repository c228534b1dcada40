"""From a model and a labelled split to the paper's metrics."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.datasets.dataset import SPLITS, Dataset
from symnet_fast.datasets.synonyms import read_synonyms
from symnet_fast.errors import SymNetError, require_choice, warn
from symnet_fast.features.matrices import feature_row, why_unscored
from symnet_fast.files import StrPath
from symnet_fast.metrics.attributes import aucs_of, average_precisions_of
from symnet_fast.metrics.curve import AVERAGES, PROTOCOLS
from symnet_fast.metrics.pairs import rank_pairs
from symnet_fast.metrics.ranking import Ranking
from symnet_fast.metrics.summary import DEPTH, summarize
from symnet_fast.model.config import WORLDS
from symnet_fast.model.scores import attribute_log_probabilities
from symnet_fast.model.symnet import SymNet, load
from symnet_fast.progress import Progress, pieces, silent
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.workflows.inputs import Reading, labelled

HEADLINES = {
    "mauc": "mAUC",
    "map": "mAP",
    "auc": "AUC",
    "best_hm": "Best harmonic mean",
    "unseen_accuracy": "Among unseen pairs",
    "attribute_accuracy": "Attribute accuracy",
    "object_accuracy": "Object accuracy",
}


def evaluate(
    model: SymNet | StrPath,
    data: StrPath,
    *,
    features: StrPath | None = None,
    classes: StrPath | None = None,
    split: str = "test",
    synonyms: StrPath | None = None,
    world: str = "closed",
    protocol: str = "exact",
    average: str = "image",
    device: str | torch.device = "cpu",
    precision: str = "auto",
    backend: str = "auto",
    backbone: str | None = None,
    cache: bool = True,
    on_error: str = "stop",
    progress: Progress = silent,
) -> dict[str, Any]:
    """Returns what `symnet evaluate --json` prints; docs/evaluation.md lists the keys."""
    require_choice("split", split, SPLITS)
    require_choice("world", world, WORLDS)
    require_choice("protocol", protocol, PROTOCOLS)
    require_choice("average", average, AVERAGES)
    model = model if isinstance(model, SymNet) else load(model)
    scorer = Scorer(model, device, precision, backend)
    equal = None if synonyms is None else read_synonyms(synonyms, model.attributes)
    reading = Reading(model, backbone, device, cache, on_error)
    dataset, _ = labelled(data, features, reading, progress, default_split=split, only_split=split, classes=classes)
    scored = score_split(model, scorer, dataset, split, data, features, progress)
    ran = {"split": split, "backend": scorer.backend, "precision": scorer.precision}
    if model.multi_attribute:
        if (world, protocol, average, synonyms) != ("closed", "exact", "image", None):
            raise SymNetError("--world, --protocol, --average and --synonyms do not apply to a multi-attribute model")
        return ran | scored.attribute_figures()
    in_train_rows = np.isin(dataset.pair[dataset.split == split], dataset.pair[dataset.split == "train"])
    if regrouped := np.count_nonzero(in_train_rows & ~scored.seen.ravel()[scored.rows.pair]):
        warn(
            f"{regrouped} images count as unseen although {data} has train rows of their pairs, because the model was "
            "not trained on those pairs; train with --refit or with val rows of your own to keep the table's groups"
        )
    return ran | scored.pair_figures(world, protocol, average, equal)


@dataclass(frozen=True)
class ScoredSplit:
    model: SymNet
    rows: Dataset  # in the model's vocabulary
    logits: Tensor  # of the attributes; near certainty, probabilities would tie
    objects: Tensor  # log-probabilities

    @property
    def attributes(self) -> Tensor:
        return attribute_log_probabilities(self.logits, self.model.architecture.attribute_scoring)

    @property
    def seen(self) -> NDArray[np.bool_]:
        return self.model.seen_pairs.cpu().numpy()

    def candidates(self, world: str) -> NDArray[np.bool_]:
        return self.seen | self.rows.pairs_in(self.rows.split[0]) if world == "closed" else np.ones_like(self.seen)

    def ranking(self, candidates: NDArray[np.bool_], **options: Any) -> Ranking:
        prior = self.model.pair_prior
        return rank_pairs(
            self.attributes, self.objects, self.rows.pair, self.seen, candidates, prior=prior, depth=DEPTH, **options
        )

    def pair_figures(
        self,
        world: str = "closed",
        protocol: str = "exact",
        average: str = "image",
        synonyms: NDArray[np.bool_] | None = None,
    ) -> dict[str, Any]:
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
    model: SymNet,
    scorer: Scorer,
    dataset: Dataset,
    split: str,
    data: StrPath,
    features: StrPath | None,
    progress: Progress = silent,
) -> ScoredSplit:
    """`data` and `features` are what messages name."""
    if dataset.is_multi_attribute != model.multi_attribute:
        wanted = "an 'attributes' column, or --classes" if model.multi_attribute else "an 'attribute' column"
        raise SymNetError(f"{data} has another kind of labels than the model was trained on; it needs {wanted}")
    rows = dataset.only(split)
    if not len(rows):
        raise SymNetError(f"{data} has no row whose split is {split}; choose another with --split")
    rows = rows.in_vocabulary(model.attributes, model.objects)
    scored = [
        (scorer.attribute_logits(x), scorer.object_log_probabilities(x)) for _, x in pieces(rows.features, progress)
    ]
    logits, objects = (torch.cat(parts).cpu() for parts in zip(*scored, strict=True))
    if len(failed := (~(logits.sum(dim=1) + objects.amax(dim=1)).isfinite()).nonzero()):
        row = np.flatnonzero(dataset.split == split)[int(failed[0])]
        raise SymNetError(f"{feature_row(features or data, row)}: {why_unscored(dataset.features[row])}")
    return ScoredSplit(model, rows, logits, objects)
