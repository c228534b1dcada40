"""Whole jobs on the device "cuda" against the CPU, with no backend named. They also run on the pretend GPU."""

import json

import numpy as np
import pytest
import torch
from support import random_model, read_records

import symnet_fast
from symnet_fast import Scorer, zsl
from symnet_fast.backbones.backbone import Backbone
from symnet_fast.model.folding import fold
from symnet_fast.ops.qualification import verdicts
from symnet_fast.ops.qualification.trial import Shape, Trial

pytestmark = [pytest.mark.cuda_device, pytest.mark.job]


@pytest.fixture(autouse=True)
def no_variable(monkeypatch):
    monkeypatch.delenv("SYMNET_GPU_BACKEND", raising=False)


def on_both(symnet, *arguments):
    """Runs a command on the GPU and on the CPU, and returns what each printed. {} stands for the device."""
    printed = []
    for device in ("cuda", "cpu"):
        status, output, notes = symnet(*(str(word).replace("{}", device) for word in arguments), "--device", device)
        assert status == 0 and "slower" not in notes, notes
        printed.append(output + notes * (not output))
    return printed


def assert_same_records(got, wanted):
    """fp16 may swap near ties."""
    np.testing.assert_allclose(*([float(row["score"]) for row in rows] for rows in (got, wanted)), atol=5e-3)
    assert np.mean([a | {"score": 0} == b | {"score": 0} for a, b in zip(got, wanted, strict=True)]) > 0.98


@pytest.mark.decisive
def test_score_runs_on_the_fused_kernels_by_default(symnet, toy, toy_model):
    notes, _ = on_both(symnet, "score", toy_model, toy.features, "--out", "{}.parquet")
    assert "on the cuda backend (fp16)" in notes
    assert_same_records(read_records("cuda.parquet"), read_records("cpu.parquet"))


def test_score_with_known_objects_and_given_pairs(symnet, toy, toy_model, tmp_path):
    (tmp_path / "pairs.csv").write_text("attribute,object\n" + "".join({f"{a},{o}\n" for a, o, _ in toy.rows}))
    options = ["--objects", toy.labels, "--pairs", "pairs.csv", "--top-k", 2]
    on_both(symnet, "score", toy_model, toy.features, "--out", "{}.csv", *options)
    assert_same_records(read_records("cuda.csv"), read_records("cpu.csv"))


def test_wide_rows_of_pairs_and_of_groups(symnet, toy, toy_model, tmp_path):
    (tmp_path / "groups.csv").write_text(toy.labels.read_text().replace("attribute,object", "colour,kind"))
    columns = ["--attribute-column", "colour", "--attribute-column", "kind"]
    symnet("train", "groups.csv", "--features", toy.features, *columns, "--epochs", 3, "--out", "m", "--device", "cuda")
    for model in (toy_model, "m"):
        on_both(symnet, "score", model, toy.features, "--out", "{}.jsonl", "--wide", "--target-precision", 0.9)
        rows = zip(read_records("cuda.jsonl"), read_records("cpu.jsonl"), strict=True)
        assert np.mean([got == pytest.approx(wanted, abs=1e-2) for got, wanted in rows]) > 0.98


def test_photos_run_on_the_chosen_gpu_and_in_true_fp32(symnet, photos, monkeypatch):
    chosen, switches, forward = [], set(), Backbone.forward
    set_device, before = torch.cuda.set_device, torch.backends.cudnn.conv.fp32_precision

    def noting_switches(backbone, images):
        if images.is_cuda:
            switches.add((torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision))
        return forward(backbone, images)

    monkeypatch.setattr(Backbone, "forward", noting_switches)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: (chosen.append(str(device)), set_device(device)))
    random_model(feature_dim=24).save("m")
    options = "--backbone", photos.backbone, "--precision", "fp32", "--backend", "torch", "--no-cache"
    on_both(symnet, "score", "m", photos.folder, "--out", "{}.csv", *options)
    assert_same_records(read_records("cuda.csv"), read_records("cpu.csv"))
    assert switches == {("ieee", "ieee")} and torch.backends.cudnn.conv.fp32_precision == before
    assert chosen.count("cuda:0") >= 3  # in each of the job's threads


def test_review(toy, toy_model, tmp_path):
    rows = symnet_fast.review(toy_model, toy.labels, features=toy.features, out=tmp_path / "r.csv", device="cuda")
    assert np.mean([row["label"] == row["suggested"] for row in rows]) > 0.9


