import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import seeds, write_dataset, write_table

import symnet_fast
from symnet_fast import SymNetError
from symnet_fast.metrics import generalized, ranking

KEYS = ("auc", "best_hm", "best_seen", "best_unseen")


def test_czsl_protocol_matches_that_frameworks_evaluator(test_data):
    given_ = np.load(test_data / "peer/evaluator_input.npz")
    expectations = json.loads((test_data / "peer/evaluator_expected.json").read_text())
    assert len(expectations) == 6
    for expected in expectations:
        candidates = given_["closed"] | (expected["world"] == "open")
        result = generalized(given_["scores"], given_["truth"], given_["seen"], candidates, expected["top_k"], "czsl")
        assert [getattr(result, key) for key in KEYS] == pytest.approx([expected[key] for key in KEYS], abs=1e-6, rel=0)


def right_by_sorting(scores, truth, candidates, k):
    order = np.argsort(-np.where(candidates, scores, -np.inf), axis=1, kind="stable")[:, :k]
    return (order == truth[:, None]).any(axis=1) & candidates[truth]


@settings(max_examples=60)
@given(seed=seeds, k=st.integers(1, 3), tied=st.booleans(), average=st.sampled_from(["image", "pair"]))
def test_the_exact_curve_matches_sorting_at_every_bias(seed, k, tied, average):
    random = np.random.default_rng(seed)
    truth = np.r_[0, 1, random.integers(8, size=10)]
    seen, candidates = np.r_[True, False, random.random(6) < 0.5], np.r_[True, True, random.random(6) < 0.8]
    scores = random.normal(size=(12, 8)) + 1.5 * np.eye(8)[truth]
    scores = scores.round() if tied else scores
    gaps = np.unique(scores[:, seen, None] - scores[:, None, ~seen])
    weights = 1 / np.bincount(truth)[truth] if average == "pair" else np.ones(12)
    points = []
    for bias in np.r_[gaps[0] - 1, (gaps[1:] + gaps[:-1]) / 2, gaps[-1] + 1]:
        right = right_by_sorting(scores + bias * ~seen, truth, candidates, k)
        points.append([np.average(right[group], weights=weights[group]) for group in (seen[truth], ~seen[truth])])
    s, u = np.array(points).T
    area = s[0] * u[0] + np.sum(np.diff(u) * (s[1:] + s[:-1]) / 2)
    result = generalized(scores, truth, seen, candidates, k, average=average)
    expected = [area, np.max(2 * s * u / (s + u + 1e-300)), s.max(), u.max()]
    assert [getattr(result, key) for key in KEYS] == pytest.approx(expected)


def test_a_curve_worked_by_hand():
    # The seen images are lost at biases 1 and 3, and the unseen ones are won at 2 and 4.
    scores = torch.tensor([[1.0, 0], [3, 0], [2, 0], [4, 0]])
    result = generalized(scores, torch.tensor([0, 0, 1, 1]), torch.tensor([True, False]), [True, True])
    assert (result.auc, result.best_hm, result.best_seen, result.best_unseen) == (0.25, 0.5, 1, 1)
    assert 2 < result.best_bias < 3


def test_equal_scores_earn_no_more_than_chance():
    result = generalized(np.zeros((8, 8)), np.arange(8), np.arange(8) < 4, np.ones(8, bool))
    assert (result.best_seen, result.best_unseen) == (0.25, 0.25)


