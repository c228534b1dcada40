import json
import math
import pickle

import numpy as np
import pytest
import scipy.io
import torch
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import read_records, write_table

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning, zsl
from symnet_fast.zsl import rules
from symnet_fast.zsl.learners import Learner, ranking_loss
from symnet_fast.zsl.methods import METHODS

QUICK = {"attributes": {"penalty": 0.03}, "classes": {"penalty": 0.03}, "ranking": {"penalty": 0.01, "steps": 60}}


def train(animals, out, method="dap", **options):
    settings = {} if "symnet" in options else QUICK.get(METHODS[method].learns)
    options = {"data": animals.labels, "classes": animals.classes, "features": animals.features} | options
    return zsl.train(out=out, method=method, settings=settings, **options)


def test_the_expanded_matrix_and_its_entropy():
    assert zsl.expand([[3, 4], [0, 2]]) == pytest.approx(np.array([[0.6, 0.8, 0.4, 0.2], [0, 1, 1, 0]]))
    assert zsl.entropies([[5, 5, 5, 5], [0, 0, 0, 1]]).tolist() == pytest.approx([2, 0])
    assert zsl.entropies([[5, 5, 5, 5], [0, 0, 0, 1]], complementary=True).tolist() == pytest.approx([3, 2])


def test_dap_and_iap_follow_lamperts_products():
    torch.manual_seed(0)
    flags, seen, prior = torch.rand(4, 6) < 0.5, (torch.rand(9, 6) < 0.5).double(), torch.rand(6).double()
    logits, of_classes = torch.randn(3, 6).double(), torch.randn(3, 9).double()

    def products(p):
        return torch.where(flags, p[:, None] / prior, (1 - p[:, None]) / (1 - prior)).prod(dim=2).log()

    direct = rules.Direct(flags, prior, complementary=False)
    torch.testing.assert_close(direct(logits), products(logits.sigmoid()))
    torch.testing.assert_close(rules.Direct(flags, prior, complementary=True)(logits), 2 * direct(logits))
    torch.testing.assert_close(rules.Indirect(seen, direct)(of_classes), products(of_classes.softmax(1) @ seen))


def test_conse_mixes_the_likeliest_seen_classes():
    rule = rules.ConvexCombination(torch.eye(3), torch.tensor([[3.0, 1, 0], [0, 0, 2]]), top_classes=2)
    assert rule(torch.tensor([[0.6, 0.2, 0.1]]).log())[0].tolist() == pytest.approx([1, 0])


def test_rank_aggregation_tends_to_the_signed_sum_as_sigma_grows():
    torch.manual_seed(0)
    unit, logits = torch.from_numpy(zsl.expand(torch.rand(7, 11), False)), 2 * torch.randn(20, 11).double()
    oracle = (2 * logits.sigmoid() - 1) @ unit.T
    result = rules.Aggregation(unit, torch.ones(11).bool(), complementary=True, bandwidth=1e4)(logits)
    torch.testing.assert_close(11 * result, oracle - oracle.mean(dim=1, keepdim=True), atol=1e-6, rtol=0)


@pytest.mark.parametrize("sigma", [1e-3, 0.6, 2.0])
def test_mean_shift_reaches_a_mode_whatever_the_batch(sigma):
    torch.manual_seed(0)
    ranks, weights = torch.randn(30, 4).double(), torch.rand(10, 30).double()
    result = rules.mean_shift(weights.log(), ranks, sigma, steps=2000, tolerance=1e-10)
    pulls = (weights.log() - torch.cdist(result, ranks) ** 2 / (2 * sigma**2)).softmax(dim=1)
    torch.testing.assert_close(pulls @ ranks, result)
    alone = torch.cat([rules.mean_shift(row[None].log(), ranks, sigma) for row in weights])
    torch.testing.assert_close(rules.mean_shift(weights.log(), ranks, sigma), alone)


def test_the_ranking_losses_have_known_values():
    scores, label = torch.tensor([[1.0, 0.5, 2, -4]]), torch.tensor([0])  # violations of 0.5 and 2
    losses = {kind: float(ranking_loss(kind, scores, label)) for kind in ("sje", "ale", "devise", "latem")}
    assert losses == pytest.approx({"sje": 2, "ale": 1.5 / 2 * 2.5, "devise": 2.5, "latem": 2.5})


