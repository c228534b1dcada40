"""Lets a job that an earlier release began go on by that release's rules, so that its result is all of one kind."""

from dataclasses import replace
from pathlib import Path

from symnet_fast.datasets.layouts import read_labels
from symnet_fast.errors import log
from symnet_fast.files import folder_of
from symnet_fast.options.configs import BackboneRequest, Candidates, LabelledData
from symnet_fast.streaming.journal import version_of_unfinished
from symnet_fast.training.state import CHECKPOINT_FILE, SPLIT_RULES

_FORMER_DEFAULT_BACKBONE = "facebook/dinov2-small"


def candidates_to_resume_with(out: Path, candidates: Candidates) -> Candidates:
    """In journal format 1, the world was closed by default, and nothing vetted the tags of narrowed candidates."""
    if version_of_unfinished(out) != 1:
        return candidates
    world = candidates.world or "closed"
    log.info(f"note: an earlier release began this job, so it goes on by its rules, in the {world} world")
    return replace(candidates, world=world, vets_narrowed_tags=False)


def takes_val_rows_as_they_come(checkpoint: Path) -> bool:
    """Says whether the checkpoint's run is from before val rows were chosen to set thresholds by."""
    return checkpoint.exists() and SPLIT_RULES not in CHECKPOINT_FILE.read(checkpoint)[1]["run"]


def with_former_backbone(data: LabelledData, request: BackboneRequest) -> BackboneRequest:
    """Those runs also had another default backbone, whose features they must get again."""
    if request.backbone is not None:
        return request
    if folder_of(data.source) and read_labels(data).cached_features and not (request.stages or request.resize):
        return request
    return replace(request, backbone=_FORMER_DEFAULT_BACKBONE)
