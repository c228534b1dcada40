"""From a zero-shot model and test images to per-class accuracy."""

from dataclasses import replace
from typing import Any

from symnet_fast.backbones.reader import FeatureReader
from symnet_fast.files import folder_of
from symnet_fast.options.commands import ZslEvaluate
from symnet_fast.options.keywords import takes
from symnet_fast.workflows.inputs import class_images
from symnet_fast.zsl.evaluation import figures_of
from symnet_fast.zsl.model import ZeroShotModel, load_zero_shot
from symnet_fast.zsl.scorer import ClassScorer


@takes(ZslEvaluate)
def evaluate(options: ZslEvaluate) -> dict[str, Any]:
    """Measures per-class accuracy on the test split. Returns what `symnet zsl evaluate --json` prints.

    A label table with no `classes` uses the model's own class table.
    """
    model = options.model if isinstance(options.model, ZeroShotModel) else load_zero_shot(options.model)
    own_classes = None if folder_of(options.data) else model.description.table
    images = class_images(options, FeatureReader(options, model), "test", own_classes)
    model = replace(model, description=model.description.with_table(images.table))
    scorer = ClassScorer(model, options.device)
    ran = {"method": model.method, "complementary": model.complementary, "backend": scorer.backend}
    return ran | figures_of(model, images, scorer.device)
