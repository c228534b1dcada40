"""Files in tests/data, which released formats wrote. The first model's and exports' are tested with those modules."""

import gzip
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import read_records

import symnet_fast
from symnet_fast import zsl
from symnet_fast.sources.opening import open_features

DATA = Path(__file__).parent / "data"
FEATURES = torch.from_numpy(np.load(DATA / "features.npy")[:3])
EXPECTED = {name: torch.tensor(rows) for name, rows in json.loads((DATA / "probabilities.json").read_text()).items()}


@pytest.mark.parametrize("name", ["model_v2", "model_v3", "model_v4"])
def test_a_model_still_gives_its_results(name):
    model = symnet_fast.load(DATA / f"{name}.safetensors")
    torch.testing.assert_close(model.pair_scores(FEATURES).flatten(1), EXPECTED[name])
    torch.testing.assert_close(symnet_fast.Scorer(model).top_pairs(FEATURES, 2).scores, EXPECTED[name].topk(2)[0])


def test_a_model_with_its_backbones_weights_still_tags_a_picture(tmp_path):
    pytest.importorskip("timm")
    (tmp_path / "m").write_bytes(gzip.decompress((DATA / "model_v5.safetensors.gz").read_bytes()))
    picture = (np.arange(32 * 32 * 3) * 7 % 256).astype(np.uint8).reshape(32, 32, 3)
    (tag,) = symnet_fast.Tagger(tmp_path / "m", world="open", precision="fp32")(picture)
    assert (tag.attribute, tag.object, tag.score) == ("a2", "o1", pytest.approx(0.2060, abs=1e-4))


@pytest.mark.parametrize("name", ["zero_shot_v1", "zero_shot_symnet_v1", "zero_shot_v2", "zero_shot_v3"])
def test_a_zero_shot_model_still_gives_its_results(name):
    scorer = zsl.ClassScorer(symnet_fast.load(DATA / f"{name}.safetensors"))
    assert scorer.classes == ["ant", "bat", "cat", "dog", "elk"]
    torch.testing.assert_close(scorer.logits(FEATURES).softmax(dim=1), EXPECTED[name])


@pytest.mark.filterwarnings("ignore:no pair and no attribute is accepted")
@pytest.mark.parametrize("name", ["model_v4", "model_groups_v4"])
def test_a_model_still_gives_its_wide_rows(name, tmp_path):
    options = {"target_precision": 0.3, "wide": True} | (
        {} if "groups" in name else {"unseen_share": 0.3, "world": "open"}
    )
    symnet_fast.score(DATA / f"{name}.safetensors", FEATURES, out=tmp_path / "t.jsonl", **options)
    assert read_records(tmp_path / "t.jsonl") == [
        pytest.approx(row, abs=1e-5) for row in read_records(DATA / f"{name}.jsonl")
    ]


def test_a_zero_shot_export_of_format_1_still_gives_its_results():
    torch.testing.assert_close(
        torch.jit.load(DATA / "export_zero_shot_v1.pt")(FEATURES), EXPECTED["zero_shot_symnet_v1"]
    )


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_resumes_with_its_own_settings_whatever_the_defaults_are(tmp_path, version):
    shutil.copy(DATA / f"checkpoint_v{version}.safetensors", tmp_path / "m.checkpoint")
    epochs, options = [], {"features": DATA / "features.npy", "out": tmp_path / "m", "epochs": 3, "resume": True}
    symnet_fast.train(DATA / "labels.csv", on_epoch=epochs.append, **options)
    last = symnet_fast.load(DATA / f"model_v{version}.safetensors").training_record["history"][-1]
    assert [row["total"] for row in epochs] == pytest.approx([last["total"]], rel=1e-3)


def test_a_journal_of_format_1_still_resumes(tmp_path):
    shutil.copy(DATA / "journal_v1", tmp_path / ".s.jsonl.journal")
    os.utime(features := shutil.copy(DATA / "features.npy", tmp_path), ns=(0, 0))
    with pytest.raises(symnet_fast.SymNetError, match="because the shortlist changed"):  # which that format lacks
        symnet_fast.score(
            DATA / "model_v2.safetensors", features, out=tmp_path / "s.jsonl", top_k=2, shortlist=3, resume=True
        )
    for name, resume in (("s.jsonl", True), ("whole.jsonl", False)):
        symnet_fast.score(DATA / "model_v2.safetensors", features, out=tmp_path / name, top_k=2, resume=resume)
    whole = read_records(tmp_path / "whole.jsonl")
    assert read_records(tmp_path / "s.jsonl") == [r | {"score": pytest.approx(r["score"], abs=1e-5)} for r in whole]


