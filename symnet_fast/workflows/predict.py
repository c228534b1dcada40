"""From a model and a few images to their likeliest pairs and attributes, or classes."""

from typing import Any

from symnet_fast.features.listing import as_given
from symnet_fast.files import is_path, require_file
from symnet_fast.options.configs import BackboneRequest
from symnet_fast.tagging.tagger import Tagger, as_list
from symnet_fast.tagging.task import Task


def run(task: Task[Any, Any], request: BackboneRequest, images: object, top_k: int) -> list[dict[str, Any]]:
    listing = as_given([require_file(image) if is_path(image) else image for image in as_list(images)])
    tagger = Tagger.for_job(task, request)
    tagger.task.mention_limits(wide=False)
    lists = tagger.task.predictions(tagger.extractor.features(listing), top_k) if listing else {}
    return [{"image": id_} | {key: own[row] for key, own in lists.items()} for row, id_ in enumerate(listing.ids)]
