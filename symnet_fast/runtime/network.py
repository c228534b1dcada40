"""The one statement of folded scoring. The scorer runs it eagerly, and the exports script or trace it."""

import copy

import torch
from torch import Tensor, nn

from symnet_fast.model.folding import Affine, Folded, Head
from symnet_fast.model.scores import attribute_log_probabilities, certain_of, scaled_rmd, text_logits
from symnet_fast.ops.torch_operators import CPU_BLOCK_ELEMENTS, GPU_BLOCK_ELEMENTS
from symnet_fast.runtime.dense import PackedDense
from symnet_fast.runtime.kernels import BackendKernels, Kernels
from symnet_fast.runtime.members import store
from symnet_fast.runtime.pairs import PairRule, TopPairs, accepted_among_all, marginals, marginals_in_blocks, pair_tags
from symnet_fast.runtime.tags import TagBatch, attribute_tags

_CPU_CHUNK_ROWS = 1024
_GPU_WORKING_BYTES = 56 << 20


class _Classifier(nn.Module):
    def __init__(self, head: Head, kernels: Kernels) -> None:
        super().__init__()
        self.hidden = kernels.dense(Affine(head.hidden_weight, head.hidden_bias), relu=True)
        self.output = kernels.dense(Affine(head.output_weight, head.output_bias), relu=False)

    def logits(self, centred: Tensor) -> Tensor:
        return self.output.outputs(self.hidden.outputs(centred))

    def set_cpu_precision(self, precision: str) -> None:
        self.hidden.set_cpu_precision(precision)
        self.output.set_cpu_precision(precision)


class _TextPrior(nn.Module):
    of_attributes: Tensor
    of_objects: Tensor

    def __init__(self, of_attributes: Tensor, of_objects: Tensor) -> None:
        super().__init__()
        store(self, of_attributes=of_attributes, of_objects=of_objects)


