"""From a model and a labelled split to how often its tags are right, and the paper's metrics."""

from typing import Any

import numpy as np

from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.datasets.synonyms import read_synonyms
from symnet_fast.datasets.vocabulary import known_labels
from symnet_fast.errors import warn
from symnet_fast.files import StrPath
from symnet_fast.options.configs import BackboneRequest, LabelledData
from symnet_fast.progress import Progress
from symnet_fast.tagging.figures import Counting
from symnet_fast.tagging.symnet_task import SymNetTask
from symnet_fast.workflows.inputs import labelled
from symnet_fast.workflows.remembered import with_columns_of


def run(
    task: SymNetTask,
    data: LabelledData,
    request: BackboneRequest,
    split: str,
    protocol: str,
    average: str,
    synonyms: StrPath | None,
    progress: Progress,
) -> dict[str, Any]:
    ran: dict[str, Any] = {"split": split, "backend": task.scorer.backend, "precision": task.scorer.precision}
    equals = None if synonyms is None else read_synonyms(synonyms, task.model.attributes, data.reading.encoding)
    task.mention_limits(wide=False)
    dataset, _ = labelled(with_columns_of(task.model, data), resolve_backbone(request, task.model), progress, split)
    scored = task.score_split(dataset, split, data, progress)
    if dataset.kind == "pairs":
        known = known_labels(dataset.only("train"), task.model.attributes, task.model.objects).data
        in_train_rows = np.isin(scored.rows.pair, known.in_vocabulary(task.model.attributes, task.model.objects).pair)
        if regrouped := np.count_nonzero(in_train_rows & ~scored.seen.ravel()[scored.rows.pair]):
            warn(
                f"{regrouped} images count as unseen although {data.name} has train rows of their pairs, "
                "because the model was not trained on those pairs; "
                "train it again to keep the table's groups"
            )
    counting = Counting(protocol, average, equals)
    figures, deployed = task.figures(scored, counting), task.deployed(scored, counting)
    ran["trained_images"] = scored.count_trained_rows()
    ran |= {"lacking_labels": scored.lacking_labels, "left_out_images": scored.left_out_images}
    return ran | ({} if deployed is None else {"deployed": deployed.figures()}) | figures
