"""Changes a trained model's logits in place: their scale, and linear terms that are added to them."""

import torch
from torch import Tensor

from symnet_fast.model.linear_head import LinearHead, with_weights
from symnet_fast.model.symnet import SymNet


@torch.no_grad()
def scale_logits(model: SymNet, of_attributes: Tensor, of_objects: float) -> None:
    """`of_attributes` has a factor for each."""
    of_attributes = of_attributes.to(model.gamma)
    model.gamma *= of_attributes
    for parameter in model.object_head.output.parameters():
        parameter.mul_(of_objects)
    objects = of_attributes.new_full([len(model.objects)], of_objects)
    if model.text_vectors is not None:
        model.text_vectors = model.text_vectors * torch.cat([of_attributes, objects])[:, None]
    for head, factors in ((model.linear_attributes, of_attributes), (model.linear_objects, objects)):
        if head is not None:
            head.weight *= factors[:, None]
            head.bias *= factors


def added_to(head: LinearHead | None, blank: LinearHead, weight: Tensor, bias: Tensor) -> LinearHead:
    """If there is a `head`, then `blank` must have its centre and its scale."""
    if head is None:
        return with_weights(blank, weight, bias)
    return with_weights(head, head.weight + weight, head.bias + bias)
