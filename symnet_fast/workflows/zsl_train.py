"""From images of some classes, and a table of all, to a saved zero-shot model."""

from dataclasses import replace

from symnet_fast.backbones.reader import FeatureReader
from symnet_fast.file_kinds import FileKind
from symnet_fast.ops.backends import find_device
from symnet_fast.options.commands import ZslTrain
from symnet_fast.options.keywords import takes
from symnet_fast.outputs import claiming_out, require_output
from symnet_fast.tagging.models import open_symnet
from symnet_fast.workflows.inputs import class_images
from symnet_fast.zsl.methods import candidates_for
from symnet_fast.zsl.model import ZeroShotModel


@takes(ZslTrain)
@claiming_out
def train(options: ZslTrain) -> ZeroShotModel:
    """Trains a zero-shot model, saves it to `out` and returns it."""
    candidates = candidates_for(options.method, options.settings or {}, with_symnet=options.symnet is not None)
    out = require_output(options.out, FileKind.ZERO_SHOT_MODEL, options.inputs)
    symnet = None if options.symnet is None else open_symnet(options.symnet)
    images = class_images(options, FeatureReader(options, symnet))
    selection = images.selection(options.seed, find_device(options.device), symnet)
    model = selection.fit(options.method, options.complementary, candidates)
    model.warn_about_table()
    model = replace(model, backbone=(symnet and symnet.backbone) or images.backbone)
    model.save(out)
    return model