def test_extracted_features_of_format_1_still_open():
    opened = open_features(DATA / "extracted_v1.npy")
    assert (opened.provenance.ids, opened.provenance.skipped, opened.provenance.backbone["image_size"]) == (
        ["007", "b.jpg"],
        ["bad.jpg"],
        224,
    )
    assert np.array_equal(opened.matrix, FEATURES[:2].float())


CLOSED = DATA / "closed_by_default"


def assert_as_released(rows, fields=None):
    wanted = [{name: row[name] for name in fields or row} for row in read_records(CLOSED / "tags.jsonl")]
    assert rows == [pytest.approx(row, abs=1e-5) for row in wanted]


@pytest.mark.filterwarnings("ignore:no pair and no attribute is accepted")
def test_a_journal_from_when_the_world_was_closed_goes_on_as_it_began(tmp_path):
    os.utime(features := shutil.copy(DATA / "features.npy", tmp_path), ns=(0, 0))
    options = {"out": tmp_path / "s.jsonl", "wide": True, "target_precision": 0.3}
    shutil.copy(CLOSED / "journal", tmp_path / ".s.jsonl.journal")
    symnet_fast.score(CLOSED / "model.safetensors", features, resume=True, **options)
    assert_as_released(read_records(tmp_path / "s.jsonl"))
    shutil.copy(CLOSED / "journal", tmp_path / ".s.jsonl.journal")
    with pytest.warns(symnet_fast.SymNetWarning, match="starts again, because the release changed"):
        symnet_fast.score(CLOSED / "model.safetensors", features, **options)
    assert read_records(tmp_path / "s.jsonl")[0]["unseen"]


def test_a_journal_of_format_2_still_resumes(tmp_path):
    os.utime(features := shutil.copy(DATA / "features.npy", tmp_path), ns=(0, 0))
    shutil.copy(DATA / "journal_v2", tmp_path / ".s.jsonl.journal")
    for name, resume in (("s.jsonl", True), ("whole.jsonl", False)):
        symnet_fast.score(CLOSED / "model.safetensors", features, out=tmp_path / name, top_k=2, resume=resume)
    assert read_records(tmp_path / "s.jsonl") == [
        pytest.approx(r, abs=1e-5) for r in read_records(tmp_path / "whole.jsonl")
    ]


@pytest.mark.filterwarnings("ignore:no pair and no attribute is accepted")
def test_an_export_and_a_pickled_tagger_from_then_keep_their_world():
    features = np.load(DATA / "features.npy")
    tags = torch.jit.load(CLOSED / "export.pt").tags(torch.from_numpy(features))
    assert_as_released([{"score": score} for score in tags.scores[:, 0].tolist()], ["score"])
    tagger, fields = (
        pickle.loads(gzip.decompress((CLOSED / "tagger.pkl.gz").read_bytes())),
        ["attribute", "object", "score"],
    )
    assert_as_released([{name: getattr(tag, name) for name in fields} for tag in tagger(features)], fields)


def test_a_checkpoint_whose_val_rows_have_no_unseen_pair_resumes_on_those_rows(tmp_path):
    def stop(row):
        totals.append(row["total"])
        if row["epoch"] == 3:
            raise KeyboardInterrupt

    shutil.copy(CLOSED / "checkpoint.safetensors", tmp_path / "m.checkpoint")
    totals, options = [], {"features": DATA / "features.npy", "out": tmp_path / "m", "epochs": 4, "resume": True}
    with pytest.raises(KeyboardInterrupt):
        symnet_fast.train(CLOSED / "labels.csv", on_epoch=stop, **options)
    symnet_fast.train(CLOSED / "labels.csv", on_epoch=stop, **options)  # from a checkpoint that this release wrote
    assert len(totals) == 2 and totals[0] == pytest.approx(6.51727, rel=1e-3)


def test_a_checkpoint_of_the_former_default_backbone_resumes_with_it(photos, tmp_path, monkeypatch):
    def stop(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("symnet_fast.released.jobs._FORMER_DEFAULT_BACKBONE", photos.backbone)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("symnet_fast.training.trainer.SPLIT_RULES", "seed")  # so that the key is not written
        symnet_fast.train(photos.labels, backbone=photos.backbone, out=tmp_path / "m", seed=2, on_epoch=stop)
    model = symnet_fast.train(photos.labels, out=tmp_path / "m", seed=2, epochs=2, resume=True)
    assert model.backbone.name == photos.backbone
