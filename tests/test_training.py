import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from reading import read_dataset
from support import write_dataset, write_table

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.datasets.splits import hold_out_validation
from symnet_fast.metrics import generalized
from symnet_fast.model.presets import PRESETS
from symnet_fast.sources.opening import open_features
from symnet_fast.training.cooccurrence import PRIOR_WEIGHTS, pair_prior
from symnet_fast.training.recipes import find_recipe
from symnet_fast.training.single_attribute import SingleAttribute

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def train(toy, out, settings=(), **options):
    options = {"data": toy.labels, "features": toy.features, "epochs": 4} | options
    return symnet_fast.train(out=out, settings=toy.settings | dict(settings), **options)


def interrupt_after(epoch):
    def on_epoch(row):
        if row["epoch"] == epoch:
            raise KeyboardInterrupt

    return on_epoch


def test_training_recognises_unseen_pairs(toy, toy_model):
    assert symnet_fast.evaluate(toy_model, toy.labels, features=toy.features)["auc"] > 0.8


def test_the_log_has_every_term_of_every_epoch(toy_model):
    with Path(f"{toy_model}.log.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == [
        "epoch",
        "total",
        *SingleAttribute.TERMS,
        "object_head",
        "attribute_head",
        "val_auc",
        "val_log_loss",
    ]
    assert [int(row["epoch"]) for row in rows] == list(range(1, 13))
    assert float(rows[-1]["total"]) < float(rows[0]["total"])


@pytest.mark.parametrize("device", DEVICES)
def test_a_seed_fixes_the_file_and_leaves_the_callers_generator(toy, tmp_path, device):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        generator = torch.seed() and torch.get_rng_state()
        train(toy, tmp_path / name, seed=seed, epochs=2, device=device)
        assert torch.equal(torch.get_rng_state(), generator)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert not torch.equal(*(symnet_fast.load(tmp_path / name).embedder.weight for name in "ac"))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("stop", [1, 4])
