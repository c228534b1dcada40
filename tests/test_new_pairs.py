"""The promise of a target precision on stock with pairs that the training table never listed."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch
from support import calibrated, random_model, read_records, write_table
from test_confidence import KIND, PAIRS, SETTINGS, draw, joined, right_in

import symnet_fast
from symnet_fast import Scorer, Tagger

pytestmark = pytest.mark.filterwarnings("ignore:.*has no val rows", "ignore:.*torch.jit")
FLAGS = ("accepted", "attribute_accepted", "object_accepted")
LISTED = PAIRS[KIND > 2]
STOCK = joined(draw(LISTED, 60, "test", 3), draw(PAIRS[KIND <= 2], 100, "test", 4))  # half are new pairs
TRAIN = draw(LISTED, 150, "train", 1)
VAL_ROWS = {
    "none": [],
    "of seen pairs": [draw(LISTED, 40, "val", 2)],
    "with three of an unseen pair": [draw(LISTED, 40, "val", 2), draw(PAIRS[:1], 3, "val", 5)],
    "of unseen pairs": [draw(PAIRS[KIND == 0], 100, "val", 2)],
}


def precision_and_share(tags):
    accepted = np.array([tag.accepted for tag in tags])
    return right_in(tags, STOCK).all(axis=1)[accepted].mean(), accepted.mean()


@pytest.fixture(scope="module", params=VAL_ROWS)
def model(request, tmp_path_factory):
    table = joined(TRAIN, *VAL_ROWS[request.param])
    return symnet_fast.train(table, out=tmp_path_factory.mktemp("new") / "m", epochs=8, settings=SETTINGS)


def test_new_pairs_win_and_the_promise_holds_whatever_the_val_rows_are(model):
    tags = Tagger(model, target_precision=0.8)(STOCK["features"])
    precision, share = precision_and_share(tags)
    assert right_in(tags, STOCK).all(axis=1)[len(LISTED) * 60 :].mean() > 0.3 and precision > 0.76 and share > 0.1
    assert model.seen_pairs.sum() == len(LISTED) and len(model.trained_rows) == len(TRAIN["object"])


def test_the_promise_holds_among_fewer_candidates(model):
    half = pa.table({"attribute": [f"a{a}" for a, _ in PAIRS[::2]], "object": [f"o{o}" for _, o in PAIRS[::2]]})
    for narrowing in ({"world": "closed"}, {"pairs": half}):
        precision, share = precision_and_share(Tagger(model, target_precision=0.8, **narrowing)(STOCK["features"]))
        assert precision > 0.72 and share > 0.03
        figures = symnet_fast.evaluate(model, STOCK, **narrowing)["deployed"]["by_target"]["pair"][0]
        assert figures == pytest.approx({"target": 0.8, "precision": precision, "coverage": share})


@pytest.fixture
def case(tmp_path, monkeypatch):
    """A random model, and rows whose best pair of all is often outside its closed world."""
    monkeypatch.chdir(tmp_path)
    model, features = calibrated(random_model(head_share=0.5)), 3 * torch.randn(300, 12)
    model.novelty, model.unseen_bias[1] = None, 1.0
    model.calibration.thresholds.mul_(0.6)
    model.known_pairs.copy_(model.seen_pairs)
    return SimpleNamespace(model=model, features=features, best=Scorer(model).top_pairs(features, 1, "open"))


@pytest.mark.filterwarnings("ignore:the column unknown")
def test_every_way_in_starts_from_every_pair(case, photos):
    model, features = case.model, case.features
    wanted = [
        (model.attributes[a], model.objects[o]) for a, o in zip(case.best.attributes, case.best.objects, strict=True)
    ]
    symnet_fast.score(model, features, out="t.jsonl", top_k=1)
    batch = symnet_fast.BatchScorer(model, top_k=1)({"id": list(range(300)), "features": list(features.numpy())})
    for records in (read_records("t.jsonl"), batch.to_pylist(), map(vars, Tagger(model)(features))):
        assert [(record["attribute"], record["object"]) for record in records] == wanted
    closed = Scorer(model).top_pairs(features, 1)
    assert model.known_pairs[closed.attributes, closed.objects].all() and not torch.equal(
        closed.objects, case.best.objects
    )
    of_photos = calibrated(random_model(feature_dim=24))
    (predicted,) = symnet_fast.predict(of_photos, photos.folder / "000.png", backbone=photos.backbone, top_k=99)
    assert len(predicted["pairs"]) == 20 > of_photos.known_pairs.sum()


def test_the_papers_figures_keep_their_world(toy, toy_model):
    usual, closed, open_ = (
        symnet_fast.evaluate(toy_model, toy.labels, features=toy.features, world=world)
        for world in (None, "closed", "open")
    )
    assert usual == closed | {"deployed": open_["deployed"]}
    assert (usual["world"], usual["deployed"]["candidate_pairs"], closed["deployed"]["candidate_pairs"]) == (
        "closed",
        20,
        19,
    )


@pytest.mark.parametrize("shortlist", [None, 20])
@pytest.mark.parametrize("narrowing", ["world", "pairs"])
def test_a_narrowed_tag_is_accepted_only_as_it_would_be_among_all_pairs(case, narrowing, shortlist):
    model, features, options = case.model, case.features, {"target_precision": 0.5}
    names = [(model.attributes[a], model.objects[o]) for a, o in model.known_pairs.nonzero()]
    pairs = write_table(Path("pairs.csv"), names, ("attribute", "object"))
    narrowed = Tagger(model, shortlist=shortlist, **options, **{narrowing: "closed" if narrowing == "world" else pairs})
    is_candidate = model.known_pairs[case.best.attributes, case.best.objects][:, 0]
    tags = narrowed(features, top_k=2)
    for tag, among_all, inside in zip(tags, Tagger(model, **options)(features, top_k=20), is_candidate, strict=True):
        for ranked in tag.ranked:
            (same,) = (
                own for own in among_all.ranked if (own.attribute, own.object) == (ranked.attribute, ranked.object)
            )
            assert all(getattr(ranked, flag) <= (bool(inside) and getattr(same, flag)) for flag in FLAGS)
    assert 30 < is_candidate.sum() < 270 and all(any(getattr(tag, flag) for tag in tags) for flag in FLAGS)


def test_a_known_object_narrows_all_pairs_too(case):
    (favourite,) = Scorer(case.model).top_pairs(case.features[:1], 1, "open", objects=np.array([1])).attributes
    case.model.known_pairs[:, 1:3] = True
    case.model.known_pairs[favourite, 1] = False
    table = {"features": list(case.features.numpy()), "known": ["o1", "o2"] * 150}
    options = {"wide": True, "target_precision": 0.5, "object_column": "known"}
    with pytest.warns(symnet_fast.SymNetWarning, match="the column unknown"):
        for world in ("closed", "open"):
            symnet_fast.score(case.model, table, out=f"{world}.jsonl", world=world, **options)
    both = list(zip(read_records("closed.jsonl"), read_records("open.jsonl"), strict=True))
    is_listed = [bool(case.model.known_pairs[int(best["attribute"][1]), int(best["object"][1])]) for _, best in both]
    assert [closed["object_accepted"] for closed, _ in both] == is_listed and 0 < sum(is_listed) < 300


@pytest.mark.filterwarnings("ignore:there is no output unknown")
@pytest.mark.parametrize("format", ["torchscript", "torchscript-portable", "onnx"])
@pytest.mark.parametrize("world", [None, "closed"])
def test_an_export_has_the_same_candidates_and_acceptance(case, format, world):
    model, features, options = case.model, case.features, {"target_precision": 0.5}
    if format == "onnx":
        symnet_fast.export(model, "m", format=format, wide=True, top_k=1, world=world, **options)
        session = pytest.importorskip("onnxruntime").InferenceSession("m")
        facts = json.loads(session.get_modelmeta().custom_metadata_map["symnet_fast"])
        got = dict(zip(facts["outputs"], session.run(None, {"features": features.numpy()}), strict=True))
        assert facts["world"] == (world or "open")
    else:
        symnet_fast.export(model, "m", format=format, **options)
        module, named = torch.jit.load("m"), {} if world is None else {"world": world}
        got = module.tags(features, **named)._asdict()
        assert torch.equal(module.top_pairs(features, 1, **named).objects, got["objects"])
        by_mask = module.tags(features, candidates=model.known_pairs)
        assert (
            by_mask.accepted.any()
            and model.known_pairs[case.best.attributes, case.best.objects][by_mask.accepted].all()
        )
    tags = Tagger(model, world=world, **options)(features)
    assert [model.objects[index] for index in got["objects"][:, 0]] == [tag.object for tag in tags]
    assert all(got[flag][:, 0].tolist() == [getattr(tag, flag) for tag in tags] for flag in FLAGS)
