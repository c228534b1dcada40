"""From a list of names, and photos of which any number have labels, to a saved model."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.backbones.text_tower import cached_name_vectors, require_text_tower
from symnet_fast.datasets.digests import digests_of
from symnet_fast.datasets.name_lists import indexed_by, read_names
from symnet_fast.datasets.unlabelled import has_label, is_in_test, sample_of_rows
from symnet_fast.errors import SymNetError, log
from symnet_fast.model.symnet import SymNet
from symnet_fast.ops.backends import find_device
from symnet_fast.options.configs import BackboneRequest, LabelledData
from symnet_fast.options.shared import TableOrPath
from symnet_fast.progress import Progress
from symnet_fast.tables.table import Table
from symnet_fast.training.from_names import fit_from_names
from symnet_fast.workflows.inputs import features_given, labelled
from symnet_fast.workflows.remembered import columns_to_remember
from symnet_fast.workflows.train import Plan

_FEWEST_PHOTOS = 10


def run(
    data: LabelledData, names: TableOrPath, request: BackboneRequest, plan: Plan, out: Path, progress: Progress
) -> SymNet:
    _refuse_other_options(data, plan)
    device = find_device(request.device)
    vocabulary = read_names(names, data.columns, data.reading.encoding)
    if not request.backbone and features_given(data) is None:
        request = replace(request, backbone="accurate")
    spec = replace(resolve_backbone(request), needs_text_tower=True)
    dataset, record = labelled(replace(data, vocabulary=vocabulary), spec, progress, wanted=_rows_to_read)
    if record is None:
        raise SymNetError("`names` are read by the backbone that made the features, so give that as `backbone`")
    require_text_tower(record)
    if len(dataset) < _FEWEST_PHOTOS:
        raise SymNetError(f"`names` needs at least {_FEWEST_PHOTOS} photos, and {data.name} gives {len(dataset)}")
    dataset = indexed_by(dataset, vocabulary)
    if plan.refit:
        dataset = replace(dataset, split=np.full(len(dataset), "train"))
    vectors = cached_name_vectors(record, dataset.attributes, dataset.objects, device, request.cache)
    model = fit_from_names(dataset, vectors, plan.seed, plan.recipe.epochs, device, progress)
    model.backbone = record
    model.columns = columns_to_remember(data)
    is_learnt = (dataset.split == "train") & ((dataset.attribute >= 0) | (dataset.object >= 0))
    model.trained_rows = torch.tensor(np.unique(digests_of(dataset.rows(is_learnt))).tolist(), dtype=torch.int64)
    model.save(out)
    return model


def _rows_to_read(table: Table) -> list[int]:
    """Returns the labelled rows and a sample of the others, but none of the test rows."""
    is_labelled, is_free = has_label(table), ~is_in_test(table)
    if not is_free.any():
        raise SymNetError(f"{table.path} has only test rows, and those are never learnt from")
    unlabelled = np.flatnonzero(is_free & ~is_labelled).tolist()
    sample = sample_of_rows(table, unlabelled)
    if len(sample) < len(unlabelled):
        log.info(f"note: {len(sample):,} of the {len(unlabelled):,} unlabelled photos are read, which is enough")
    return sorted([*np.flatnonzero(is_free & is_labelled).tolist(), *sample])


def _refuse_other_options(data: LabelledData, plan: Plan) -> None:
    if len(data.columns.attribute_columns) > 1:
        raise SymNetError("`names` makes a model of pairs or of single labels, so it takes one `attribute_column`")
    options = vars(plan.recipe) | {"ablation": plan.ablation, "min_count": plan.min_count}
    options |= {"classes": data.classes, "separator": data.columns.separator}
    if given := [f"`{name}`" for name, value in options.items() if value and name != "epochs"]:
        raise SymNetError(f"with `names`, leave out {' and '.join(given)}")
