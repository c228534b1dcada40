import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import EARLIER_TAGS, random_model, read_records, write_table

import symnet_fast
from symnet_fast.backbones.openvino_engine import has_bf16


def test_info(symnet):
    facts = json.loads(symnet("info", "--json")[1])
    assert facts["backends"]["cpu"] == {"available": True, "reason": None}
    assert facts["instruction_sets"][facts["instruction_set"]] == {"supported": True, "automatic": True}
    report = symnet("info")[1]
    assert all(state["available"] or f"missing: {state['reason']}" in report for state in facts["backends"].values())


def test_photos_to_predictions(symnet, photos):
    options = ("--backbone", photos.backbone, "--epochs", 1, "--set", "hidden_dim=8", "--set", "attention_dim=8")
    assert symnet("train", photos.labels, "--out", "m", *options)[0] == 0
    ran = f"The backbone {photos.backbone} runs on openvino, in {'bf16' if has_bf16() else 'fp32'}.\n"
    assert symnet("extract", photos.folder, "--out", "f.npy", "--backbone", photos.backbone)[1:] == (
        "",
        f"{ran}Wrote the features of 48 images to f.npy.\n",
    )
    assert symnet("evaluate", "m", photos.labels)[1] == symnet("evaluate", "m", photos.labels, "--features", "f.npy")[1]
    status, printed, notes = symnet("predict", "m", photos.folder / "000.png", "--top-k", 2)
    (result,) = json.loads(symnet("predict", "m", photos.folder / "000.png", "--json")[1])["images"]
    assert (status, notes, len(printed.splitlines())) == (0, ran, 5)
    assert printed.splitlines()[1].startswith("  {score:.3f}  {attribute} {object}".format(**result["pairs"][0]))


def test_data_check(symnet, toy):
    printed = symnet("data", "check", toy.labels, "--features", toy.features)[1]
    assert printed.startswith("4 attributes, 5 objects and 19 pairs\n") and printed.endswith("No problems found.\n")
    assert json.loads(symnet("data", "check", toy.labels, "--json")[1])["compared_by"] is None


def test_export_prints_one_line_and_no_warnings(symnet, toy_model):
    status, printed, notes = symnet("export", toy_model, "--out", "m.pt")
    assert (status, printed, notes.count("\n")) == (0, "", 1) and notes.startswith("Wrote m.pt as torchscript.")


def test_evaluate_prints_the_same_figures_as_json_and_as_text(symnet, toy, toy_model):
    command = ("evaluate", toy_model, toy.labels, "--features", toy.features, "--protocol", "czsl")
    result = json.loads(symnet(*command, "--json")[1])
    assert result == symnet_fast.evaluate(toy_model, toy.labels, features=toy.features, protocol="czsl")
    text = symnet(*command)[1]
    assert re.search(rf"Generalized AUC +{100 * result['auc']:.1f}", text)
    assert "bias on probabilities" in text and "cpu backend" in text


@pytest.mark.parametrize("out", ["tags.csv", "tags.jsonl", "tags.parquet"])
@pytest.mark.parametrize("images", [0, 4100])
def test_score_writes_the_references_top_pairs(symnet, out, images):
    model, features = random_model(), torch.randn(images, 12)
    model.attributes[1], model.objects[2] = 'worn, "old"', "café"
    model.save("m")
    np.save("f.npy", features.numpy())
    status, printed, notes = symnet("score", "m", "f.npy", "--out", out, "--top-k", 2)
    assert (status, printed) == (0, "") and "on the cpu backend" in notes
    records, exact = read_records(out), model.double().pair_scores(features, "open")
    assert [(int(r["id"]), int(r["rank"])) for r in records] == [(i, k) for i in range(images) for k in (1, 2)]
    best = exact.flatten(1).topk(2).values.flatten().tolist()
    named = [
        exact[int(r["id"]), model.attributes.index(r["attribute"]), model.objects.index(r["object"])] for r in records
    ]
    assert [float(r["score"]) for r in records] == pytest.approx(best, abs=1e-5)
    assert [float(score) for score in named] == pytest.approx(best, abs=1e-5)


