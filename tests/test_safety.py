"""Nothing that is saved is lost, and nothing damaged is trusted."""

import json
import re
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from support import random_model

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.cli import terminal


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("command", ["train", "score"])
def test_a_second_run_on_one_output_is_refused_at_once(toy, toy_model, command):
    refusals = []

    def run(out, progress):
        if command == "train":
            return symnet_fast.train(toy.labels, features=toy.features, out=out, epochs=1, progress=progress)
        return symnet_fast.score(toy_model, toy.features, out=out, progress=progress)

    def intrude(*_):
        with pytest.raises(SymNetError, match="another job is writing") as refusal:
            run("link.csv", pytest.fail)
        refusals.append(refusal)

    Path("link.csv").symlink_to("out.csv")
    run("out.csv", intrude)
    assert refusals and Path("out.csv").stat().st_size and not list(Path().glob(".*"))


def test_an_output_never_replaces_the_users_data(photos, symnet):
    shutil.copytree(photos.folder, "data/r_half"), shutil.copytree(photos.backbone, "backbone")
    Path("data/notes.txt").write_text("mine")
    Path("data/meta.csv").write_text("id,name,review_score\n")
    symnet_fast.extract(photos.labels, out="f.npy", backbone="backbone")
    Path("hard").hardlink_to("f.npy")
    train = ["train", photos.labels, "--features", "f.npy", "--epochs", 1]
    assert symnet(*train, "--out", "m")[0] == 0
    for *command, out in [
        (*train, "--out", "backbone/model.safetensors"),
        (*train, "--backbone", "backbone", "--out", "backbone/config.json"),
        (*train, "--out", "data/r_half/000.png"),
        (*train, "--out", "f.json"),
        (*train, "--out", "hard"),
        ("train", "data", "--out", "data/notes.txt"),
        ("score", "m", "data", "--out", "data/meta.csv"),
        ("export", "m", "--out", "backbone/config.json"),
        ("retrieve", "m", "data", "--attribute", "r", "--sheet", "data/r_half/000.png"),
    ]:
        before, (status, _, notes) = Path(out).read_bytes(), symnet(*command, out)
        assert (status, Path(out).read_bytes()) == (2, before) and "write to another file" in notes
    for _ in range(2):  # its own earlier outputs may be replaced, wherever they are
        for out in ("data/tags.csv", "data/tags.jsonl", "data/tags.parquet"):
            assert symnet("score", "m", "data", "--out", out)[0] == 0


@pytest.mark.parametrize("place", [0.3, 0.6, 0.99])
def test_a_block_of_zeros_is_noticed(toy, place):
    def stop(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        symnet_fast.train(toy.labels, features=toy.features, out="m", settings=toy.settings, on_epoch=stop)
    random_model(width=64, hidden=64).save("m")
    for path in map(Path, ("m", "m.checkpoint")):
        content = bytearray(path.read_bytes())
        content[(start := int(place * len(content))) : start + 512] = bytes(512)
        path.write_bytes(content)
    with pytest.raises(SymNetError, match="m is damaged"):
        symnet_fast.load("m")
    with pytest.raises(SymNetError, match="checkpoint is damaged"):
        symnet_fast.train(toy.labels, features=toy.features, out="m", resume=True)


@pytest.mark.parametrize("size", ["feature_dim", "hidden_dim", "attention_dim", "classifier_dim", "embedding_dim"])
def test_a_headers_sizes_are_checked_before_anything_is_built(size):
    model = random_model(whitening=0.3)
    header = {"kind": "model", "format_version": 3, **model.header()}
    (header if size == "feature_dim" else header["architecture"])[size] = 10**12
    safetensors.torch.save_file(model.state_dict(), "m", {"symnet_fast": json.dumps(header)})
    with pytest.raises(SymNetError, match="the header's sizes are not those of"):
        symnet_fast.load("m")


def test_a_changed_cache_entry_is_computed_again(photos, feature_cache):
    def extract():
        symnet_fast.extract(photos.folder / "000.png", out="f.npy", backbone=photos.backbone)
        return np.load("f.npy")

    wanted = extract()
    with sqlite3.connect(next(feature_cache.glob("*.sqlite"))) as database:
        database.execute("UPDATE features SET float32 = ?", (torch.ones(24).numpy().tobytes(),))
    with pytest.warns(SymNetWarning, match="is damaged"):
        assert np.array_equal(extract(), wanted)
    assert np.array_equal(extract(), wanted)


def test_a_loop_of_links_and_a_full_disk_name_their_paths(toy, toy_model, symnet, monkeypatch):
    Path("loop.csv").symlink_to("loop.csv")
    for arguments in (("loop.csv", "--out", "t.csv"), (toy.features, "--out", "loop.csv")):
        assert "error: loop.csv is a loop of symbolic links" in symnet("score", toy_model, *arguments)[2]

    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", fail)
    assert "t.csv (No space left on device); free some" in symnet("score", toy_model, toy.features, "--out", "t.csv")[2]


def test_progress_shows_when_the_output_is_piped(toy, toy_model, symnet, monkeypatch):
    monkeypatch.setattr(terminal, "_FIRST_LINE_SECONDS", 0)
    notes = symnet("train", toy.labels, "--features", toy.features, "--epochs", 1, "--out", "m")[2]
    assert re.search(r"train: \d+ of \d+ after \d+ s, with about \d+ s left", notes) and "Calibrating" in notes
