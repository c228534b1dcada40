"""What scores, thresholds and flags promise, on generated data that is large enough to check it."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import Toy, calibrated, random_model, read_records, write_dataset

import symnet_fast
from symnet_fast import Scorer, SymNetError, SymNetWarning, Tagger
from symnet_fast.metrics.confidence import precision_curve, reliability
from symnet_fast.model.acceptance import NEVER, thresholds_at
from symnet_fast.training.confidence import fit_sharpness, fit_thresholds

ATTRIBUTES, OBJECTS = 6, 8
DIRECTIONS = np.random.default_rng(0).normal(size=(ATTRIBUTES + OBJECTS, 24))
PAIRS = np.array([(a, o) for a in range(ATTRIBUTES) for o in range(OBJECTS)])
KIND = (PAIRS[:, 1] - PAIRS[:, 0]) % OBJECTS  # 0 and 1 are only in val, and 2 and 3 only in test
SETTINGS = Toy(None, None, None).settings | {"batch_size": 128}


def draw(pairs, each, split, seed):
    a, o = np.repeat(pairs, each, axis=0).T
    features = DIRECTIONS[a] + DIRECTIONS[ATTRIBUTES + o] + 2.2 * np.random.default_rng(seed).normal(size=(len(a), 24))
    names = {"attribute": [f"a{i}" for i in a], "object": [f"o{i}" for i in o], "split": [split] * len(a)}
    return names | {"features": features.astype(np.float32)}


def joined(*tables):
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    seen = PAIRS[KIND > 3]
    test = draw(PAIRS[KIND > 1], 100, "test", 3)
    data = joined(draw(seen, 80, "train", 1), draw(np.concatenate([seen, PAIRS[KIND < 2]]), 60, "val", 2), test)
    out = tmp_path_factory.mktemp("noisy") / "m"
    model = symnet_fast.train(data, out=out, epochs=12, settings=SETTINGS)
    return SimpleNamespace(model=model, path=out, data=data, test=test, result=symnet_fast.evaluate(model, data))


def right_in(tags, table):
    labels = zip(table["attribute"], table["object"], strict=True)
    return np.array([(tag.attribute == a, tag.object == o) for tag, (a, o) in zip(tags, labels, strict=True)])


def test_the_curves_by_hand():
    scores, right = np.array([0.95, 0.55, 0.91, 0.55]), np.array([True, True, False, True])
    curve = precision_curve(scores, right)
    assert np.allclose(
        [curve.thresholds, curve.precision, curve.coverage], [[0.95, 0.91, 0.55], [1, 0.5, 0.75], [0.25, 0.5, 1]]
    )
    assert reliability(scores, right).error == pytest.approx((0.43 + 0.45) / 2)


def test_the_fits_recover_a_known_temperature_and_threshold():
    torch.manual_seed(0)
    logits = torch.randn(20_000, 5)
    right = (torch.multinomial((3 * logits).softmax(dim=1), 1)[:, 0] == logits.argmax(dim=1)).numpy()
    assert fit_sharpness(lambda tried: (tried * logits).softmax(dim=1).amax(dim=1), right) == pytest.approx(3, rel=0.05)
    scores = torch.rand(20_000)
    thresholds = fit_thresholds(scores, (torch.rand(20_000) < scores).numpy())
    assert float(thresholds_at(thresholds, 0.9)) == pytest.approx(0.8, abs=0.03)  # the mean of 0.8 to 1
    assert thresholds_at(fit_thresholds(scores[:3], np.ones(3, bool)), 0.9) == NEVER  # three rows show no such thing


@pytest.mark.parametrize("options", [{}, {"world": "open", "unseen_share": 0.1, "target_precision": 0.85}])
def test_deployed_is_what_the_tags_get_right(noisy, options):
    tags = Tagger(noisy.model, **options)(noisy.test["features"])
    right, deployed = right_in(tags, noisy.test), symnet_fast.evaluate(noisy.model, noisy.data, **options)["deployed"]
    pair, unseen = right.all(axis=1), np.repeat(KIND[KIND > 1] < 4, 100)
    wanted = [pair.mean(), pair[~unseen].mean(), pair[unseen].mean(), *right.mean(axis=0)]
    assert [deployed[key] for key in ("accuracy", "seen", "unseen", "attribute", "object")] == pytest.approx(wanted)
    if options:
        accepted = np.array([tag.accepted for tag in tags])
        point = {"target": 0.85, "precision": pair[accepted].mean(), "coverage": accepted.mean()}
        assert deployed["by_target"]["pair"][1] == pytest.approx(point)


def test_scores_are_calibrated_and_thresholds_hold_on_new_rows(noisy):
    deployed = noisy.result["deployed"]
    assert 0.4 < deployed["accuracy"] < 0.8 and deployed["calibration_error"] < 0.05
    for points in deployed["by_target"].values():
        assert [point["target"] for point in points[:2]] == [0.8, 0.9] and points[0]["coverage"] > 0.1
        assert all(point["precision"] >= point["target"] - 0.03 for point in points[:2])


def test_a_model_that_is_always_right_is_sure(tmp_path):
    easy = write_dataset(tmp_path, noise=0.1)
    model = symnet_fast.train(
        easy.labels, features=easy.features, out=tmp_path / "m", epochs=12, settings=easy.settings
    )
    assert np.mean([tag.score for tag in Tagger(model)(np.load(easy.features))]) > 0.95
    history, best = model.training_record["history"], model.training_record["best_epoch"]
    tied = [row for row in history if row["val_auc"] == history[best - 1]["val_auc"]]
    assert len(tied) > 1 and best == min(tied, key=lambda row: row["val_log_loss"])["epoch"]


def test_attribute_probabilities_are_sums_of_the_pairs():
    model, features = calibrated(random_model(head_share=0.5)), torch.randn(9, 12)
    for world in ("closed", "open"):
        wanted = model.pair_scores(features, world).sum(dim=2)
        torch.testing.assert_close(Scorer(model).attribute_probabilities(features, world), wanted)
    torch.testing.assert_close(Scorer(model).log_probabilities(features), model(features))


def test_the_sums_over_a_huge_table():
    model, features = calibrated(random_model(attributes=600, objects=900)), torch.randn(5, 12)
    scorer, wanted = (
        Scorer(model),
        model.double().pair_scores(features, "open"),
    )  # float32 is too coarse here
    got = scorer.pair_sums(features, scorer.rule("open"))
    torch.testing.assert_close(got, (wanted.sum(dim=2).float(), wanted.sum(dim=1).float()))


@pytest.mark.parametrize("share", [0.1, 0.8])
def test_the_true_unseen_share_is_more_accurate_and_calibrated(noisy, share):
    table = joined(
        draw(PAIRS[KIND > 3], round(100 * (1 - share)), "test", 4), draw(PAIRS[KIND < 4], round(100 * share), "test", 5)
    )
    told, wrong = (symnet_fast.evaluate(noisy.model, table, unseen_share=s)["deployed"] for s in (share, 0.9 - share))
    assert told["accuracy"] > wrong["accuracy"] + 0.05 and told["calibration_error"] < 0.05
    assert told["tagged_unseen"] == pytest.approx(share, abs=0.1)


def test_a_model_of_data_with_no_split_trains_on_all_of_it(tmp_path):
    table = draw(PAIRS[KIND > 1], 120, "train", 6)
    del table["split"]
    with pytest.warns(SymNetWarning, match="has no split column"), pytest.warns(match="held out for validation"):
        model = symnet_fast.train(table, out=tmp_path / "m", epochs=10, settings=SETTINGS)
    assert torch.equal(model.seen_pairs, model.known_pairs)
    with pytest.raises(SymNetError, match="trained on every candidate pair; use `world='open'`"):
        Tagger(model, world="closed", unseen_share=0.2)
    deployed = symnet_fast.evaluate(model, draw(PAIRS, 80, "test", 7), world="open")["deployed"]
    assert deployed["unseen"] > 0.3 and deployed["calibration_error"] < 0.05
    mixed = joined({**table, "split": ["test"] * len(table["object"])}, draw(PAIRS, 1, "test", 8))
    with pytest.warns(SymNetWarning, match="has trained on 4,320 of these 4,368 rows"):
        assert symnet_fast.evaluate(model, mixed)["trained_images"] == 4320


def test_trained_photos_are_known_although_their_features_differ(photos, tmp_path):
    model = symnet_fast.train(photos.labels, backbone=photos.backbone, out=tmp_path / "m", epochs=1)
    assert symnet_fast.evaluate(model, photos.labels)["trained_images"] == 0
    with pytest.warns(SymNetWarning, match="has trained on 20 of these 20 rows"):
        symnet_fast.evaluate(model, photos.labels, split="train", precision="bf16")


def test_other_inputs_are_unknown_and_never_accepted(noisy):
    assert 0.01 < noisy.result["deployed"]["unknown"] < 0.05
    others = np.linalg.svd(DIRECTIONS)[2][len(DIRECTIONS) :].astype(np.float32) * 30  # no name has these directions
    tags = Tagger(noisy.model, target_precision=0.01)(np.concatenate([others / 3, 5 * noisy.test["features"][:9]]))
    assert all(tag.unknown and not (tag.accepted or tag.attribute_accepted or tag.object_accepted) for tag in tags)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("format", ["torchscript", "torchscript-portable", "onnx"])
def test_an_export_gives_the_taggers_scores_and_flags(tmp_path, format):
    model, features, options = (
        calibrated(random_model()),
        torch.randn(40, 12),
        {"unseen_share": 0.3, "target_precision": 0.5},
    )
    if format == "onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession
        symnet_fast.export(model, tmp_path / "m", format=format, wide=True, **options)
        loaded = session(tmp_path / "m")
        values = loaded.run(None, {"features": features.numpy()})
        got = {output.name: own for output, own in zip(loaded.get_outputs(), values, strict=True)}
    else:
        symnet_fast.export(model, tmp_path / "m", format=format, **options)
        got = torch.jit.load(tmp_path / "m").tags(features)._asdict()
    tags = Tagger(model, **options)(features)
    for field in ("score", "attribute_score", "object_score"):
        assert got[f"{field}s"][:, 0].tolist() == pytest.approx([getattr(tag, field) for tag in tags], abs=1e-5)
    for flag in ("unseen", "unknown", "accepted", "attribute_accepted", "object_accepted"):
        assert got[flag][:, 0].tolist() == [getattr(tag, flag) for tag in tags] and 0 < got[flag][:, 0].sum() < 40


def test_the_command_leads_with_the_deployed_accuracy(symnet, toy, toy_model):
    data = toy_model, toy.labels, "--features", toy.features
    printed, deployed = symnet("evaluate", *data)[1], json.loads(symnet("evaluate", *data, "--json")[1])["deployed"]
    assert printed.splitlines()[1].split() == ["Pair", f"{100 * deployed['accuracy']:.1f}"]
    assert printed.index("Precision at a coverage") < printed.index("Generalized AUC")
    symnet("score", toy_model, toy.features, "--wide", "--out", "t.csv")
    tags = zip(read_records("t.csv"), toy.rows, strict=True)
    right = [(tag["attribute"], tag["object"]) == row[:2] for tag, row in tags if row[2] == "test"]
    assert np.mean(right) == pytest.approx(deployed["accuracy"])
