"""From a model and a few images to their likeliest pairs and attributes, or classes."""

from typing import Any

from symnet_fast.features.listing import as_given
from symnet_fast.files import is_path, require_file
from symnet_fast.options.configs import BackboneRequest
from symnet_fast.storage import is_url
from symnet_fast.tagging.tagger import Tagger, as_list
from symnet_fast.tagging.task import Task


def run(task: Task[Any, Any], request: BackboneRequest, images: object, top_k: int) -> list[dict[str, Any]]:
    given = as_list(images)
    for path in filter(is_path, given):
        if not is_url(str(path)):
            require_file(path)
    listing = as_given(given, may_fetch=True)
    tagger = Tagger.for_job(task, request)
    tagger.task.mention_limits(wide=False)
    lists = tagger.task.predictions(tagger.extractor.features(listing), top_k) if listing else {}
    return [{"image": id_} | {key: own[row] for key, own in lists.items()} for row, id_ in enumerate(listing.ids)]