class Network(nn.Module):
    """Takes one chunk of features, unchecked and in its own type. It starts in float64 on the CPU, as folded."""

    mean: Tensor
    gamma_plus: Tensor
    gamma_minus: Tensor
    group_sizes: list[int]

    def __init__(self, folded: Folded, kernels: Kernels) -> None:
        super().__init__()
        self.kernels, self.scoring = kernels, folded.architecture.attribute_scoring
        self.multi_attribute, self.group_sizes = folded.multi_attribute, folded.group_sizes
        self.novelty = copy.deepcopy(folded.novelty)
        self.caution = folded.caution
        self.embedder = kernels.dense(folded.embedder, relu=False)
        self.object_head = _Classifier(folded.object_head, kernels)
        self.attribute_head = None if folded.attribute_head is None else _Classifier(folded.attribute_head, kernels)
        self.text = None if folded.text_prior is None else _TextPrior(*folded.text_prior)
        self.linear_attributes = copy.deepcopy(folded.linear_attributes)
        self.linear_objects = copy.deepcopy(folded.linear_objects)
        store(self, mean=folded.feature_mean, gamma_plus=folded.gamma[0], gamma_minus=folded.gamma[1])

    def device(self) -> torch.device:
        return self.mean.device

    def set_cpu_precision(self, precision: str) -> None:
        if precision not in ["fp32", "int8", "bf16"]:
            raise ValueError(f"unknown precision '{precision}'; choose from fp32, int8, bf16")
        self.kernels.set_cpu_precision(precision)
        self.embedder.set_cpu_precision(precision)
        self.object_head.set_cpu_precision(precision)
        if self.attribute_head is not None:
            self.attribute_head.set_cpu_precision(precision)

    def embed(self, features: Tensor) -> Tensor:
        return self.embedder.outputs(features - self.mean)

    def rmd(self, features: Tensor) -> Tensor:
        plus, minus = self.kernels.distances(self.embed(features))
        return minus - plus

    def attribute_logits(self, features: Tensor) -> Tensor:
        return self.plus_linear_attributes(self._distances_and_logits(features - self.mean)[2], features)

    def object_log_probabilities(self, features: Tensor) -> Tensor:
        return self.plus_linear_objects(self.object_head.logits(features - self.mean), features).log_softmax(dim=1)

    def normalised(self, attribute_logits: Tensor) -> Tensor:
        return attribute_log_probabilities(attribute_logits, self.scoring, self.group_sizes)

    def log_probabilities(self, features: Tensor) -> tuple[Tensor, Tensor]:
        _, _, attributes, objects = self.whole_logits(features)
        return self.normalised(attributes), objects.log_softmax(dim=1)

    def novelty_of(self, features: Tensor, object_logits: Tensor) -> Tensor | None:
        if self.novelty is not None:
            return self.novelty.forward(features, object_logits)
        return None

    def rank(
        self, attributes: Tensor, objects: Tensor, rule: PairRule, k: int, known_objects: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The top pairs, from logits."""
        attributes, objects = self.pair_terms(attributes, objects, rule, known_objects)
        return self.kernels.top_pairs(attributes, objects, rule.bias, rule.listed, k)

    def tags(
        self,
        attributes: Tensor,
        objects: Tensor,
        novelty: Tensor | None,
        rule: PairRule,
        k: int,
        known_objects: Tensor | None = None,
        every_pair: PairRule | None = None,
        in_blocks: bool = True,
    ) -> TagBatch:
        """From logits. If the `rule` narrows the candidates, `every_pair` is the open world's, which vets acceptances.

        A multi-attribute model's tags rank attributes, and take only the rule's thresholds. A trace cannot follow the
        loop over blocks.
        """
        if novelty is not None:
            novelty = self._for_acceptance(novelty)
        if self.multi_attribute:
            attributes, objects = self.normalised(attributes), objects.log_softmax(dim=1)
            return attribute_tags(attributes, objects, novelty, self.group_sizes, rule.thresholds, k, known_objects)
        terms = self.pair_terms(attributes, objects, rule, known_objects)
        top, sums = self._top_and_sums(terms, rule, k, in_blocks)
        upheld: list[Tensor] | None = None
        if every_pair is not None and rule.thresholds.numel() > 0:
            terms = self.pair_terms(attributes, objects, every_pair, known_objects)
            best, sums_of_all = self._top_and_sums(terms, every_pair, 1, in_blocks)
            upheld = accepted_among_all(top, rule, every_pair, terms, best, sums_of_all)
        return pair_tags(top, sums, novelty, rule, upheld)

    def _for_acceptance(self, novelty: Tensor) -> Tensor:
        """Returns it on a scale where 0 is still the limit, and caution begins at -1."""
        return novelty / self.caution if self.caution > 0 else torch.where(novelty <= 0, -1.0, novelty)

    def _top_and_sums(
        self, terms: tuple[Tensor, Tensor], rule: PairRule, k: int, in_blocks: bool
    ) -> tuple[TopPairs, tuple[Tensor, Tensor]]:
        attributes, objects = terms
        top = self.kernels.top_pairs(attributes, objects, rule.bias, rule.listed, k)
        sums = marginals_in_blocks(attributes, objects, rule) if in_blocks else marginals(attributes, objects, rule)
        return TopPairs(top[0], top[1], top[2]), sums

    def pair_sums(self, attributes: Tensor, objects: Tensor, rule: PairRule) -> tuple[Tensor, Tensor]:
        """The probabilities of the attributes and of the objects that agree with the pairs', from logits."""
        attributes, objects = self.pair_terms(attributes, objects, rule, None)
        return marginals_in_blocks(attributes, objects, rule)

    def pair_terms(
        self, attributes: Tensor, objects: Tensor, rule: PairRule, known_objects: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """What each attribute and each object adds to its pairs' logits."""
        # One softmax over all the attributes only shifts a row, which the one over the pairs would undo.
        if self.scoring == "sigmoid" or len(self.group_sizes) > 0:
            attributes = self.normalised(attributes)
        if rule.sharpness != 1.0:
            attributes, objects = attributes * rule.sharpness, objects * rule.sharpness
        return attributes, objects if known_objects is None else certain_of(objects, known_objects)

    def logits(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """d+ and d-, and the attributes' and the objects' logits without the text prior and the linear heads."""
        centred = features - self.mean
        plus, minus, attributes = self._distances_and_logits(centred)
        return plus, minus, attributes, self.object_head.logits(centred)

    def whole_logits(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        plus, minus, attributes, objects = self.logits(features)
        return (
            plus,
            minus,
            self.plus_linear_attributes(attributes, features),
            self.plus_linear_objects(objects, features),
        )

    def _distances_and_logits(self, centred: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        plus, minus = self.kernels.distances(self.embedder.outputs(centred))
        logits = scaled_rmd(plus, minus, self.gamma_plus, self.gamma_minus)
        if self.attribute_head is not None:
            logits = logits.add_(self.attribute_head.logits(centred))
        return plus, minus, logits

    def plus_linear_attributes(self, logits: Tensor, features: Tensor) -> Tensor:
        """Adds those of the text prior and of the linear head, which are never rounded to int8 or bf16."""
        if self.text is not None:
            logits = logits.add_(text_logits(features, self.text.of_attributes))
        if self.linear_attributes is not None:
            logits = logits.add_(self.linear_attributes.forward(features))
        return logits

    def plus_linear_objects(self, logits: Tensor, features: Tensor) -> Tensor:
        if self.text is not None:
            logits = logits.add_(text_logits(features, self.text.of_objects))
        if self.linear_objects is not None:
            logits = logits.add_(self.linear_objects.forward(features))
        return logits


class OneCallNetwork(Network):
    """For int8 and bf16 on the CPU, whose layers are all packed. The same results, with less of Python's time."""

    def __init__(self, folded: Folded, kernels: BackendKernels) -> None:
        super().__init__(folded, kernels)
        self._transforms = kernels.packed
        self._layers = [tensor for layer in self.modules() if isinstance(layer, PackedDense) for tensor in layer.packed]

    def logits(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return torch.ops._symnet_fast_cpu.logits.default(
            features, self.mean, self.gamma_plus, self.gamma_minus, self._transforms, self._layers
        )


def eager_network(folded: Folded, kernels: Kernels) -> Network:
    if isinstance(kernels, BackendKernels) and kernels.backend.rounds_layers:
        return OneCallNetwork(folded, kernels)
    return Network(folded, kernels)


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
