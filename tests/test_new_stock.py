"""Stock that changes: the alarm of a job, `calibrate`, and the caution with nearly unknown inputs."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import read_records, write_table

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.runtime.tags import is_accepted
from symnet_fast.streaming.journal import ScoredBatch

NAMES = {"season": ["fall", "summer"], "colour": ["blue", "green", "red"], "object": ["bag", "cap", "shoe"]}
KINDS = {
    "groups": {"attribute_column": ["season", "colour"]},
    "pairs": {"attribute_column": "season"},
    "label": {"attribute_column": "season"},
}
_DIRECTIONS = np.linalg.qr(np.random.default_rng(0).normal(size=(16, 8)))[0].T


def stock(count, seed, summer=0.1):
    """The season shows only faintly, so a model leans on how common each is."""
    random = np.random.default_rng(seed)
    season, colour, object_ = (random.random(count) < summer).astype(int), *random.integers(3, size=(2, count))
    features = 0.45 * _DIRECTIONS[season] + _DIRECTIONS[2 + colour] + _DIRECTIONS[5 + object_]
    labels = zip(NAMES.items(), (season, colour, object_), strict=True)
    table = {name: [names[index] for index in own] for (name, names), own in labels}
    return table, (features + 0.25 * random.normal(size=features.shape)).astype(np.float32)


def of_kind(kind, table):
    return {name: cells for name, cells in table.items() if kind != "label" or name != "object"}


@pytest.fixture(scope="module", params=KINDS)
def trained(request, toy, tmp_path_factory):
    kind, (table, features) = request.param, stock(900, 0)
    table["split"] = ["train", "train", "val"] * 300
    path = tmp_path_factory.mktemp("stock") / "m"
    symnet_fast.train(
        of_kind(kind, table), features=features, out=path, epochs=15, settings=toy.settings, **KINDS[kind]
    )
    return SimpleNamespace(kind=kind, path=path, season={"groups": "season", "pairs": "attribute"}.get(kind, kind))


def precision_of_season(model, trained, table, features, tmp_path):
    symnet_fast.score(model, features, out=tmp_path / "t.parquet", wide=True, target_precision=0.9)
    accepted = f"{trained.season}_accepted".replace("label_", "")
    rows = zip(read_records(tmp_path / "t.parquet"), table["season"], strict=True)
    right = [row[trained.season] == season for row, season in rows if row[accepted]]
    return np.mean(right), len(right) / len(features)


def test_a_job_doubts_only_stock_that_differs(trained, symnet, tmp_path):
    for seed, count in enumerate((40, 150, 600, 5000), start=1):
        assert not symnet_fast.score(
            trained.path, stock(count, seed)[1], out=tmp_path / "t.csv", wide=True, target_precision=0.9
        ).doubts
    np.save(tmp_path / "later.npy", stock(600, 9, summer=0.8)[1])
    status, printed, said = symnet(
        "score", trained.path, "later.npy", "--wide", "--target-precision", 0.9, "--out", "t.csv", "--json"
    )
    result = json.loads(printed)
    assert status == 0 and "'summer' has" in result["doubts"][trained.season] and "symnet calibrate" in result["advice"]
    assert f"in doubt for {trained.season}" in said.splitlines()[-1]


def test_other_photos_put_every_part_in_doubt_also_in_a_resumed_job(trained, tmp_path):
    table, features = stock(18_000, 1)
    features = features[np.array(table["colour"]) == "red"]  # whose seasons and objects are as usual

    def stop(done, _):
        if done > 4000:
            raise KeyboardInterrupt

    options = {"out": tmp_path / "t.csv", "wide": True, "target_precision": 0.9}
    with pytest.warns(SymNetWarning, match="another mixture"):
        whole = symnet_fast.score(trained.path, features, **options)
        with pytest.raises(KeyboardInterrupt):
            symnet_fast.score(trained.path, features, progress=stop, **options)
        assert symnet_fast.score(trained.path, features, resume=True, **options).doubts == whole.doubts
    assert "mixture" in whole.doubts[trained.season]


def test_a_frame_of_an_earlier_journal_has_no_clusters():
    import pyarrow as pa

    records = pa.record_batch({"id": [1]})
    facts = {"end": 1, "scored": 1, "stamp": "", "faults": []}
    assert ScoredBatch.of(facts, records.serialize(), records.schema).clusters == []


def test_calibrating_restores_the_precision_and_ends_the_alarm(trained, tmp_path):
    (sample, of_sample), later = stock(300, 2, summer=0.7), stock(3000, 3, summer=0.7)
    with pytest.warns(SymNetWarning, match="in doubt"):
        assert precision_of_season(trained.path, trained, *later, tmp_path)[0] < 0.8
    result = symnet_fast.calibrate(
        trained.path, of_kind(trained.kind, sample), features=of_sample, out=tmp_path / "new"
    )
    assert result["before"][trained.season]["precision"] < 0.8 < 0.9 < result["after"][trained.season]["precision"]
    precision, coverage = precision_of_season(tmp_path / "new", trained, *later, tmp_path)
    assert precision > 0.88 and coverage > 0.5
    figures = symnet_fast.evaluate(
        tmp_path / "new", of_kind(trained.kind, later[0]) | {"split": ["test"] * 3000}, features=later[1]
    )
    assert figures["deployed"]["calibration_error"] < 0.05
    with pytest.raises(SymNetError, match="gives 0 rows"), pytest.warns(SymNetWarning, match="has learnt from them"):
        symnet_fast.calibrate(
            tmp_path / "new", of_kind(trained.kind, sample), features=of_sample, out=tmp_path / "again"
        )


def test_labels_that_the_model_lacks_count_as_wrong(trained, tmp_path):
    table, features = stock(300, 4)
    table["season"][::2] = ["winter"] * 150
    with pytest.warns(SymNetWarning) as said:
        result = symnet_fast.calibrate(
            trained.path, of_kind(trained.kind, table), features=features, out=tmp_path / "new"
        )
    assert result["after"][trained.season]["coverage"] == 0 and "winter" in str(said[0].message)


def test_review_draws_the_sample_that_calibrate_takes(trained, symnet, tmp_path):
    table, features = stock(500, 5)
    np.save(tmp_path / "f.npy", features)
    write_table(tmp_path / "new.csv", [(f"{row:05}",) for row in range(500)], ["id"])
    arguments = ("--features", "f.npy", "--pick", "random", "--top-k", 200, "--out", "s.csv")
    assert symnet("review", trained.path, "new.csv", *arguments)[0] == 0
    records = read_records(tmp_path / "s.csv")
    for row, record in enumerate(records):
        if record["review_pick"]:
            record |= {name: table[name][row] for name in record.keys() & table.keys()}
    write_table(tmp_path / "s.csv", [record.values() for record in records], list(records[0]))
    status, printed, _ = symnet("calibrate", trained.path, "s.csv", "--features", "f.npy", "--out", "new")
    assert status == 0 and "200 images" in printed
    assert "also an input" in symnet("calibrate", "new", "s.csv", "--features", "f.npy", "--out", "new")[2]


def test_models_with_no_thresholds_get_truer_scores(animals, animal_symnet, tmp_path):
    options = {"classes": animals.classes, "features": animals.features}
    zero_shot = symnet_fast.zsl.train(animals.labels, method="eszsl", out=tmp_path / "z", **options)
    several = symnet_fast.load(animal_symnet)
    several.trained_rows = None
    several.gamma *= 0.2
    if several.linear_attributes is not None:
        several.linear_attributes.bias -= 2
    object.__setattr__(zero_shot, "scale", zero_shot.scale / 20)
    for model, part in ((several, "attributes"), (zero_shot, "class")):
        result = symnet_fast.calibrate(model, animals.labels, out=tmp_path / part, **options)
        assert result["after"][part]["calibration_error"] < result["before"][part]["calibration_error"] / 2
        again = symnet_fast.load(tmp_path / part)
        if part == "attributes":
            again.trained_rows = None
        repeated = symnet_fast.calibrate(again, animals.labels, out=tmp_path / f"{part}2", **options)
        assert repeated["before"][part]["calibration_error"] == pytest.approx(
            result["after"][part]["calibration_error"], abs=0.02
        )


def test_a_nearly_unknown_input_needs_a_higher_score():
    scores, novelty = torch.tensor([[0.61, 0.79, 0.81, 0.99]]).expand(4, -1), torch.tensor([-3, -1, -0.5, 0.1])
    assert is_accepted(scores, torch.tensor([0.6]), novelty).sum(dim=1).tolist() == [4, 4, 2, 0]
    assert not is_accepted(scores, torch.tensor([2.0]), novelty).any()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_an_export_is_as_cautious_as_its_model(trained, tmp_path):
    model, features = symnet_fast.load(trained.path), torch.from_numpy(stock(2000, 6)[1])
    symnet_fast.export(model, tmp_path / "m.pt", target_precision=0.6)
    cautious = [tag.accepted for tag in symnet_fast.Tagger(model, target_precision=0.6)(features)]
    assert torch.jit.load(tmp_path / "m.pt").tags(features, 1).accepted[:, 0].tolist() == cautious
    del model.training_record["usual"]
    plain = np.array([tag.accepted for tag in symnet_fast.Tagger(model, target_precision=0.6)(features)])
    assert (plain >= cautious).all() and 0.8 * plain.sum() < sum(cautious) < plain.sum()


def test_only_the_random_sample_calibrates_and_a_photo_counts_once(trained, tmp_path):
    table, features = stock(400, 7)
    features[1:100:2] = features[:100:2]
    table["review_pick"] = ["random"] * 200 + ["hard"] * 50 + [""] * 150
    options = {"features": features, "out": tmp_path / "new", "target_precision": 0.5}
    assert symnet_fast.calibrate(trained.path, of_kind(trained.kind, table), **options)["images"] == 150


def test_blank_rows_are_no_labels_of_several_attributes(animals, animal_symnet, symnet, tmp_path):
    model = symnet_fast.load(animal_symnet)
    np.save(tmp_path / "f.npy", np.random.default_rng(0).normal(size=(90, model.feature_dim)).astype(np.float32))
    flags = [
        [row, *((row + place) % 2 * (row % 5 > 0) if row < 40 else "" for place in range(12))] for row in range(90)
    ]
    write_table(tmp_path / "flags.csv", flags, ["id", *model.attributes])
    tags = [(row, model.attributes[row % 3] * (row < 40), "test" if row < 10 else "val") for row in range(90)]
    write_table(tmp_path / "tags.csv", tags, ["id", "attributes", "split"])
    for table, images in (("flags.csv", 40), ("tags.csv", 30)):
        printed = symnet("calibrate", animal_symnet, table, "--features", "f.npy", "--out", "new", "--json")[1]
        assert json.loads(printed)["images"] == images
    assert symnet("review", animal_symnet, "flags.csv", "--pick", "random", "--top-k", 20, "--out", "s.csv")[0] == 0
    records = read_records(tmp_path / "s.csv")
    assert "attributes" not in records[0] and min(int(row["id"]) for row in records if row["review_pick"]) >= 40