def test_the_regressions_match_scikit_learn_and_eszsl_its_closed_form():
    random = np.random.default_rng(0)
    labels = np.arange(120) % 4
    x = random.normal(size=(120, 5)) + random.normal(size=(4, 5))[labels]
    x = (x - x.mean(0)) / np.sqrt(x.var(0).mean())
    learner, flags = Learner(torch.tensor(x).float(), torch.tensor(labels), 0), torch.tensor([[1.0], [0], [0], [0]])
    for layer, targets in (
        (learner.attribute_classifiers(flags, 0.1), labels == 0),
        (learner.class_classifier(0.1), labels),
    ):
        peer = LogisticRegression(C=1 / (0.1 * 120), tol=1e-8).fit(x, targets)
        assert layer["weight"].numpy() == pytest.approx(peer.coef_, abs=5e-3)
        assert layer["bias"].numpy() == pytest.approx(peer.intercept_, abs=5e-3)
    s, y = random.random((3, 4)), 2 * np.eye(4)[labels] - 1
    v = np.linalg.inv(x.T @ x + 0.5 * 120 * np.eye(5)) @ x.T @ y @ s.T @ np.linalg.inv(s @ s.T + 2 * np.eye(3))
    assert learner.ridge(torch.tensor(s.T), 0.5, 2)["weight"].numpy() == pytest.approx(v.T, abs=1e-5)


def test_attribute_classifiers_weigh_images_alike_and_take_the_classes_prior():
    random = np.random.default_rng(0)
    labels, flags = np.repeat(range(4), [120, 40, 20, 20]), torch.tensor([[1.0, 1], [0, 1], [0, 1], [0, 1]])
    x = random.normal(size=(200, 5)) + random.normal(size=(4, 5))[labels]
    x = (x - x.mean(0)) / np.sqrt(x.var(0).mean())
    layer = Learner(torch.tensor(x).float(), torch.tensor(labels), 0).attribute_classifiers(flags, 0.1)
    peer = LogisticRegression(C=1 / (0.1 * 200), tol=1e-8).fit(x, labels == 0)
    assert layer["weight"][0].numpy() == pytest.approx(peer.coef_[0], abs=5e-3)
    assert float(layer["bias"][0]) == pytest.approx(peer.intercept_[0] + math.log(1 / 3) - math.log(120 / 80), abs=5e-3)
    assert layer["bias"].isfinite().all()  # the second attribute is constant


