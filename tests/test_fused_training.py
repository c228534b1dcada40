"""The fused training step against the reference step."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import random_model, relative_error, seeds, write_table
from torch.utils._python_dispatch import TorchDispatchMode

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.training.batches import Batches
from symnet_fast.training.grid import REFERENCE, Grid, fused_distances
from symnet_fast.training.recipes import LossWeights, Recipe
from symnet_fast.training.state import TrainingState
from symnet_fast.training.step import Step
from symnet_fast.training.trainer import objective_for

FUSED = Grid("cpu", fused_distances)
EVERY_TERM = LossWeights(symmetry_triplet=0.3, correlation_triplet=0.2, orthogonality=0.1)


def random_batches(model, images, multi, mean=0.0):
    random, count = np.random.default_rng(images), len(model.attributes)
    labels = random.random((images, count)) < 0.4 if multi else np.arange(images) % count
    objects, split = random.integers(len(model.objects), size=images), np.full(images, "train")
    features = mean + random.normal(size=(images, model.feature_dim))
    return Batches(Dataset(model.attributes, model.objects, features, labels, objects, split), images, "cpu")


def outcome(model, batches, grid, dtype):
    """The loss, the gradients and the running statistics of one step, with the same random draws every time."""
    model = copy.deepcopy(model).to(dtype).train().requires_grad_()
    recipe = Recipe(architecture=model.architecture, weights=EVERY_TERM, feature_dropout=0)
    objective = objective_for(recipe, batches, grid)
    torch.manual_seed(0)
    loss = objective.total(objective.terms(model, batches.of(torch.arange(len(batches.features)))))
    loss.backward()
    return loss.detach(), {name: p.grad for name, p in model.named_parameters()}, dict(model.named_buffers())


def assert_same_step(got, exact, tolerance):
    assert relative_error(got[0], exact[0]) < tolerance
    # A bias before BatchNorm has no gradient, so each error is measured against at least a typical one's size.
    floor = torch.stack([gradient.norm() for gradient in exact[1].values()]).median()
    for name, gradient in exact[1].items():
        assert relative_error(got[1][name], gradient, floor) < tolerance, name
    for name, statistic in exact[2].items():
        assert relative_error(got[2][name], statistic.double()) < tolerance, name


@settings(max_examples=25)
@given(
    seeds,
    st.integers(2, 9),
    st.integers(2, 12),
    st.sampled_from([1, 7, 20]),
    st.sampled_from([3, 33]),
    st.sampled_from(["sigmoid", "tanh", "none"]),
    st.booleans(),
)
def test_the_step_matches_the_reference(seed, images, attributes, width, hidden, attention, multi):
    model = random_model(seed, attributes, width=width, hidden=hidden, attention=attention, head_share=0.5)
    step = partial(outcome, model, random_batches(model, images, multi))
    assert_same_step(step(FUSED, torch.float64), step(REFERENCE, torch.float64), 1e-8)


@pytest.mark.parametrize("multi", [False, True])
@pytest.mark.parametrize("mean", [0, 100])
def test_the_fp32_kernel_is_as_accurate_as_the_fp32_reference(multi, mean):
    model = random_model(1, attributes=7)
    step = partial(outcome, model, random_batches(model, 33, multi, mean))
    exact = step(REFERENCE, torch.float64)
    for grid in (REFERENCE, FUSED):
        assert_same_step(step(grid, torch.float32), exact, 1e-3 if mean else 1e-5)


@pytest.mark.parametrize("multi", [False, True])
def test_zero_distances_have_the_references_gradients(multi):
    model = random_model()
    for layer in (model.embedder, model.con.mlp.output, model.decon.mlp.output):
        layer.weight.zero_(), layer.bias.zero_()
    step = partial(outcome, model, random_batches(model, 6, multi))
    assert not fused_distances(copy.deepcopy(model).train(), torch.zeros(6, 20))[0].any()
    assert_same_step(step(FUSED, torch.float64), step(REFERENCE, torch.float64), 1e-8)


def test_the_grid_of_one_image_matches_the_reference():
    fused, f = random_model().double().train(), torch.randn(1, 20, dtype=torch.float64)
    reference = copy.deepcopy(fused)
    torch.testing.assert_close(fused_distances(fused, f), reference.moving_distances(f))
    torch.testing.assert_close(fused.state_dict(), reference.state_dict())


def test_a_last_batch_of_one_image_trains_alike_on_both_steps(toy, tmp_path):
    """The rows are one more than three batches hold."""
    trained = [row for row, (*_, split) in enumerate(toy.rows) if split == "train"]
    kept = set(np.random.default_rng(0).choice(trained, 3 * 32 + 1, replace=False))
    rows = [(a, o, "test" if split == "train" and i not in kept else split) for i, (a, o, split) in enumerate(toy.rows)]
    options = {"features": toy.features, "out": tmp_path / "m", "epochs": 1, "settings": toy.settings}
    fused, reference = (
        symnet_fast.train(write_table(tmp_path / "t.csv", rows), step=step, **options).training_record
        for step in ("auto", "reference")
    )
    assert (fused["backend"], reference["backend"]) == ("cpu", "reference")
    assert fused["history"][0]["total"] == pytest.approx(reference["history"][0]["total"], rel=1e-3)


class RecordedOperators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waiting = set()

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **(options or {}))
        is_index = operator == torch.ops.aten.index.Tensor
        by_mask = is_index and any(index is not None and index.dtype == torch.bool for index in arguments[1])
        reads_values = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags)
        if by_mask or (reads_values and not is_index) or operator == torch.ops.aten.lift_fresh.default:
            self.waiting.add(str(operator))
        return result


@pytest.mark.parametrize("multi", [False, True])
def test_a_step_uses_no_operator_that_would_wait_for_a_gpu(multi):
    model = random_model(head_share=0.5).requires_grad_()
    recipe, batches = Recipe(architecture=model.architecture, weights=EVERY_TERM), random_batches(model, 8, multi)
    step = Step(TrainingState(model, recipe), objective_for(recipe, batches, FUSED), batches)
    step(rows := torch.arange(8), 1)
    with RecordedOperators() as recorded:
        step(rows, 2)
    assert recorded.waiting == set()
    with recorded:
        step.take_means(2)["total"] + int(rows.sum())
    assert recorded.waiting


def test_a_non_finite_loss_keeps_the_last_good_checkpoint(toy, tmp_path, monkeypatch):
    options = {"features": toy.features, "epochs": 3, "settings": toy.settings}
    symnet_fast.train(toy.labels, out=tmp_path / "whole", **options)
    of, saved = Batches.of, []

    def spoil_the_next_epoch(_):
        saved.append((tmp_path / "m.checkpoint").read_bytes())
        monkeypatch.setattr(Batches, "of", lambda *a: (batch := of(*a))._replace(features=batch.features / 0))

    with pytest.raises(SymNetError, match="non-finite in epoch 2"):
        symnet_fast.train(toy.labels, out=tmp_path / "m", on_epoch=spoil_the_next_epoch, **options)
    assert [(tmp_path / "m.checkpoint").read_bytes()] == saved
    monkeypatch.undo()
    symnet_fast.train(toy.labels, out=tmp_path / "m", resume=True, **options)
    assert (tmp_path / "m").read_bytes() == (tmp_path / "whole").read_bytes()


def test_a_variant_with_no_kernel_falls_back_aloud_or_is_refused(toy, tmp_path):
    options = {"features": toy.features, "out": tmp_path / "m", "epochs": 1, "settings": {"distance": "l1"}}
    with pytest.raises(SymNetError, match="fused step is unavailable: no fused kernel has distance=l1"):
        symnet_fast.train(toy.labels, step="fused", **options)
    with pytest.warns(SymNetWarning, match="slower reference step"):
        assert symnet_fast.train(toy.labels, **options).training_record["backend"] == "reference"


def test_both_steps_converge_alike_on_the_fashion_data(test_data, tmp_path):
    """A narrow model, scored by RMD alone, so that no head can hide a difference."""
    small = {"embedding_dim": 32, "hidden_dim": 64, "attention_dim": 32, "classifier_dim": 64, "head_share": 0}
    # The default recipe's heavier regularisation needs more than four epochs.
    light = {f"{term}_weight": 0.1 for term in ("symmetry", "closure", "invertibility", "commutativity")}
    quick = light | {"object_weight": 0.01, "head_dropout": 0.5, "learning_rate": 0.01, "batch_size": 256}
    options = {"out": tmp_path / "m", "epochs": 4, "settings": small | quick}

    def auc(step, seed):
        data, features = test_data / "fashion/labels.csv", test_data / "fashion/dinov2-small.npy"
        return symnet_fast.train(data, features=features, step=step, seed=seed, **options).training_record[
            "validation"
        ]["auc"]

    fused, reference = ([auc(step, seed) for seed in range(3)] for step in ("fused", "reference"))
    assert min(fused) > 0.3
    assert abs(np.mean(fused) - np.mean(reference)) < np.std(reference, ddof=1)
