"""The one statement of folded scoring. The scorer runs it eagerly, and the exports script or trace it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from symnet_fast.model.folding import Folded, Head
from symnet_fast.model.scores import attribute_log_probabilities, certain_of, scaled_rmd, text_logits
from symnet_fast.ops.torch_operators import CPU_BLOCK_ELEMENTS, GPU_BLOCK_ELEMENTS
from symnet_fast.runtime.kernels import Kernels, store

_CPU_CHUNK_ROWS = 1024
_GPU_WORKING_BYTES = 56 << 20


class TopPairs(NamedTuple):
    """Each [B, k], best first. The indices refer to `attributes` and `objects`; a row with a NaN has -1."""

    scores: Tensor
    attributes: Tensor
    objects: Tensor


def classify(centred: Tensor, hidden_weight: Tensor, hidden_bias: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.linear(F.linear(centred, hidden_weight, hidden_bias).relu_(), weight, bias)


class _Classifier(nn.Module):
    hidden_weight: Tensor
    hidden_bias: Tensor
    output_weight: Tensor
    output_bias: Tensor

    def __init__(self, head: Head) -> None:
        super().__init__()
        store(self, **head._asdict())

    def logits(self, centred: Tensor) -> Tensor:
        return classify(centred, self.hidden_weight, self.hidden_bias, self.output_weight, self.output_bias)


class _TextPrior(nn.Module):
    of_attributes: Tensor
    of_objects: Tensor

    def __init__(self, of_attributes: Tensor, of_objects: Tensor) -> None:
        super().__init__()
        store(self, of_attributes=of_attributes, of_objects=of_objects)


class Network(nn.Module):
    """Takes one chunk of features, unchecked and in its own type. It starts in float64 on the CPU, as folded."""

    mean: Tensor
    embedder_weight: Tensor
    embedder_bias: Tensor
    gamma_plus: Tensor
    gamma_minus: Tensor

    def __init__(self, folded: Folded, kernels: Kernels) -> None:
        super().__init__()
        self.kernels, self.scoring = kernels, folded.architecture.attribute_scoring
        self.object_head = _Classifier(folded.object_head)
        self.attribute_head = None if folded.attribute_head is None else _Classifier(folded.attribute_head)
        self.text = None if folded.text_prior is None else _TextPrior(*folded.text_prior)
        store(self, mean=folded.feature_mean, gamma_plus=folded.gamma[0], gamma_minus=folded.gamma[1])
        store(self, embedder_weight=folded.embedder.weight, embedder_bias=folded.embedder.bias)

    def device(self) -> torch.device:
        return self.mean.device

    def embed(self, features: Tensor) -> Tensor:
        return F.linear(features - self.mean, self.embedder_weight, self.embedder_bias)

    def rmd(self, features: Tensor) -> Tensor:
        plus, minus = self.kernels.distances(self.embed(features))
        return minus - plus

    def attribute_logits(self, features: Tensor) -> Tensor:
        return self._distances_and_logits(features, features - self.mean)[2]

    def object_log_probabilities(self, features: Tensor) -> Tensor:
        return self._objects(features, features - self.mean)

    def scores(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """d+ and d-, and the log-probabilities of the attributes and of the objects."""
        centred = features - self.mean
        plus, minus, logits = self._distances_and_logits(features, centred)
        return plus, minus, attribute_log_probabilities(logits, self.scoring), self._objects(features, centred)

    def top_pairs(
        self, features: Tensor, bias: Tensor, k: int, known_objects: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        _, _, attributes, objects = self.scores(features)
        if known_objects is not None:
            objects = certain_of(objects, known_objects)
        return self.kernels.top_pairs(attributes, objects, bias, k)

    def _distances_and_logits(self, features: Tensor, centred: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        plus, minus = self.kernels.distances(F.linear(centred, self.embedder_weight, self.embedder_bias))
        logits = scaled_rmd(plus, minus, self.gamma_plus, self.gamma_minus)
        if self.attribute_head is not None:
            logits = logits.add_(self.attribute_head.logits(centred))
        if self.text is not None:
            logits = logits.add_(text_logits(features, self.text.of_attributes))
        return plus, minus, logits

    def _objects(self, features: Tensor, centred: Tensor) -> Tensor:
        logits = self.object_head.logits(centred)
        if self.text is not None:
            logits = logits.add_(text_logits(features, self.text.of_objects))
        return logits.log_softmax(dim=1)


def chunk_rows(folded: Folded, with_backend: bool) -> list[int]:
    """How many rows a Network may take at once, on the CPU and on a GPU. A backend bounds its own working memory."""
    sizes, attributes, objects = folded.architecture, len(folded.attributes), len(folded.objects)
    if with_backend:
        floats = (
            2 * len(folded.feature_mean) + sizes.embedding_dim + sizes.classifier_dim + 5 * attributes + 2 * objects
        )
        return [_CPU_CHUNK_ROWS, max(1, _GPU_WORKING_BYTES // (4 * floats * 128)) * 128]  # whole tiles of the GPU's
    floats = attributes * max(sizes.embedding_dim, sizes.hidden_dim, objects)
    if sizes.operator == "linear":  # a transform gathers a matrix for each row
        floats = max(floats, sizes.embedding_dim**2)
    return [max(1, budget // floats) for budget in (CPU_BLOCK_ELEMENTS, GPU_BLOCK_ELEMENTS)]
