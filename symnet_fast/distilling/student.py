"""The network that learns, with the linear heads that it learns through. Only the backbone is kept."""

from typing import cast

from torch import Tensor, nn
from torch.nn import functional as F

from symnet_fast.backbones.backbone import Backbone, load_backbone, with_stages
from symnet_fast.backbones.own_weights import with_own_weights
from symnet_fast.backbones.spec import BackboneSpec, resolve_backbone
from symnet_fast.backbones.towers import TimmTower
from symnet_fast.distilling.fast_steps import fast_forward, spare_slow_convolutions
from symnet_fast.errors import SymNetError
from symnet_fast.model.scores import attribute_log_probabilities
from symnet_fast.model.symnet import SymNet
from symnet_fast.options.configs import BackboneRequest

_IMITATION_WEIGHT = 8.0  # of the distance to the teacher's features, against the cross-entropies
_VARIANCE_FLOOR = 1e-2  # so that the heads do not amplify nearly dead channels


def pretrained_student(name: str, image_size: int) -> Backbone:
    """Returns the network to start from, once it is known that a model's file can hold it."""
    backbone = load_backbone(resolve_backbone(BackboneRequest(name, image_size=image_size)))
    if not isinstance(backbone.tower, TimmTower):
        raise SymNetError(f"`student` must be one of timm's networks, such as timm/resnet18.a1_in1k; {name!r} is not")
    backbone.record = with_stages(backbone)
    backbone.feature_dim = cast(int, with_own_weights(backbone.tower.network, backbone.record).feature_dim)
    return backbone


class Student(nn.Module):
    def __init__(self, backbone: Backbone, teacher: SymNet, teacher_width: int) -> None:
        super().__init__()
        self.backbone = backbone.requires_grad_()
        network = backbone.tower.network
        self.has_fixed_size: bool = hasattr(network, "set_input_size") or network.pretrained_cfg.get("fixed_input_size")
        spare_slow_convolutions(backbone)
        self._scoring = teacher.architecture.attribute_scoring
        self._group_sizes = list(teacher.groups.values())
        self._widths = [len(teacher.attributes), len(teacher.objects), teacher_width]
        self.standardize = nn.BatchNorm1d(backbone.feature_dim, eps=_VARIANCE_FLOOR, affine=False)
        self.heads = nn.Linear(backbone.feature_dim, sum(self._widths))
        nn.init.normal_(self.heads.weight, std=0.005)

    def loss(self, images: Tensor, attributes: Tensor, objects: Tensor, features: Tensor) -> Tensor:
        """Takes RGB images with values from 0 to 1, and their `Targets`."""
        with fast_forward(images.device):
            pooled = self.backbone(images)
        of_attributes, of_objects, guess = self.heads(self.standardize(pooled.float())).split(self._widths, dim=1)
        tags = self._attribute_loss(of_attributes, attributes) + F.cross_entropy(of_objects, objects)
        return tags + _IMITATION_WEIGHT * (1 - F.cosine_similarity(guess, features).mean())

    def finished(self) -> BackboneSpec:
        """Returns the backbone for a model's file. Its filters and matrices are in fp16, which halves their size."""
        network = self.backbone.tower.network.cpu()
        for parameter in network.parameters():
            if parameter.ndim > 1:
                parameter.data = parameter.data.half()
        return with_own_weights(network, self.backbone.record)

    def _attribute_loss(self, logits: Tensor, wanted: Tensor) -> Tensor:
        if self._scoring == "sigmoid":  # a sum would drown the other terms, and a mean would be drowned by them
            return F.binary_cross_entropy_with_logits(logits, wanted) * logits.shape[1] ** 0.5
        return -(attribute_log_probabilities(logits, "softmax", self._group_sizes) * wanted).sum(dim=1).mean()