def test_score_takes_candidate_pairs_and_writes_no_formula(symnet):
    model = random_model()
    model.attributes[0] = "=1+1"
    model.save("m")
    np.save("f.npy", np.ones((1, 12)))
    write_table(Path("pairs.csv"), [("=1+1", "o2")], header=("attribute", "object"))
    assert symnet("score", "m", "f.npy", "--out", "t.csv", "--pairs", "pairs.csv", "--top-k", 1)[0] == 0
    assert Path("t.csv").read_text() == 'id,rank,attribute,object,score\n0,1,"\'=1+1","o2",1\n'


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN or infinite"), (3e38, "overflow")])
def test_a_failed_score_leaves_the_earlier_output(symnet, toy_model, value, message):
    features = np.ones((5000, 24), np.float32)
    features[4500] = value
    np.save("f.npy", features)
    Path("tags.csv").write_text(EARLIER_TAGS)
    status, _, notes = symnet("score", toy_model, "f.npy", "--out", "tags.csv")
    assert status == 2 and "f.npy, row 4500" in notes and message in notes
    assert Path("tags.csv").read_text() == EARLIER_TAGS and not list(Path().glob("*.partial"))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train missing.csv --features {features} --out m", "missing.csv does not exist"),
        ("train {labels} --features {features} --out nowhere/m", "the folder nowhere does not exist"),
        ("train {labels} --features {features} --out {labels}", "is also an input"),
        ("train {labels} --features {features} --out m --preset imagenet", "unknown preset 'imagenet'"),
        ("train {labels} --features {features} --out m --epochs 0", "epochs must be at least 1"),
        ("train {labels} --features {features} --out m --set margin", "--set takes NAME=VALUE"),
        ("train {labels} --features {features} --out m --device cuda:99", "cannot use the device"),
        ("train {labels} --features {labels} --out m", "not a whole .npy file"),
        ("train {labels} --features {features} --out m --set hidden_dim=10000000000000", "out of memory"),
        ("train same.csv --features narrow.npy --out m", "two different attributes"),
        ("evaluate {labels} {labels} --features {features}", "not a symnet_fast model"),
        ("evaluate {model} {labels} --features narrow.npy", "has 3 features an image but the model takes 24"),
        ("evaluate {model} {labels} --features {features} --split dev", "unknown split 'dev'"),
        ("evaluate {model} same.csv --features wide.npy", "no row whose split is test"),
        ("evaluate {model} same.csv --features wide.npy --split val", "knows none of the labels of same.csv"),
        ("train {labels} --out m", "has no image column"),
        ("extract . --out f.npy", "holds no images"),
        ("extract {labels} --out f.npz", "must end in .npy"),
        ("predict {model} absent.jpg", "absent.jpg does not exist"),
        ("predict {model} same.csv", "does not record its backbone"),
        ("export {labels} --out m.pt", "not a symnet_fast model"),
        ("export {model} --out {model}", "is also an input"),
        ("export {model} --out m.pt --format tflite", "unknown format 'tflite'"),
        ("export {model} --out m.pt --format aoti", "ends in .pt2"),
        ("export {model} --out m.pt --top-k 3", "are for aoti and onnx"),
        ("export {model} --out m.onnx --top-k 21", "--top-k must be from 1 to 20"),
        ("export {model} --out m.onnx --device cpu", "--device is for aoti"),
        ("export {model} --out m.pt --with-backbone", "does not record its backbone"),
        ("import-czsl {labels} --data . --out m", "was not written by torch.save"),
        ("score {model} {features} --out t.ods", "end its name with .csv"),
        ("score {model} {features} --out t.csv --top-k 21", "--top-k must be from 1 to 20"),
        ("score {model} {features} --out t.csv --backend cuda", "'cuda' backend is unavailable"),
        ("score {model} {features} --out t.csv --pairs same.csv", "same.csv: the model knows no attribute 'pink'"),
    ],
)
def test_a_mistake_gives_one_message_and_status_2(symnet, toy, toy_model, command, message):
    write_table(Path("same.csv"), [("pink", "bag", "train"), ("pink", "cap", "val")])
    np.save("narrow.npy", np.ones((2, 3)))
    np.save("wide.npy", np.ones((2, 24)))
    paths = {"labels": toy.labels, "features": toy.features, "model": toy_model}
    status, printed, notes = symnet(*(word.format(**paths) for word in command.split()))
    assert (status, printed) == (2, "")
    assert notes.startswith("error: ") and notes.count("\n") == 1 and message in notes


def test_training_resumes_after_a_kill(toy, tmp_path):
    def command(out):
        settings = [f"--set={name}={value}" for name, value in (toy.settings | {"patience": 0}).items()]
        options = ["--features", toy.features, "--out", tmp_path / out, "--epochs", "12", *settings]
        return [sys.executable, "-P", "-m", "symnet_fast", "train", toy.labels, *options]

    subprocess.run(command("whole"), check=True, capture_output=True)
    with subprocess.Popen(command("killed"), stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("epoch   2"))
        process.kill()
    assert not (tmp_path / "killed").exists()
    resumed = subprocess.run([*command("killed"), "--resume"], check=True, capture_output=True, text=True)
    assert "epoch   1" not in resumed.stderr
    assert (tmp_path / "killed").read_bytes() == (tmp_path / "whole").read_bytes()


def test_demo(symnet):
    status, printed, _ = symnet("demo", "--out", "demo")
    assert status == 0 and "synthetic" in printed and "speed-up" in printed
    result = symnet_fast.evaluate("demo/shapes.safetensors", "demo/shapes.csv", features="demo/shapes.npy")
    assert 0.7 < result["auc"] < 0.97 and result["unbiased"]["unseen"] < result["unbiased"]["seen"] - 0.1
    assert printed.count("  tagged ") == 14 and "int8" in printed and Path("demo/shapes.png").exists()


def test_the_example_names_the_right_pair(toy, toy_model):
    example = Path(__file__).parents[1] / "examples/score_features.py"
    lines = subprocess.check_output([sys.executable, example, toy_model, toy.features], text=True).splitlines()
    top = symnet_fast.Scorer(model := symnet_fast.load(toy_model)).top_pairs(np.load(toy.features)[:1], 1)
    assert "backend='cpu'" in lines[0]
    assert lines[1].startswith(f"{model.attributes[top.attributes]} {model.objects[top.objects]} ")
