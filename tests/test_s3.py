"""Tables, shards and photos on S3 give what the same files give here. The server is moto's, on loopback."""

import logging
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import calibrated, random_model, read_records, write_table

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning

s3fs = pytest.importorskip("s3fs")
moto_server = pytest.importorskip("moto.server")


@pytest.fixture(scope="module")
def s3():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = moto_server.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        settings = {
            "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
            "AWS_ACCESS_KEY_ID": "made-up",
            "AWS_SECRET_ACCESS_KEY": "made-up",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "*",
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        yield s3fs.S3FileSystem(use_listings_cache=False)
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


@pytest.fixture(scope="module")
def here(s3, photos, tmp_path_factory):
    """The folder of which the bucket `shop` is a copy."""
    root = tmp_path_factory.mktemp("shop")
    shutil.copytree(photos.folder, root / "images")
    frame = pd.DataFrame(photos.rows, columns=photos.header)
    for folder in ("tables", "parquet", "tars", "arrays"):
        (root / folder).mkdir()
    frame.to_csv(root / "labels.csv", index=False)
    frame.to_json(root / "labels.jsonl", orient="records", lines=True)
    frame.to_excel(root / "labels.xlsx", index=False)
    frame.assign(image="../" + frame.image).to_parquet(root / "tables/labels.parquet")
    for number in (0, 1):
        half = frame[24 * number :][:24]
        inside = half.assign(image=[(root / name).read_bytes() for name in half.image])
        inside.to_parquet(root / f"parquet/{number}.parquet", row_group_size=5, index=False)
        with tarfile.open(root / f"tars/{number}.tar", "w") as tar:
            for name in half.image:
                tar.add(root / name, Path(name).name)
        np.save(root / f"arrays/{number}.npy", np.random.default_rng(number).normal(size=(9, 24)).astype("f4"))
    symnet_fast.extract(root / "images", backbone=photos.backbone, out=root / "features.npy")
    s3.mkdir("shop")
    s3.put(f"{root}/", "shop", recursive=True)
    return root


@pytest.fixture
def score(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def records_of(source, **options):
        options |= {"backbone": photos.backbone, "wide": True, "precision": "fp32"}
        symnet_fast.score(calibrated(random_model(feature_dim=24)), source, out="tags.parquet", **options)
        return read_records("tags.parquet")

    return records_of


@pytest.mark.parametrize(
    "name",
    [
        "labels.csv",
        "labels.jsonl",
        "labels.xlsx",
        "tables/labels.parquet",
        "parquet",
        "tars/",
        "images",
        "arrays",
        "features.npy",
    ],
)
def test_an_input_on_s3_gives_the_records_of_its_copy_here(here, score, name):
    assert score(f"s3://shop/{name}") == score(here / name)


def test_cells_may_be_s3_urls(here, score):
    cells = ["s3://shop/images/000.png", here / "images/000.png", "s3://shop/absent.png", "s3://me:SECRET@shop/x.png"]
    write_table(Path("t.csv"), list(enumerate(cells)), ("id", "image"))
    with pytest.warns(SymNetWarning) as said:
        of_url, of_file, *skipped = (record["score"] for record in score("t.csv", on_error="skip"))
    assert of_url == of_file and skipped == [None, None]
    assert "line 4: s3://shop/absent.png does not exist" in str(said[0].message)
    assert "line 5: s3://shop/x.png is not a valid URL" in str(said[1].message)


def test_the_commands_take_a_label_table_on_s3(here, symnet, photos):
    for name, table in (("of-s3", "s3://shop/labels.csv"), ("of-files", here / "labels.csv")):
        assert symnet("train", table, "--backbone", photos.backbone, "--epochs", 1, "--out", name)[0] == 0
    assert (
        symnet_fast.evaluate("of-s3", "s3://shop/labels.csv")["auc"]
        == symnet_fast.evaluate("of-files", photos.labels)["auc"]
    )
    assert symnet("data", "split", "s3://shop/tables/labels.parquet", "--out", "split.csv")[0] == 0
    assert read_records("split.csv")[0]["image"] == "s3://shop/images/000.png"


def test_a_job_resumes_unless_its_objects_changed(here, s3, score, monkeypatch):
    def interrupt(done, _):
        if done:
            raise KeyboardInterrupt

    monkeypatch.setattr("symnet_fast.streaming.pipeline.Pipeline.rows_at_once", lambda *_: 2)
    for name in ("000.png", "001.png", "002.png"):
        s3.copy(f"shop/images/{name}", f"shop/changing/{name}")
    wanted = score("s3://shop/changing")
    for changes in (False, True):
        with pytest.raises(KeyboardInterrupt):
            score("s3://shop/changing", progress=interrupt)
        if not changes:
            assert score("s3://shop/changing", resume=True) == wanted
    s3.copy("shop/images/002.png", "shop/changing/000.png")
    with pytest.raises(SymNetError, match="images that were already scored have changed"):
        score("s3://shop/changing", resume=True)
    assert score("s3://shop/changing")[0]["score"] == pytest.approx(wanted[2]["score"], abs=1e-5)


def test_what_cannot_be_read_or_written_is_named(here, symnet, monkeypatch):
    random_model().save("m")
    for words, message in (
        ("m s3://shop/absent.csv --out t.csv", "s3://shop/absent.csv does not exist"),
        ("m s3://me:SECRET@shop/labels.csv --out t.csv", "s3://shop/labels.csv must be s3://BUCKET/KEY"),
        ("s3://shop/m s3://shop/labels.csv --out t.csv", "s3://shop/m must be on this machine"),
        ("m s3://shop/labels.csv --out s3://shop/t.csv", "cannot write s3://shop/t.csv; write to this machine"),
    ):
        status, _, notes = symnet("score", *words.split())
        assert status == 2 and message in notes and "SECRET" not in notes
    with monkeypatch.context() as patch:
        patch.delenv("AWS_ACCESS_KEY_ID")
        patch.setattr(s3fs.S3FileSystem, "cachable", False)
        assert "no AWS keys were found" in symnet("score", "m", "s3://shop/labels.csv", "--out", "t.csv")[2]