def test_resuming_gives_the_same_file(toy, tmp_path, optimizer, stop, device):
    options = {"settings": {"optimizer": optimizer}, "device": device}
    train(toy, tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        train(toy, tmp_path / "parts", on_epoch=interrupt_after(stop), **options)
    epochs = []
    train(toy, tmp_path / "parts", resume=True, on_epoch=lambda row: epochs.append(row["epoch"]), **options)
    assert epochs == list(range(stop + 1, 5))
    assert (tmp_path / "parts").read_bytes() == (tmp_path / "whole").read_bytes()
    assert not (tmp_path / "parts.checkpoint").exists()


def test_refitting_trains_on_the_val_rows_but_never_the_test_rows(toy, tmp_path):
    chosen, refitted = train(toy, tmp_path / "a"), train(toy, tmp_path / "b", refit=True)
    assert torch.equal(refitted.seen_pairs, chosen.pair_mask((a, o) for a, o, split in toy.rows if split != "test"))
    assert torch.equal(refitted.gamma, chosen.gamma) and torch.equal(refitted.novelty.limit, chosen.novelty.limit)
    assert len(refitted.training_record["refit_history"]) == chosen.training_record["best_epoch"]
    features = np.load(toy.features)
    features[[split == "test" for *_, split in toy.rows]] = 0
    np.save(tmp_path / "f.npy", features)

    def stop_in_the_refit(row):
        if "val_auc" not in row:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(toy, tmp_path / "c", features=tmp_path / "f.npy", refit=True, on_epoch=stop_in_the_refit)
    epochs = []
    train(toy, tmp_path / "c", features=tmp_path / "f.npy", refit=True, resume=True, on_epoch=epochs.append)
    assert len(epochs) == chosen.training_record["best_epoch"] - 1
    assert (tmp_path / "c").read_bytes() == (tmp_path / "b").read_bytes()
    assert not list(tmp_path.glob("*.checkpoint"))


def test_a_checkpoint_is_neither_overwritten_nor_misapplied(toy, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(toy, tmp_path / "m", on_epoch=interrupt_after(2))
    saved = (tmp_path / "m.checkpoint").read_bytes()
    np.save(tmp_path / "other.npy", np.load(toy.features) + 1)
    for options, message in [
        ({}, "unfinished run"),
        ({"resume": True, "epochs": 1}, "already at epoch 2"),
        ({"resume": True, "seed": 5}, "which had 'seed=0'"),
        ({"resume": True, "settings": {"triplet_weight": 2}}, "which had 'triplet_weight=0.03'"),
        ({"resume": True, "features": tmp_path / "other.npy"}, "which had 'data="),
    ]:
        with pytest.raises(SymNetError, match=message):
            train(toy, tmp_path / "m", **options)
    assert (tmp_path / "m.checkpoint").read_bytes() == saved


def test_test_images_have_no_effect(toy, tmp_path):
    features = np.load(toy.features)
    features[[split == "test" for _, _, split in toy.rows]] = 50
    np.save(tmp_path / "other.npy", features)
    train(toy, tmp_path / "a")
    train(toy, tmp_path / "b", features=tmp_path / "other.npy")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_early_stopping_keeps_the_best_epoch(tmp_path):
    noisy = write_dataset(tmp_path, noise=4)
    model = train(noisy, tmp_path / "m", {"patience": 2}, epochs=200)
    curve = [row["val_auc"] for row in model.training_record["history"]]
    assert len(curve) == np.argmax(curve) + 3 < 200

    def validation_auc():
        return symnet_fast.evaluate(model, noisy.labels, features=noisy.features, split="val")["auc"]

    assert validation_auc() == pytest.approx(model.training_record["validation"]["auc"])
    assert validation_auc() >= max(curve)
    model.gamma.fill_(1)
    counts = read_dataset(noisy.labels, open_features(noisy.features), default_split="val").only("train").pair_counts()
    model.pair_prior.copy_(pair_prior(torch.from_numpy(counts).float(), PRIOR_WEIGHTS[0]))
    assert validation_auc() == pytest.approx(max(curve))


@pytest.mark.parametrize("world", ["closed", "open"])
def test_scoring_runs_at_the_best_harmonic_mean_of_the_validation_rows(tmp_path, world):
    noisy = write_dataset(tmp_path, noise=3)
    model = train(noisy, tmp_path / "m").requires_grad_(False)
    val = read_dataset(noisy.labels, open_features(noisy.features), default_split="val").only("val")
    attributes, objects = model(torch.from_numpy(val.features))
    seen, scores = (
        model.seen_pairs.flatten().numpy(),
        (attributes[:, :, None] + objects[:, None] + model.pair_prior).flatten(1),
    )
    top = symnet_fast.Scorer(model).top_pairs(val.features, 1, world)
    right = (top.attributes * 5 + top.objects)[:, 0].numpy() == val.pair
    s, u = right[seen[val.pair]].mean(), right[~seen[val.pair]].mean()
    best = generalized(scores, val.pair, seen, model.candidates(world).flatten()).best_hm
    assert 2 * s * u / (s + u) == pytest.approx(best)


def test_a_diverging_run_stops_with_a_message(toy, tmp_path):
    with pytest.raises(SymNetError, match=r"non-finite in epoch \d+; lower learning_rate"):
        train(toy, tmp_path / "m", {"optimizer": "sgd", "learning_rate": 1e30})
    assert not (tmp_path / "m").exists()


def test_overflowing_validation_scores_stop_with_a_message(toy, tmp_path, monkeypatch):
    features = np.load(toy.features)
    features[[split == "val" for _, _, split in toy.rows]] = 1e30
    np.save(tmp_path / "huge.npy", features)
    with pytest.raises(SymNetError, match=r"row 0 .*1e\+30"):
        train(toy, tmp_path / "m", features=tmp_path / "huge.npy")
    monkeypatch.setattr("symnet_fast.datasets.labels.stray_rows", lambda *_: {})
    with pytest.raises(SymNetError, match="'val_auc', 'val_log_loss' became non-finite in epoch 1"):
        train(toy, tmp_path / "m", features=tmp_path / "huge.npy")


def test_validation_is_held_out_of_training_when_there_is_none(toy, tmp_path):
    labels = write_table(tmp_path / "t.csv", [(a, o, split.replace("val", "train")) for a, o, split in toy.rows])
    with pytest.warns(SymNetWarning, match="held out for validation"):
        model = train(toy, tmp_path / "m", data=labels, epochs=1)
    assert "auc" in model.training_record["validation"]
    assert torch.equal(model.seen_pairs, model.pair_mask((a, o) for a, o, split in toy.rows if split != "test"))
    assert len(model.trained_rows) == sum(split != "test" for *_, split in toy.rows)
    moved = write_table(tmp_path / "u.csv", [(a, o, ["train", "test"][i % 2]) for i, (a, o, _) in enumerate(toy.rows)])
    with pytest.warns(SymNetWarning, match="has trained on"), pytest.warns(match="images count as unseen although"):
        symnet_fast.evaluate(tmp_path / "m", moved, features=toy.features)
    data = read_dataset(labels, open_features(toy.features), default_split="train")
    for seed in range(20):
        held = hold_out_validation(data, seed)
        seen = held.only("train").pair_counts() > 0
        assert seen.any(0).all() and seen.any(1).all()
        assert set(seen.ravel()[held.only("val").pair]) == {True, False}
        assert np.array_equal(held.split == "test", data.split == "test")


def test_data_that_has_every_pair_selects_by_accuracy(toy, tmp_path):
    kept = [row for row, (attribute, _, _) in enumerate(toy.rows) if attribute != "white"]
    rows = [(*toy.rows[row][:2], "val" if row % 5 == 0 else "train") for row in kept]
    table, features = write_table(tmp_path / "t.csv", rows), np.load(toy.features)[kept]
    model = train(toy, tmp_path / "m", data=table, features=features, epochs=8)
    assert model.training_record["validation"]["accuracy"] > 0.8 and not model.unseen_bias.any()


def test_word_vectors_reach_the_model_and_a_glove_preset_asks_for_them(toy, tmp_path):
    (tmp_path / "v.txt").write_text("white 0 0\nred 1 0\ngreen 0 1\nblue 1 1\n")
    model = train(toy, tmp_path / "m", preset="mit-states", word_vectors=tmp_path / "v.txt", epochs=1)
    assert model.words.tolist() == [[1, 1], [0, 1], [1, 0], [0, 0]]
    with pytest.warns(SymNetWarning, match="tuned with GloVe"):
        assert torch.equal(train(toy, tmp_path / "m", preset="mit-states", epochs=1).words, torch.eye(4))


def test_presets_hold_table_viii():
    columns = ["learning_rate", "batch_size", "epochs", "margin"]
    columns += [f"{term}_weight" for term in ("symmetry", "closure", "attribute", "object", "triplet")]
    table = {name: [find_recipe(name).settings()[column] for column in columns] for name in PRESETS}
    assert table == {
        "mit-states": [5e-4, 512, 320, 0.5, 0.05, 0.01, 1, 0.01, 0.03],
        "mit-states-generalized": [3e-4, 512, 1000, 0.3, 0.02, 0.02, 1, 0.01, 1],
        "ut-zappos": [1e-4, 256, 600, 0.5, 0.01, 0.03, 1, 0.5, 0.5],
        "ut-zappos-generalized": [1e-3, 512, 290, 0.5, 0.02, 0.01, 1, 0.01, 1],
        "apy": [3e-3, 128, 177, 0.5, 0.05, 0.001, 1, 0.05, 1],
        "sun": [5e-3, 128, 95, 0.5, 0.008, 0.001, 1, 0.3, 0.05],
        "cgqa": table["mit-states-generalized"],
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"speed": 1}, "unknown setting 'speed'"),
        ({"batch_size": 1}, "batch_size must be at least 2"),
        ({"batch_size": "many"}, "whole number"),
        ({"closure_weight": "nan"}, "closure_weight must be at least 0 and finite"),
        ({"feature_dropout": 1}, "below 1"),
        ({"standardize": "maybe"}, "true or false"),
        ({"hidden_dim": 0}, "hidden_dim must be at least 1"),
    ],
)
def test_bad_settings_are_errors(toy, tmp_path, settings, message):
    with pytest.raises(SymNetError, match=message):
        train(toy, tmp_path / "m", settings)


@pytest.mark.parametrize(("features", "floor"), [("resnet18.npy", 0.32), ("dinov2-small.npy", 0.46)])
def test_the_default_recipe_reaches_the_accuracy_floor(test_data, tmp_path, features, floor):
    labels, features = test_data / "fashion/labels.csv", test_data / "fashion" / features
    model = symnet_fast.train(labels, features=features, out=tmp_path / "m")
    assert (auc := symnet_fast.evaluate(model, labels, features=features)["auc"]) >= floor
    assert symnet_fast.evaluate(model, labels, features=features, precision="int8")["auc"] == pytest.approx(
        auc, abs=2e-3
    )
    int8, fp32 = (symnet_fast.Scorer(model, precision=name).rmd(np.load(features)) for name in ("int8", "fp32"))
    assert (int8 - fp32).norm() < 1e-2 * fp32.norm()
