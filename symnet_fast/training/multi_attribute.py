"""The multi-attribute losses of sections 3.4.2 and 4.3, and appendix D.3's orthogonality.

A term that the paper sums over all attributes is their mean here. Its weight then means the same for any vocabulary.
"""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.metrics.attributes import correlation_of
from symnet_fast.model.layers import Transform
from symnet_fast.model.scores import attribute_log_probabilities, distance
from symnet_fast.model.symnet import SymNet
from symnet_fast.training.batches import Batch
from symnet_fast.training.grid import Grid
from symnet_fast.training.objective import Objective, cross_entropy
from symnet_fast.training.recipes import BANDS, Recipe


class MultiAttribute(Objective):
    TERMS = (
        *("symmetry", "closure", "invertibility", "attribute", "object", "triplet"),
        *("symmetry_triplet", "correlation_triplet", "orthogonality"),
    )

    def __init__(
        self, recipe: Recipe, present: Tensor, object_counts: Tensor, group_sizes: list[int], grid: Grid
    ) -> None:
        """`present [N, A]` holds the training labels. If there are groups, the attributes of each compete."""
        super().__init__(recipe, object_counts, grid)
        self._group_sizes = group_sizes
        self._correlation = torch.from_numpy(correlation_of(present.cpu().numpy())).to(object_counts)

    def _terms(self, model: SymNet, batch: Batch, f: Tensor, plus: Tensor, minus: Tensor) -> dict[str, Tensor]:
        present, margin, kind = batch.attribute, self._recipe.margin, model.architecture.distance
        terms = self._moved_terms(model, batch, f)
        on_f = self._attribute_loss(model.attribute_classifier(f), batch)
        terms["attribute"] = terms["attribute"] + on_f + self._attribute_loss(minus - plus, batch)
        terms["object"] = self._object_weights[batch.object] * (
            terms["object"] + cross_entropy(model.object_classifier(f), batch.object)
        )
        terms["symmetry"] = torch.where(present, plus, minus).mean(dim=1)  # Eq. 3
        terms["triplet"] = F.relu(torch.where(present, plus - minus, minus - plus) + margin).mean(dim=1)  # Eq. 8
        terms["symmetry_triplet"] = symmetry_triplet(minus, present, self._correlation, margin)
        terms["correlation_triplet"] = terms["orthogonality"] = torch.zeros_like(on_f)
        triples = torch.rand(present.shape, device=f.device).argsort(dim=1)[:, :3]
        for network in (model.con, model.decon):
            if isinstance(network, Transform) and network.attention is not None:
                attention = network.attend(model.words)
                of_triples = correlation_triplet(attention, triples, self._correlation, margin, kind)
                terms["correlation_triplet"] = terms["correlation_triplet"] + of_triples
                terms["orthogonality"] = terms["orthogonality"] + orthogonality(attention)
        return terms

    def _moved_terms(self, model: SymNet, batch: Batch, f: Tensor) -> dict[str, Tensor]:
        """Those that need moved embeddings, which the grid's distances cannot give."""
        chosen, shares = choose_attributes(batch.attribute, self._recipe.sampled_attributes)
        count, has, attribute = chosen.shape[1], batch.attribute.gather(1, chosen).flatten(), chosen.flatten()
        f, object_ = (rows[:, None].expand(-1, count, *rows.shape[1:]).flatten(0, 1) for rows in (f, batch.object))
        gap = partial(distance, kind=model.architecture.distance)
        add, remove = model.con.by(model.words, attribute), model.decon.by(model.words, attribute)
        added, removed = add(f), remove(f)
        added_removed, removed_added = remove(added), add(removed)
        both = torch.cat([added, removed])
        found_added, found_removed = model.attribute_classifier(both).gather(1, attribute.repeat(2)[:, None]).chunk(2)
        by_row = {
            "closure": torch.where(has, gap(added_removed, removed), gap(removed_added, added)),  # Eq. 4
            "invertibility": gap(torch.where(has[:, None], removed_added, added_removed), f),  # Eq. 5
            "attribute": F.softplus(-found_added) + self._recipe.absent_weight * F.softplus(found_removed),
            "object": cross_entropy(model.object_classifier(both), object_.repeat(2)).view(2, -1).sum(dim=0),
        }
        return {name: (term.view_as(shares) * shares).sum(dim=1) for name, term in by_row.items()}

    def _attribute_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        if self._group_sizes:  # their mean cross-entropy, to which a group with no label adds nothing
            log_probabilities = attribute_log_probabilities(logits, "softmax", self._group_sizes)
            return -(log_probabilities * batch.attribute).sum(dim=1) / len(self._group_sizes)
        absent = self._recipe.absent_weight * F.softplus(logits)
        return torch.where(batch.attribute, F.softplus(-logits), absent).mean(dim=1)


def choose_attributes(present: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`count` present and `count` absent attributes for each image, or all if it is 0; and the share of each.

    A sum by those shares is an unbiased estimate of the mean over all attributes.
    """
    images, attributes = present.shape
    if not count:
        every = torch.arange(attributes, device=present.device).expand(images, -1)
        return every, torch.full(present.shape, 1 / attributes, dtype=torch.float32, device=present.device)
    groups = torch.stack([present, ~present], dim=1)[:, :, None].expand(-1, -1, count, -1).flatten(1, 2)
    chosen = (torch.rand(groups.shape, device=present.device) + groups).argmax(dim=2)
    return chosen, groups.sum(dim=2) / (attributes * count)


def symmetry_triplet(minus: Tensor, present: Tensor, correlation: Tensor, margin: float) -> Tensor:
    """Eq. 12, averaged over every pair of a strongly related and a neutral attribute that the image lacks."""
    related = present.to(correlation.dtype) @ correlation  # Eq. 11
    order = related.masked_fill(present, torch.inf).argsort(dim=1, stable=True)
    absent = (~present).sum(dim=1, keepdim=True)
    size = torch.where(absent < 3, 0, (absent // BANDS).clamp(min=1))
    within = torch.arange(math.ceil(present.shape[1] / BANDS), device=present.device)

    def band(start: Tensor | int) -> Tensor:
        return order.gather(1, (start + within).expand(len(order), -1).clamp(0, present.shape[1] - 1))

    strong, neutral, real = torch.cat([band(0), band(absent - size)], dim=1), band((absent - size) // 2), within < size

    def differences(values: Tensor) -> Tensor:
        return values.gather(1, strong)[:, :, None] - values.gather(1, neutral)[:, None, :]

    pairs = real.repeat(1, 2)[:, :, None] & real[:, None, :]
    losses = F.relu(margin - differences(related) * differences(minus)) * pairs
    return losses.sum(dim=(1, 2)) / pairs.sum(dim=(1, 2)).clamp(min=1)


def correlation_triplet(attention: Tensor, triples: Tensor, correlation: Tensor, margin: float, kind: str) -> Tensor:
    """One network's half of Eq. 13, for each row's attributes i, j and k."""
    if triples.shape[1] < 3:
        return attention.new_zeros(len(triples))
    i, j, k = triples.unbind(dim=1)
    own, first, second = (attention.index_select(0, index) for index in (i, j, k))
    further = distance(own, first, kind) - distance(own, second, kind)
    return F.relu((correlation[i, j] - correlation[i, k]) * further + margin)


def orthogonality(attention: Tensor) -> Tensor:
    """The mean size of the cosine between two attributes' attentions."""
    unit, count = F.normalize(attention, dim=1), len(attention)
    return (unit @ unit.T).triu(1).abs().sum() / (count * (count - 1) / 2)
