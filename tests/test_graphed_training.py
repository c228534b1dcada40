"""The training step as a CUDA graph against the same step launched plainly, and against the reference."""

import copy

import numpy as np
import pytest
import torch
from support import relative_error
from targets import on_hardware

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.progress import silent
from symnet_fast.training import trainer
from symnet_fast.training.recipes import find_recipe
from symnet_fast.training.step import Step

pytestmark = [pytest.mark.cuda_device, pytest.mark.job]

SIZES = {"embedding_dim": 16, "hidden_dim": 32, "attention_dim": 16, "classifier_dim": 32}
# 62 rows make batches of 16, 16, 15 and 15, so there are two graphs. The losses' weights change after both exist.
SCHEDULE = {"batch_size": 16, "epochs": 6, "patience": 0, "first_stage_epochs": 3, "learning_rate": 0.005}
TRAINING_ROWS = 62


def generated(multi):
    random, rows = np.random.default_rng(0), TRAINING_ROWS + 30
    present = random.random((rows, 5)) < 0.4 if multi else np.eye(5)[np.arange(rows) % 5]
    objects = np.arange(rows) // 5 % 3
    features = np.hstack([present, np.eye(3)[objects]]) @ random.normal(size=(8, 12)) + random.normal(size=(rows, 12))
    split = np.where(np.arange(rows) < TRAINING_ROWS, "train", "val")
    return Dataset(list("abcde"), list("xyz"), features, present if multi else present.argmax(axis=1), objects, split)


class Interrupted(Exception):
    pass


def train(multi, checkpoint, step="fused", stop_after=None):
    """Each epoch's losses, and how far training moved the averaged model's RMD."""
    data, recipe = generated(multi), find_recipe(None, "attributes" if multi else "pairs").changed(SIZES | SCHEDULE)
    run = trainer.Trainer(data, recipe, None, 0, torch.device("cuda", 0), step)

    def rmd():
        return copy.deepcopy(run._state.averaged).cpu().double().rmd(torch.from_numpy(data.features)).detach()

    def on_epoch(history):
        if len(history) == stop_after:
            raise Interrupted

    before = rmd()
    history = run.fit(checkpoint, silent, on_epoch).training_record["history"]
    losses = [[value for name, value in row.items() if not name.startswith(("val_", "epoch"))] for row in history]
    return np.array(losses), rmd() - before


@pytest.mark.filterwarnings("ignore:the validation rows:symnet_fast.SymNetWarning")
@pytest.mark.parametrize("backend", ["cuda", *on_hardware("triton")])
@pytest.mark.parametrize("multi", [False, True])
def test_the_graphed_step_trains_as_the_plain_one_and_resumes(multi, backend, tmp_path, monkeypatch):
    monkeypatch.setenv("SYMNET_GPU_BACKEND", backend)
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    graphed = train(multi, tmp_path / "graphed")
    assert len(replays) == 24 - 2 * 3  # all steps but each size's warm-up
    with pytest.raises(Interrupted):
        train(multi, tmp_path / "resumed", stop_after=2)
    resumed = train(multi, tmp_path / "resumed")
    monkeypatch.setattr(trainer, "GraphedStep", Step)
    plain, reference = train(multi, tmp_path / "plain"), train(multi, tmp_path / "reference", "reference")

    # A GPU adds some gradients in no fixed order, and the reference does not round to bf16.
    for (losses, movement), tolerance in ((graphed, 1e-2), (resumed, 1e-2), (reference, 3e-2)):
        np.testing.assert_allclose(losses, plain[0], rtol=tolerance, atol=tolerance / 10)
        assert relative_error(movement, plain[1]) < 5 * tolerance
