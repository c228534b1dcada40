"""Converts the weights of the czsl framework's SymNet into this package's, which then gives the same scores.

That network has no BatchNorm and no feature scaling, so those become identities. Its object classifier reads the
embedding, so the object head here is that classifier behind the embedder.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from symnet_fast.errors import SymNetError, quoted
from symnet_fast.model.config import Architecture
from symnet_fast.model.layers import MLP
from symnet_fast.model.symnet import SymNet

_OURS_FOR_THEIRS = {
    "CoN_fc_attention": "con.attention",
    "CoN_emb": "con.mlp",
    "DecoN_fc_attention": "decon.attention",
    "DecoN_emb": "decon.mlp",
    "attr_classifier": "attribute_classifier",
    "obj_classifier": "object_classifier",
}

Layer = tuple[Tensor, Tensor]


def convert(weights: Mapping[str, Tensor], attributes: list[str], objects: list[str]) -> SymNet:
    """The names must be in the checkpoint's order."""
    parts = sorted({name.partition(".")[0] for name in weights})
    expected = sorted([*_OURS_FOR_THEIRS, "attr_embedder", "image_embedder"])
    if not {"CoN_emb", "DecoN_emb"} <= set(parts):
        raise SymNetError(f"it is from another method, not SymNet: it has no CoN and DecoN, only {quoted(parts)}")
    if parts != expected:
        raise SymNetError(f"it is from a modified SymNet: it differs in {quoted(sorted({*parts} ^ {*expected}))}")
    if broken := [name for name, tensor in weights.items() if not tensor.isfinite().all()]:
        raise SymNetError(f"its training diverged: {quoted(broken)} hold NaN or infinite values")

    words, (embedder,) = weights["attr_embedder.weight"], _layers(weights, "image_embedder", 1)
    networks = {ours: _layers(weights, theirs, 2) for theirs, ours in _OURS_FOR_THEIRS.items()}
    (hidden_weight, hidden_bias), output = networks["object_classifier"]
    if (len(words), len(output[0])) != (len(attributes), len(objects)):
        raise SymNetError(
            f"its vocabulary has {len(words)} attributes and {len(output[0])} objects, but the data has "
            f"{len(attributes)} and {len(objects)}; give the data set and split that it was trained on"
        )
    architecture = Architecture(
        embedding_dim=len(embedder[0]),
        hidden_dim=len(networks["con.mlp"][0][0]),
        attention_dim=len(networks["con.attention"][0][0]),
        classifier_dim=len(hidden_weight),
        attribute_scoring="softmax",
    )
    with torch.random.fork_rng(devices=[]):  # every initial weight is replaced
        model = SymNet(attributes, objects, embedder[0].shape[1], architecture, words)
    _fill(model.embedder, embedder, "embedder")
    for name, (first, second) in networks.items():
        _fill_mlp(model, name, first, second)
    composed = hidden_weight @ embedder[0], hidden_weight @ embedder[1] + hidden_bias
    _fill_mlp(model, "object_head", composed, output)
    return model.eval()


def _layers(weights: Mapping[str, Tensor], network: str, count: int) -> list[Layer]:
    """In float64. Their numbers in the checkpoint also count ReLUs and dropouts, so only the order is used."""
    own = [name for name in weights if name.startswith(f"{network}.")]
    prefixes = [name.removesuffix("weight") for name in own if name.endswith("weight") and weights[name].ndim == 2]
    if len(prefixes) != count or sorted(own) != sorted(p + end for p in prefixes for end in ("weight", "bias")):
        raise SymNetError(f"it is from a modified SymNet: {network} is not {count} plain linear layers")
    prefixes.sort(key=lambda prefix: (len(prefix), prefix))
    return [(weights[f"{prefix}weight"].double(), weights[f"{prefix}bias"].double()) for prefix in prefixes]


def _fill_mlp(model: SymNet, name: str, first: Layer, second: Layer) -> None:
    mlp = model.get_submodule(name)
    assert isinstance(mlp, MLP)
    _fill(mlp.hidden, first, name)
    _fill(mlp.output, second, name)
    mlp.norm.get_buffer("running_var").fill_(1 - mlp.norm.eps)


def _fill(linear: nn.Module, layer: Layer, name: str) -> None:
    try:
        linear.load_state_dict({"weight": layer[0], "bias": layer[1]})
    except RuntimeError as error:
        raise SymNetError(f"it is from a modified SymNet: the sizes of its {name} do not fit the rest") from error
