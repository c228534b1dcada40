"""What a student should make of each photo: the teacher's probabilities and features, and any label."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.model.config import column_blocks
from symnet_fast.model.symnet import SymNet
from symnet_fast.names import group_slices
from symnet_fast.runtime.scorer import Scorer

Floats = NDArray[np.float32]

_LABEL_SHARE = 0.25  # of a labelled photo's probabilities. The teacher has the rest, which softens a wrong label


class Targets(NamedTuple):
    attributes: Floats  # [N, A] probabilities
    objects: Floats  # [N, O]
    features: Floats  # [N, W] the teacher's usual ones, centred and of unit length


def targets_of(teacher: SymNet, scorer: Scorer, features: NDArray[np.floating]) -> Targets:
    """They leave out the pairs' prior, so that the student does not learn which pairs are stocked."""
    attributes, objects = (values.cpu().float() for values in scorer.log_probabilities(features))
    if teacher.kind == "pairs":
        sharpness = teacher.pair_table.point("open").sharpness
        attributes, objects = ((sharpness * values).log_softmax(dim=1) for values in (attributes, objects))
    usual = column_blocks(teacher.feature_dim, teacher.backbone.stage_widths if teacher.backbone else ())[0]
    centred = torch.from_numpy(np.array(features, np.float32)) - teacher.standardize.mean.cpu().float()
    directions = torch.nn.functional.normalize(centred[:, usual], dim=1)
    return Targets(attributes.exp().numpy(), objects.exp().numpy(), directions.numpy())


def with_labels(targets: Targets, labelled: Dataset) -> Targets:
    """A group that has no label keeps the teacher's probabilities alone."""
    has_label = np.ones(labelled.present.shape, bool)
    for group in group_slices(labelled.groups).values():
        has_label[:, group] = labelled.present[:, group].any(axis=1, keepdims=True)
    is_object = labelled.object[:, None] == np.arange(len(labelled.objects))
    attributes = targets.attributes + _LABEL_SHARE * has_label * (labelled.present - targets.attributes)
    objects = targets.objects + _LABEL_SHARE * (is_object - targets.objects)
    return Targets(attributes.astype(np.float32), objects.astype(np.float32), targets.features)