def test_the_block_size_does_not_matter(monkeypatch):
    random = np.random.default_rng(0)
    arguments = random.normal(size=(50, 9)), random.integers(9, size=50), np.arange(9) < 5, np.ones(9, bool), 2
    whole = generalized(*arguments)
    monkeypatch.setattr(ranking, "BLOCK_ELEMENTS", 30)
    assert generalized(*arguments) == whole


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": [[0, 1], [np.nan, 0]]}, "row 1 contain NaN"),
        ({"scores": [0, 1]}, r"\[images, pairs\]"),
        ({"truth": [0, 2]}, "from 0 to 1"),
        ({"truth": [0.0, 1.0]}, "integers"),
        ({"truth": [0, 0]}, "both seen and unseen"),
        ({"seen": [True]}, "seen must be 2 booleans"),
        ({"top_k": 0}, "at least 1"),
        ({"protocol": "fast"}, "unknown protocol"),
    ],
)
def test_bad_arguments_are_errors(change, message):
    arguments = {"scores": np.eye(2), "truth": [0, 1], "seen": [True, False], "candidates": [True, True]}
    with pytest.raises(SymNetError, match=message):
        generalized(**arguments | change)


@pytest.mark.parametrize("protocol", ["exact", "czsl"])
@pytest.mark.parametrize("world", ["closed", "open"])
def test_evaluate_matches_the_full_score_matrix(toy_model, tmp_path, world, protocol):
    noisy, model = write_dataset(tmp_path, noise=3), symnet_fast.load(toy_model).requires_grad_(False)
    in_test = np.array([split == "test" for _, _, split in noisy.rows])
    a, o = np.array([(model.attributes.index(a), model.objects.index(o)) for a, o, _ in noisy.rows])[in_test].T
    attributes, objects = (t.double().numpy() for t in model(torch.from_numpy(np.load(noisy.features)[in_test])))
    scores, truth = (
        (attributes[:, :, None] + objects[:, None] + model.pair_prior.numpy()).reshape(len(a), 20),
        a * 5 + o,
    )
    seen = model.seen_pairs.flatten().numpy()
    candidates = seen | np.isin(np.arange(20), truth) | (world == "open")

    result = symnet_fast.evaluate(model, noisy.labels, features=noisy.features, world=world, protocol=protocol)
    assert result["attribute_accuracy"] == pytest.approx((attributes.argmax(1) == a).mean())
    assert result["object_accuracy"] == pytest.approx((objects.argmax(1) == o).mean())
    for k in (1, 2, 3):
        curve = generalized(np.exp(scores) if protocol == "czsl" else scores, truth, seen, candidates, k, protocol)
        assert result["generalized"][f"top{k}"] == pytest.approx({key: getattr(curve, key) for key in KEYS})
        among_unseen = right_by_sorting(scores, truth, candidates & ~seen, k)[~seen[truth]].mean()
        assert result["unseen_only"][f"top{k}"] == pytest.approx(among_unseen)
    right = right_by_sorting(scores, truth, candidates, 1)
    s, u = right[seen[truth]].mean(), right[~seen[truth]].mean()
    assert result["unbiased"] == pytest.approx({"seen": s, "unseen": u, "harmonic_mean": 2 * s * u / (s + u)})
    assert result["auc"] == result["generalized"]["top1"]["auc"]


def test_evaluate_names_the_files_row_when_scores_overflow(toy, toy_model, tmp_path):
    features, row = np.load(toy.features), max(i for i, (_, _, split) in enumerate(toy.rows) if split == "test")
    features[row] = 1e30
    np.save(tmp_path / "f.npy", features)
    with pytest.raises(SymNetError, match=f"f.npy, row {row} .*overflow"):
        symnet_fast.evaluate(toy_model, toy.labels, features=tmp_path / "f.npy")


def test_a_split_of_only_unseen_pairs_has_top_k_but_no_curve(toy, toy_model, tmp_path):
    trained = {(a, o) for a, o, split in toy.rows if split == "train"}
    rows = [(a, o, "train" if (a, o) in trained else split) for a, o, split in toy.rows]
    result = symnet_fast.evaluate(toy_model, write_table(tmp_path / "t.csv", rows), features=toy.features)
    with_seen = symnet_fast.evaluate(toy_model, toy.labels, features=toy.features)
    assert "auc" not in result and result["unseen_only"] == with_seen["unseen_only"]
