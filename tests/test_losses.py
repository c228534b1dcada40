import copy
import math
from dataclasses import asdict

import numpy as np
import pytest
import torch
from support import random_model

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.training.batches import Batch, Batches
from symnet_fast.training.grid import REFERENCE
from symnet_fast.training.recipes import Recipe
from symnet_fast.training.single_attribute import SingleAttribute

COUNTS = torch.arange(1.0, 21).view(5, 4)


def example_batch():
    labels = torch.tensor([[0, 1, 4, 4], [3, 3, 0, 1], [2, 0, 1, 3]])
    return Batch(torch.randn(4, 12, dtype=torch.float64), *labels)


@pytest.mark.parametrize("distance_loss", ["rmd", "separate"])
def test_each_term_follows_its_equation(distance_loss):
    """Image by image, in eval mode so that images do not affect one another."""
    model, batch = random_model().double(), example_batch()
    recipe = Recipe(feature_dropout=0, class_weights=True, margin=0.3, distance_loss=distance_loss)

    def terms_of(x, i, o, j):
        f = model.embed(x[None])

        def then(*steps):
            result = f
            for sign, attribute in steps:
                result = (model.couple if sign == "+" else model.decouple)(result, torch.tensor([attribute]))
            return result

        def gap(first, second):
            return math.dist(then(*first)[0], then(*second)[0])

        def surprise(logits, label):
            return -math.log(logits.flatten().softmax(0)[label])

        add_i, add_j, drop_i, drop_j = ("+", i), ("+", j), ("-", i), ("-", j)
        plus, minus = (torch.tensor([gap([], [(sign, k)]) for k in range(5)], dtype=float) for sign in "+-")
        distances = surprise(minus - plus, i) if distance_loss == "rmd" else surprise(-plus, i) + surprise(minus, i)
        still_there = model.attribute_classifier(then(drop_i)).softmax(1)[0, i]
        weight_i, weight_o = -math.log(COUNTS[i].sum() / 210), -math.log(COUNTS[:, o].sum() / 210)
        return {
            "symmetry": gap([], [add_i]) + gap([], [drop_j]),
            "closure": gap([add_i, drop_i], [drop_i]) + gap([drop_j, add_j], [add_j]),
            "invertibility": gap([add_j, drop_j], []) + gap([drop_i, add_i], []),
            "commutativity": gap([add_i, drop_j], [drop_j, add_i]),
            "attribute": weight_i
            * (surprise(model.attribute_classifier(f), i) - math.log(1 - still_there) + distances),
            "object": weight_o * sum(surprise(model.object_classifier(v), o) for v in (f, then(drop_i), then(add_j))),
            "triplet": max(plus[i] - minus[i] + 0.3, 0) + max(minus[j] - plus[j] + 0.3, 0),
            "object_head": weight_o * surprise(model.object_logits(x[None]), o),
        }

    rows = [terms_of(*row) for row in zip(*batch, strict=True)]
    expected = {name: float(sum(row[name] for row in rows)) / 4 for name in rows[0]}
    objective = SingleAttribute(recipe, COUNTS, REFERENCE)
    terms = objective.terms(model, batch)
    assert {name: float(term) for name, term in terms.items()} == pytest.approx(expected)
    total = expected["object_head"] + sum(asdict(recipe.weights)[name] * expected[name] for name in objective.TERMS)
    assert float(objective.total(terms)) == pytest.approx(total)


def test_gradients_are_finite_when_every_distance_is_zero():
    model = random_model().double().train()
    for layer in (model.embedder, model.con.mlp.output, model.decon.mlp.output):
        layer.weight.zero_(), layer.bias.zero_()
    objective = SingleAttribute(Recipe(), COUNTS, REFERENCE)
    terms = objective.terms(model.requires_grad_(), example_batch())
    objective.total(terms).backward()
    assert terms["symmetry"] == 0
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_running_statistics_describe_the_grid_alone():
    model, batch = random_model().double().train(), example_batch()
    grid_only = copy.deepcopy(model)
    grid_only.rmd(batch.features)
    SingleAttribute(Recipe(feature_dropout=0), COUNTS, REFERENCE).terms(model, batch)
    torch.testing.assert_close(model.con.state_dict(), grid_only.con.state_dict())


def batches_of(pairs, batch_size):
    attribute, object_ = np.array(pairs).T.copy()
    features, split = np.arange(len(pairs), dtype=float)[:, None], np.full(len(pairs), "train")
    batches = Batches(Dataset(list("abcd"), list("xy"), features, attribute, object_, split), batch_size, "cpu")
    return [batches.of(rows) for rows in batches.shuffled_rows()]


def test_negatives_come_from_the_same_object_where_it_has_another_attribute():
    torch.manual_seed(0)
    (batch,) = batches_of([(0, 0)] * 900 + [(1, 0)] * 300 + [(2, 0)] * 100 + [(3, 1)] * 200, 2000)
    assert (batch.negative != batch.attribute).all()
    assert batch.negative[batch.attribute == 0].bincount().div(900).tolist() == pytest.approx([0, 0.75, 0.25], abs=0.05)
    assert set(batch.negative[batch.object == 1].tolist()) == {0, 1, 2}


@pytest.mark.parametrize(("images", "batch_size"), [(2, 128), (3, 2), (129, 128)])
def test_every_image_comes_once_and_never_alone(images, batch_size):
    batches = batches_of([(i % 4, 0) for i in range(images)], batch_size)
    assert min(len(batch.features) for batch in batches) >= 2
    assert sorted(torch.cat([batch.features[:, 0] for batch in batches]).tolist()) == list(range(images))