@pytest.mark.parametrize("complementary", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_a_method_recognises_unseen_classes_after_saving_and_exporting(animals, tmp_path, method, complementary):
    model = train(animals, tmp_path / "m", method, complementary=complementary)
    result = zsl.evaluate(tmp_path / "m", animals.labels, features=animals.features)
    assert result["unseen_accuracy"] > 0.6 and result["generalized"]["harmonic_mean"] > 0.3
    x = torch.from_numpy(np.load(animals.features))
    expected = zsl.ClassScorer(model).top_classes(x, 3)
    torch.testing.assert_close(zsl.ClassScorer(symnet_fast.load(tmp_path / "m")).top_classes(x, 3), expected)
    symnet_fast.export(tmp_path / "m", tmp_path / "m.pt")
    torch.testing.assert_close(tuple(torch.jit.load(tmp_path / "m.pt").top_classes(x, 3)), tuple(expected))
    assert zsl.ClassScorer(model).top_classes(x[:0]).scores.shape == (0, 5)


def test_the_figures_are_per_class_and_test_images_choose_nothing(animals, tmp_path):
    features, tested = np.load(animals.features), np.array([split == "test" for _, split in animals.rows])
    np.save(tmp_path / "f.npy", np.where(tested[:, None], 7, features))
    options = {"classes": animals.classes, "method": "rank-aggregation", "settings": {"hidden_units": 16}}
    model = zsl.train(animals.labels, features=animals.features, out=tmp_path / "a", **options)
    zsl.train(animals.labels, features=tmp_path / "f.npy", out=tmp_path / "b", **options)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    result, truth = zsl.evaluate(model, animals.labels, features=animals.features), animals.truth

    def accuracy(candidates, classes):
        scorer = zsl.ClassScorer(model, candidates=[model.classes[c] for c in candidates])
        guesses = np.array(candidates)[scorer.logits(features).argmax(1)]
        return pytest.approx(np.mean([(guesses[tested & (truth == c)] == c).mean() for c in classes]))

    assert result["unseen_accuracy"] == accuracy(range(20, 25), range(20, 25))
    assert result["generalized"]["seen"] == accuracy(range(25), range(20))
    assert result["generalized"]["unseen"] == accuracy(range(25), range(20, 25)) and model.unseen_bias != 0


@pytest.mark.parametrize("method", ["dap", "rank-aggregation"])
def test_a_symnet_scores_a_class_that_is_added_as_a_row(animals, network_alone, symnet, tmp_path, method):
    header, *rows = (line.split(",") for line in animals.classes.read_text().splitlines())
    write_table(tmp_path / "short.csv", rows[:-1], header)
    kept = animals.truth < 24
    np.save("f.npy", np.load(animals.features)[kept]), np.save("new.npy", np.load(animals.features)[~kept])
    write_table(tmp_path / "t.csv", np.array(animals.rows)[kept], ("class", "split"))
    options = ["--classes", "short.csv", "--features", "f.npy", "--method", method, "--complementary", "--out", "z"]
    assert symnet("zsl", "train", "t.csv", "--symnet", network_alone, *options)[0] == 0
    assert symnet("zsl", "classes", "z", "--out", "c.csv")[0] == 0
    with (tmp_path / "c.csv").open("a") as file:
        file.write(",".join(["=new", *rows[-1][1:]]))
    status, _, messages = symnet("score", "z", "new.npy", "--classes", "c.csv", "--top-k", 1, "--out", "s.jsonl")
    assert status == 0 and "cpu backend" in messages
    records = read_records("s.jsonl")
    assert np.mean([record["class"] == "=new" for record in records]) > 0.5
    assert symnet("export", "z", "--classes", "c.csv", "--out", "z.pt")[0] == 0
    exported = torch.jit.load("z.pt")
    scores, classes = exported.top_classes(torch.from_numpy(np.load("new.npy")), 1)
    assert [exported.classes[c] for c in classes[:, 0]] == [record["class"] for record in records]
    assert scores[:, 0].tolist() == pytest.approx([record["score"] for record in records], abs=1e-4)
    assert "symnet_fast::moving_distances_packed" in str(exported.inlined_graph)
    assert symnet("zsl", "classes", "c.csv", "--out", "d.csv")[0] == 0
    assert symnet_fast.load("z").with_classes("d.csv").classes[-1] == "=new"


def test_images_are_trained_on_scored_and_exported(photos, tmp_path):
    rows = [(image, f"{a} {o}", "test" if (a, o) == ("b", "full") else "train") for _, image, a, o, _ in photos.rows]
    table = write_table(
        tmp_path / "t.csv", [(photos.labels.parent / i, *rest) for i, *rest in rows], ("image", "class", "split")
    )
    flags = [
        (f"{a} {o}", *(int(name in (a, o)) for name in ("r", "g", "b", "half", "full")))
        for a in "rgb"
        for o in ("half", "full")
    ]
    classes = write_table(tmp_path / "c.csv", flags, ("class", "r", "g", "b", "half", "full"))
    model = zsl.train(table, classes=classes, method="eszsl", backbone=photos.backbone, out=tmp_path / "m")
    symnet_fast.score(tmp_path / "m", photos.folder, out=tmp_path / "s.jsonl", top_k=1)
    (predicted,) = symnet_fast.predict(model, photos.folder / "000.png", top_k=1)
    record = read_records(tmp_path / "s.jsonl")[0]
    assert predicted["classes"] == [{"class": record["class"], "score": pytest.approx(record["score"], abs=1e-4)}]
    assert symnet_fast.export(model, tmp_path / "m.pt", with_backbone=True).error < 1e-3


def test_an_xlsa17_folder_and_the_table_of_methods(animals, symnet, tmp_path):
    tested, rows = np.array([split == "test" for _, split in animals.rows]), 1 + np.arange(len(animals.rows))[:, None]
    scipy.io.savemat("res101.mat", {"features": np.load(animals.features).T, "labels": animals.truth[:, None] + 1})
    places = {"trainval": ~tested, "test_seen": tested & (animals.truth < 20), "test_unseen": animals.truth >= 20}
    names = np.array([f"c{i:02}" for i in range(25)], object)[:, None]
    scipy.io.savemat(
        "att_splits.mat",
        {"att": animals.flags.T * 1.0, "allclasses_names": names} | {f"{k}_loc": rows[v] for k, v in places.items()},
    )
    assert symnet("zsl", "train", ".", "--method", "eszsl", "--out", "z")[0] == 0
    result = json.loads(symnet("zsl", "evaluate", "z", ".", "--json")[1])
    assert result == zsl.evaluate(train(animals, tmp_path / "m", "eszsl"), animals.labels, features=animals.features)
    plain, _ = json.loads(symnet("zsl", "table", ".", "--method", "eszsl", "--splits", 2, "--json")[1])["methods"]
    assert plain["unseen_accuracy"] == result["unseen_accuracy"] and len(plain["random_splits"]) == 2
    assert result["unseen_accuracy"] not in plain["random_splits"]


def test_the_table_is_the_same_for_any_jobs_and_any_company_of_methods(animals):
    options = {"classes": animals.classes, "features": animals.features, "random_splits": 2}
    methods = ["iap", "eszsl", "conse"]  # the first and the last share a task
    alone = [entry for name in methods for entry in zsl.compare(animals.labels, methods=[name], jobs=1, **options)]
    assert zsl.compare(animals.labels, methods=methods, jobs=2, **options) == alone
    assert len({entry["unseen_accuracy"] for entry in alone}) > 1
    with pytest.raises(SymNetError, match="`jobs` must be at least 1, got 0"):
        zsl.compare(animals.labels, jobs=0, **options)


@pytest.mark.parametrize("method", ["dap", "iap", "rank-aggregation", "eszsl"])
def test_awkward_class_tables_have_defined_results(animals, tmp_path, method):
    def table(values):
        header = ["class", *(f"a{i}" for i in range(values.shape[1]))]
        return write_table(tmp_path / "c.csv", [(f"c{i:02}", *row) for i, row in enumerate(values)], header)

    values = np.column_stack([animals.flags, np.ones(25, int)])
    values[3, np.flatnonzero(values[3] == 0)[0]], values[24] = -1, values[23]
    with pytest.warns(SymNetWarning) as caught:
        model = train(animals, tmp_path / "m", method, classes=table(values))
    messages = " ".join(str(warning.message) for warning in caught)
    assert "1 missing values" in messages and "'c23 = c24' have the same attributes" in messages
    assert ("'a12' are the same in all training classes" in messages) == (method != "eszsl")
    logits = zsl.ClassScorer(model).logits(np.load(animals.features))
    assert logits.isfinite().all()
    torch.testing.assert_close(logits[:, 23], logits[:, 24])
    values[22] = 0
    with pytest.raises(SymNetError, match="the class 'c22' has no attribute above 0"):
        train(animals, tmp_path / "m", method, classes=table(values))


def test_mistakes_name_their_cause(animals, toy_model, symnet, tmp_path):
    train(animals, tmp_path / "z")
    features = np.load(animals.features)
    features[5, 0] = np.inf
    np.save("inf.npy", features)
    (tmp_path / "narrow.csv").write_text("class,a0\nx,1\n")
    (tmp_path / "cut").write_bytes((tmp_path / "z").read_bytes()[:-9])
    start = ["zsl", "train", animals.labels, "--features", animals.features, "--out", "m"]
    described = [*start, "--classes", animals.classes]
    for arguments, message in [
        ([*start, "--method", "dap"], "as --classes"),
        ([*start, "--method", "dap", "--classes", "narrow.csv"], "has no row for the class 'c00'"),
        ([*described, "--method", "svm"], "unknown method 'svm'"),
        ([*described, "--method", "ale", "--set", "penalty=0"], "penalty must be a number above 0"),
        ([*described, "--method", "ale", "--symnet", toy_model], "can serve dap and rank-aggregation"),
        ([*described, "--method", "dap", "--symnet", toy_model], "one attribute an image"),
        (["score", "z", "inf.npy", "--out", "s.csv"], "inf.npy, row 5"),
        (
            ["score", "z", animals.features, "--classes", "narrow.csv", "--out", "s.csv"],
            "lacks the model's attributes 'a1'",
        ),
        (
            ["score", toy_model, animals.features, "--classes", "narrow.csv", "--out", "s.csv"],
            "needs a zero-shot model",
        ),
        (["score", "cut", animals.features, "--out", "s.csv"], "truncated"),
        (["evaluate", "z", animals.labels], "zsl evaluate"),
        (["zsl", "bound", "--attributes", 4, "--classes", 50, "--feature-dim", 9], "there is no bound"),
    ]:
        status, _, messages = symnet(*arguments)
        assert status == 2 and message in messages, messages


def test_the_bound_matches_a_direct_calculation():
    def at_most(z, n, p):
        return sum(math.comb(n, k) * p**k * (1 - p) ** (n - k) for k in range(z + 1))

    tau = max(z for z in range(85) if 1 - (1 - at_most(z, 85, 0.5)) ** 10 <= 0.05)
    for factor in (1, 2):
        count, error = 85 * factor, tau / 85
        assert zsl.sample_bound(85, 10, 256, complementary=factor == 2) == pytest.approx(
            {
                "classifiers": count,
                "tolerated_errors": tau * factor,
                "error_rate": error,
                "samples": math.ceil((4 * math.log2(2000) + 8 * 257 * math.log2(13 / error)) / error),
                "success_probability": 0.999**count * (1 - at_most(count - tau * factor, count, 1 - error)) * 0.95,
            }
        )


@pytest.mark.parametrize("name", ["ALE", "ConSE", "DAP", "DeViSE", "ESZSL", "IAP", "LatEm", "RankAggregation", "SJE"])
def test_an_estimator_follows_scikit_learns_conventions(animals, name):
    x, y = np.load(animals.features), np.array([f"c{c:02}" for c in animals.truth])
    described = {f"c{c:02}": animals.flags[c] for c in reversed(range(25))}
    estimator = clone(getattr(zsl, name)(described, complementary=True)).set_params(penalty=0.03)
    seen = animals.truth < 20
    if name in ("ALE", "DeViSE", "LatEm", "SJE"):  # three classes leave none to hold out, which is quicker
        with pytest.warns(SymNetWarning, match="none can be held out"):
            assert estimator.fit(x[animals.truth < 3], y[animals.truth < 3]).settings_["penalty"] == 0.03
        assert len(estimator.classes_) == 22
        return
    restored = pickle.loads(pickle.dumps(estimator.fit(x[seen], y[seen])))
    assert restored.classes_.tolist() == sorted(set(y[~seen])) and restored.score(x[~seen], y[~seen]) > 0.6
    assert np.array_equal(restored.classes_[restored.predict_proba(x).argmax(1)], estimator.predict(x))
    with pytest.raises(ValueError, match="features"):
        estimator.predict(x[:, :5])


def test_an_estimator_works_in_a_pipeline_and_a_search_over_held_out_classes(animals):
    pipeline = make_pipeline(StandardScaler(), zsl.ESZSL(animals.flags, penalty=0.1))
    search = GridSearchCV(pipeline, {"eszsl__attribute_penalty": [0.1, 1]}, cv=GroupKFold(5))
    assert search.fit(np.load(animals.features), animals.truth, groups=animals.truth).best_score_ > 0.6
    assert len(search.classes_) == 25


@pytest.fixture(scope="module")
def network_alone(animals, tmp_path_factory):
    path, settings = tmp_path_factory.mktemp("alone") / "m", animals.settings | {"linear_head": False}
    with pytest.warns(symnet_fast.SymNetWarning, match="held out"):
        symnet_fast.train(
            animals.labels, classes=animals.classes, features=animals.features, out=path, epochs=8, settings=settings
        )
    return path


@pytest.mark.filterwarnings("ignore::symnet_fast.SymNetWarning", "ignore:.*torch.jit")
def test_a_symnets_regression_is_evidence_too(animals, animal_symnet, network_alone, tmp_path):
    def accuracy(symnet):
        options = {"classes": animals.classes, "features": animals.features, "method": "dap", "complementary": True}
        model = symnet_fast.zsl.train(animals.labels, symnet=symnet, out=tmp_path / "z", **options)
        return symnet_fast.zsl.evaluate(model, animals.labels, features=animals.features)["unseen_accuracy"]

    assert accuracy(network_alone) < accuracy(animal_symnet)
    assert symnet_fast.export(tmp_path / "z", tmp_path / "z.pt").error < 1e-4
