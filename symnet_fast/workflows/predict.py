"""From a model and a few images to their likeliest pairs and attributes, or classes."""

from typing import Any

from symnet_fast.features.listing import as_given
from symnet_fast.files import is_path, require_file
from symnet_fast.options.commands import Predict
from symnet_fast.options.keywords import takes
from symnet_fast.tagging.tagger import Tagger, as_list


@takes(Predict)
def predict(options: Predict) -> list[dict[str, Any]]:
    """Tags a few images, and returns an entry for each, as `symnet predict --json` prints them.

    Each call loads the model again. For many calls, use a `Tagger`.
    """
    listing = as_given([require_file(image) if is_path(image) else image for image in as_list(options.images)])
    tagger = Tagger.for_job(options)
    tagger.task.mention_limits(wide=False)
    lists = tagger.task.predictions(tagger.reader.of_every_image(listing), options.top_k) if listing else {}
    return [{"image": id_} | {key: own[row] for key, own in lists.items()} for row, id_ in enumerate(listing.ids)]