def test_evaluate(symnet, toy, toy_model):
    got, wanted = map(
        json.loads, on_both(symnet, "evaluate", toy_model, toy.labels, "--features", toy.features, "--json")
    )
    assert (got["backend"], wanted["backend"]) == ("cuda", "cpu")
    for figure in ("auc", "best_hm", "best_seen", "best_unseen"):
        assert got[figure] == pytest.approx(wanted[figure], abs=0.02)
    assert got["deployed"]["accuracy"] == pytest.approx(wanted["deployed"]["accuracy"], abs=0.02)


@pytest.mark.parametrize("query", [{"attribute": "red", "object": "cap"}, {"like": 3, "add": "red"}])
def test_retrieve(toy, toy_model, query):
    got, wanted = (symnet_fast.retrieve(toy_model, toy.features, device=device, **query) for device in ("cuda", "cpu"))
    assert got.backend == "cuda"
    assert len({match["id"] for match in got.matches} & {match["id"] for match in wanted.matches}) >= 9
    scores = ([match["score"] for match in found.matches] for found in (got, wanted))
    np.testing.assert_allclose(*scores, rtol=5e-3, atol=5e-3)


@pytest.mark.parametrize("method", ["eszsl", "rank-aggregation"])
def test_a_zero_shot_method(animals, tmp_path, method):
    data, features = {"classes": animals.classes, "features": animals.features}, np.load(animals.features)
    fixed = {"penalty": 0.1} | ({"attribute_penalty": 0.1} if method == "eszsl" else {"bandwidth": 2})
    probabilities = []
    for device in ("cuda", "cpu"):
        model = zsl.train(animals.labels, out=tmp_path / device, method=method, settings=fixed, device=device, **data)
        probabilities.append(zsl.ClassScorer(model, device).logits(features).softmax(dim=1).cpu())
    torch.testing.assert_close(*probabilities, atol=1e-2, rtol=0)


@pytest.mark.parametrize("multi", [False, True])
@pytest.mark.filterwarnings("ignore:.*held out:symnet_fast.SymNetWarning")
def test_training_stays_on_plain_torch_and_starts_no_trial(toy, animals, tmp_path, monkeypatch, multi):
    monkeypatch.setattr(verdicts, "verdict_on", pytest.fail)
    labels, features = (animals.multi, animals.features) if multi else (toy.labels, toy.features)
    options = {"features": features, "epochs": 2, "settings": toy.settings}
    got, wanted = (
        symnet_fast.train(labels, out=tmp_path / device, device=device, **options).training_record
        for device in ("cuda", "cpu")
    )
    assert got["backend"] == "torch"
    assert got["history"][-1]["total"] == pytest.approx(wanted["history"][-1]["total"], rel=0.1)  # the draws differ


def test_a_graph_captures_top_pairs_with_known_objects():
    scorer, graph = Scorer(random_model(), "cuda", backend="cuda"), torch.cuda.CUDAGraph()
    features, known = torch.zeros(4, 12, device="cuda"), torch.full((4,), -1, device="cuda")
    scorer.top_pairs(features, 1, objects=known)
    with torch.cuda.graph(graph):
        top = scorer.top_pairs(features, 1, objects=known)
    features.copy_(torch.randn(4, 12))
    known.copy_(torch.tensor([2, -1, 4, -2]))
    graph.replay()
    wanted = scorer.top_pairs(features[:2], 1, objects=known[:2])
    torch.testing.assert_close([result[:2].cpu() for result in top], [result.cpu() for result in wanted])
    assert top.scores[2:].isnan().all() and top.objects[::2, 0].tolist() == [2, -1]


@pytest.mark.decisive
def test_the_public_operators_pack_for_the_kernels_once_those_have_passed():
    model = random_model().double()
    gate, shift, w1, w2, bias = fold(model).transforms.to("cuda", torch.float16)
    packed, f = torch.ops.symnet_fast.pack(gate, shift, w1, w2, bias), torch.randn(6, 20)
    got = torch.stack(torch.ops.symnet_fast.moving_distances_packed(f.to("cuda"), packed)).cpu()
    assert packed[-2].ndim == 4  # the kernels' tiles
    torch.testing.assert_close(got.double(), torch.stack(model.moving_distances(f.double())), rtol=1e-3, atol=0)


@pytest.mark.decisive
@pytest.mark.hardware
def test_triton_passes_its_trial():
    assert verdicts.verdict_on(Trial("triton", "cuda:0", "fp16", Shape(18, 29, 64, 128))).failure is None
