"""Makes a backbone of a timm network that was trained here, and so has no place on the hub."""

from dataclasses import replace
from typing import Any

from symnet_fast.backbones.backbone import load_backbone
from symnet_fast.backbones.spec import BackboneSpec
from symnet_fast.formats.tensor_files import fingerprint
from symnet_fast.model.config import BackboneRecord, name_of_weights


def with_own_weights(network: Any, record: BackboneRecord) -> BackboneSpec:
    """Returns a spec with a copy of the weights of a network that has no classifier, and the record's preprocessing.

    An `Extractor` runs it. A SymNet takes its `record` as `backbone`, and its `weights` as `backbone_weights`.
    """
    weights = {key: tensor.cpu().clone() for key, tensor in network.state_dict().items()}
    name = name_of_weights(network.pretrained_cfg["architecture"], fingerprint(weights, None))
    record = replace(record, name=name, probe=[])
    spec = BackboneSpec(name, record=record, weights=weights)
    backbone = load_backbone(spec)
    return replace(spec, record=backbone.record, feature_dim=backbone.feature_dim)
