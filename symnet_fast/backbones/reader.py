"""Released pickles of a `Tagger` call this."""

from symnet_fast.backbones.extractor import Extractor
from symnet_fast.backbones.spec import TakesFeatures, resolve_backbone
from symnet_fast.options.configs import BackboneRequest


def FeatureReader(options: BackboneRequest, model: TakesFeatures, _: None = None) -> Extractor:
    return Extractor(resolve_backbone(options, model))
