"""Models that give one value from each of several attribute columns."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from support import Toy, read_records, write_table

import symnet_fast
from symnet_fast import Scorer, SymNetError, SymNetWarning, Tagger

GROUPS = {"Colour": ["blue", "green", "other", "red"], "season": ["other", "summer"]}
NAMED = {"attribute_column": list(GROUPS), "object_column": "product"}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("groups"), np.random.default_rng(0)
    names = [*GROUPS.values(), ["bag", "cap", "tie"]]
    labels = np.stack([random.integers(len(own), size=2000) for own in names], axis=1)
    features = sum(random.normal(size=(len(own), 24))[index] for own, index in zip(names, labels.T, strict=True))
    features = (features + 2.5 * random.normal(size=features.shape)).astype(np.float32)
    split = np.array(["train", "train", "val", "test"] * 500)
    rows = [(*(own[i] for own, i in zip(names, row, strict=True)), s) for row, s in zip(labels, split, strict=True)]
    table = write_table(folder / "t.csv", rows, (*GROUPS, "product", "split"))
    settings = Toy(None, None, None).settings | {"batch_size": 64}
    model = symnet_fast.train(table, features=features, out=folder / "m", epochs=12, settings=settings, **NAMED)
    return SimpleNamespace(model=model, path=folder / "m", table=table, features=features, rows=rows, split=split)


def test_each_group_is_as_accurate_as_a_logistic_regression(shop):
    result, train, test = (
        symnet_fast.evaluate(shop.path, shop.table, features=shop.features),
        *(shop.split == s for s in ("train", "test")),
    )
    tags, labels = Tagger(shop.path)(shop.features[test]), np.array(shop.rows)
    for group, own in zip(GROUPS, labels.T, strict=False):
        accuracy = np.mean([tag.groups[group].attribute for tag in tags] == own[test])
        rival = LogisticRegression(C=0.05).fit(shop.features[train], own[train]).score(shop.features[test], own[test])
        assert result["groups"][group]["accuracy"] == pytest.approx(accuracy) and accuracy > rival - 0.03
    assert result["backend"] == shop.model.training_record["backend"] == "cpu"


def test_the_kernels_give_the_references_softmax_in_each_group(shop):
    features = torch.from_numpy(shop.features[:20])
    wanted = shop.model(features)[0].detach().exp()
    torch.testing.assert_close(Scorer(shop.model).attribute_probabilities(features), wanted)
    torch.testing.assert_close([part.sum(dim=1) for part in wanted.split([4, 2], dim=1)], [torch.ones(20)] * 2)


def test_every_input_gets_one_value_from_each_group(shop, tmp_path):
    features, tags = shop.features[:9], Tagger(shop.path)(shop.features[:9], top_k=3)
    symnet_fast.score(shop.path, features, out=tmp_path / "wide.jsonl", wide=True, target_precision=0.8)
    rows = read_records(tmp_path / "wide.jsonl")
    assert list(rows[0]) == [
        *("id", "Colour", "Colour_score", "season", "season_score", "object", "object_score", "unknown"),
        *("accepted", "Colour_accepted", "season_accepted", "object_accepted"),
    ]
    for group in GROUPS:
        wanted = [(tag.groups[group].attribute, pytest.approx(tag.groups[group].score, abs=1e-5)) for tag in tags]
        assert [(row[group], row[f"{group}_score"]) for row in rows] == wanted
    for top_k in (None, 3):
        symnet_fast.score(shop.path, features, out=tmp_path / "long.jsonl", top_k=top_k)
        assert [(r["id"], r["group"], r["rank"], r["attribute"]) for r in read_records(tmp_path / "long.jsonl")] == [
            (row, group, rank, own.attribute)
            for row, tag in enumerate(tags)
            for group in GROUPS
            for rank, own in enumerate(tag.groups[group].ranked[: top_k or 1], start=1)
        ]


def test_an_empty_cell_counts_only_for_the_other_groups(shop, tmp_path):
    rows = [(colour, season * (row % 8 != 3), *rest) for row, (colour, season, *rest) in enumerate(shop.rows)]
    table = write_table(tmp_path / "t.csv", rows, (*GROUPS, "product", "split"))
    with pytest.warns(SymNetWarning, match="250 rows have no season"):
        groups = symnet_fast.evaluate(shop.model, table, features=shop.features)["groups"]
    assert [groups[name]["images"] for name in GROUPS] == [500, 250]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_the_other_commands_take_groups(shop, symnet):
    np.save("f.npy", shop.features)
    printed = symnet("evaluate", shop.path, shop.table, "--features", "f.npy")[1]
    assert [line[:32].strip() for line in printed.splitlines()[1:5]] == ["Whole tag", *GROUPS, "Object"]
    assert symnet("report", shop.path, shop.table, "--features", "f.npy", "--out", "r.html")[0] == 0
    assert symnet("export", shop.path, "--out", "m.pt")[0] == 0
    probabilities = torch.jit.load("m.pt").attribute_probabilities(torch.from_numpy(shop.features))
    torch.testing.assert_close(probabilities, Scorer(shop.model).attribute_probabilities(shop.features))
    found = symnet_fast.retrieve(shop.model, "f.npy", attribute=["red", "season: other"], top_k=1)
    assert found.matches[0]["id"] == (probabilities[:, 3] * probabilities[:, 4]).argmax()
    with pytest.raises(SymNetError, match="write one of 'Colour: other', 'season: other'"):
        symnet_fast.retrieve(shop.model, "f.npy", attribute="other")


def test_a_table_with_no_objects_or_splits_trains_from_the_command_line(shop, symnet, tmp_path):
    np.save("f.npy", shop.features[:200])
    write_table(tmp_path / "t.csv", [row[:2] for row in shop.rows[:200]], GROUPS)
    columns = ["--attribute-column", "colour", "--attribute-column", "season"]
    status, _, notes = symnet("train", "t.csv", "--features", "f.npy", *columns, "--epochs", 1, "--out", "m")
    assert status == 0 and "refitted" in notes
    assert symnet("score", "m", "f.npy", "--wide", "--out", "s.csv")[0] == 0
    assert list(read_records("s.csv")[0]) == ["id", "colour", "colour_score", "season", "season_score", "unknown"]
    assert "does not score pairs" in symnet("score", "m", "f.npy", "--unseen-share", 0.5, "--out", "s.csv")[2]
