import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import random_model, relative_error, seeds
from targets import CUDA_DEVICE, marked, marks_for, require_backend

from symnet_fast import Scorer, SymNetError, SymNetWarning
from symnet_fast.ops import native


def scorer_on(label, model, precision="fp32"):
    backend, _, gpu = label.partition("-")
    require_backend(backend)
    return Scorer(model, CUDA_DEVICE if gpu else "cpu", precision, backend)


@pytest.mark.parametrize("backend", marked(["cpu", "torch", "triton-gpu", "cuda-gpu"]))
@settings(max_examples=12)
@given(
    seed=seeds,
    images=st.integers(0, 7),
    scoring=st.sampled_from(["softmax", "sigmoid"]),
    world=st.sampled_from(["closed", "open"]),
)
def test_every_method_matches_the_reference(backend, seed, images, scoring, world):
    model = random_model(seed, scoring=scoring)
    scorer, exact = scorer_on(backend, model), copy.deepcopy(model).double()
    features, attribute = torch.randn(images, 12), torch.randint(5, (images,))
    f = exact.embed(features)
    assert scorer.backend == backend.removesuffix("-gpu")
    assert relative_error(scorer.rmd(features), exact.rmd(features), floor=f.norm()) < 1e-5
    assert relative_error(scorer.embed(features), f) < 1e-5
    assert relative_error(scorer.couple(f, attribute), exact.couple(f, attribute)) < 1e-5
    assert relative_error(scorer.decouple(f, attribute.numpy().astype("i4")), exact.decouple(f, attribute)) < 1e-5
    for got, wanted in zip(scorer.log_probabilities(features), exact(features), strict=True):
        assert relative_error(got, wanted) < 1e-5
    top, pairs = scorer.top_pairs(features, k=3, world=world), exact.pair_scores(features, world)
    best = pairs.flatten(1).topk(3).values
    assert relative_error(top.scores, best) < 1e-5
    assert relative_error(pairs[torch.arange(images)[:, None], top.attributes.cpu(), top.objects.cpu()], best) < 1e-5


@pytest.mark.parametrize(
    ("backend", "precision", "tolerance"),
    [
        ("torch", "fp64", 1e-12),
        ("torch", "fp16", 1e-3),
        ("torch", "bf16", 1e-2),
        pytest.param("triton-gpu", "fp16", 1e-3, marks=marks_for("triton-gpu")),
        pytest.param("cuda-gpu", "fp16", 1e-3, marks=marks_for("cuda-gpu")),
        pytest.param("cuda-gpu", "bf16", 1e-2, marks=marks_for("cuda-gpu")),
    ],
)
def test_other_precisions(backend, precision, tolerance):
    model, features = random_model(width=64, hidden=96).double(), torch.randn(8, 12)
    rmd = scorer_on(backend, model, precision).rmd(features)
    assert rmd.dtype == (torch.float64 if precision == "fp64" else torch.float32)
    assert relative_error(rmd, model.rmd(features), floor=model.embed(features).norm()) < tolerance


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, from Triton's interpreter
@pytest.mark.parametrize("backend", marked(["torch", "triton-gpu", "cuda-gpu"]))
def test_rows_that_overflow_fp16_are_recomputed(backend):
    model, features = random_model().double(), torch.randn(3, 12)
    features[1] *= 1e6
    scorer, f, attribute = scorer_on(backend, model, "fp16"), model.embed(features), torch.tensor([0, 1, 2])
    assert relative_error(scorer.rmd(features)[1], model.rmd(features)[1], floor=f[1].norm()) < 1e-5
    assert relative_error(scorer.couple(f, attribute)[1], model.couple(f, attribute)[1]) < 1e-5


def test_a_large_feature_mean_costs_no_accuracy():
    model = random_model()
    model.standardize.mean += 1e4
    features, exact = torch.randn(9, 12) + 1e4, copy.deepcopy(model).double()
    assert relative_error(Scorer(model).rmd(features), exact.rmd(features)) < 1e-5


@pytest.mark.parametrize("dtype", ["<f2", ">f4", "<f8"])
def test_a_long_read_only_array_is_scored_in_chunks(dtype):
    model = random_model().double()
    features = np.random.default_rng(0).normal(size=(2500, 12)).astype(dtype)[::-1]
    features.flags.writeable = False
    tensor, scorer = torch.from_numpy(features.astype(float)), Scorer(model)
    assert relative_error(scorer.rmd(features), model.rmd(tensor)) < 1e-5
    assert relative_error(scorer.top_pairs(features, 2).scores, model.pair_scores(tensor).flatten(1).topk(2)[0]) < 1e-5


def test_given_candidates_replace_the_world():
    model, features = random_model(), torch.randn(6, 12)
    top = Scorer(model).top_pairs(features, 2, "open", candidates=model.pair_mask([("a1", "o3"), ("A4", "o0")]))
    both = model.pair_scores(features, "open")[:, [1, 4], [3, 0]]
    torch.testing.assert_close(top.scores, (both / both.sum(1, keepdim=True)).sort(descending=True).values)
    assert set(zip(top.attributes.flatten().tolist(), top.objects.flatten().tolist(), strict=True)) == {(1, 3), (4, 0)}


@pytest.mark.parametrize("backend", ["cpu", "torch"])
def test_places_beyond_the_pairs_that_a_bias_leaves_possible_are_empty(backend):
    model = random_model()
    model.unseen_bias.fill_(-torch.inf)
    top = Scorer(model, backend=backend).top_pairs(torch.randn(1, 12), 20, "open")
    assert (top.attributes >= 0).sum() == model.seen_pairs.sum() and float(top.scores.sum()) == pytest.approx(1)


def test_known_objects_compile_into_one_graph_where_a_bad_index_spoils_its_row():
    scorer, features = Scorer(random_model()), torch.randn(4, 12)
    compiled = torch.compile(
        lambda known: scorer.top_pairs(features, 1, objects=known), fullgraph=True, backend="eager"
    )
    top, wanted = compiled(torch.tensor([2, -1, 4, -2])), scorer.top_pairs(features[:2], 1, objects=np.array([2, -1]))
    torch.testing.assert_close([result[:2] for result in top], list(wanted))
    assert top.scores[2:].isnan().all() and top.objects[:, 0].tolist()[::2] == [2, -1]


def test_a_scorer_is_a_snapshot_and_leaves_the_model_alone():
    model, features = random_model().train(), torch.randn(4, 12)
    scorer = Scorer(model)
    before = scorer.top_pairs(features, 2)
    assert model.training
    for tensor in model.state_dict().values():
        tensor.zero_()
    assert all(torch.equal(a, b) for a, b in zip(before, scorer.top_pairs(features, 2), strict=True))


def test_autocast_and_gradients_do_not_reach_the_scorer():
    scorer, features = Scorer(random_model().requires_grad_()), torch.randn(4, 12, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        rmd = scorer.rmd(features)
    assert torch.equal(rmd, scorer.rmd(features)) and not rmd.requires_grad


def test_threads_can_share_a_scorer():
    scorer, batches = Scorer(random_model(attributes=40, width=64, hidden=300)), torch.randn(24, 9, 12)
    with ThreadPoolExecutor(4) as pool:
        together = torch.stack(list(pool.map(scorer.rmd, batches)))
    torch.testing.assert_close(together, torch.stack([scorer.rmd(batch) for batch in batches]))


def test_a_scorer_can_be_sent_to_another_process():
    scorer, features = Scorer(random_model()), torch.randn(4, 12)
    assert torch.equal(pickle.loads(pickle.dumps(scorer)).rmd(features), scorer.rmd(features))


def test_auto_reports_what_runs():
    assert Scorer(random_model()).backend == "cpu"
    assert Scorer(random_model(), precision="fp64").backend == "torch"


def test_a_missing_library_is_never_silent(monkeypatch):
    monkeypatch.setattr(native, "load_operators", lambda: "undefined symbol: example")
    with pytest.warns(SymNetWarning, match="undefined symbol: example"):
        assert Scorer(random_model()).backend == "torch"
    with pytest.raises(SymNetError, match="undefined symbol: example"):
        Scorer(random_model(), backend="cpu")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "cuda"}, "'cuda' backend is unavailable"),
        ({"backend": "fast"}, "unknown backend 'fast'"),
        ({"backend": "cpu", "precision": "fp16"}, "runs fp32, int8 and bf16 on the CPU, not fp16"),
        ({"precision": "int4"}, "unknown precision"),
        ({"device": "cuda:99"}, "cannot use the device 'cuda:99'"),
        ({"device": "gpu"}, "cannot use the device 'gpu'"),
    ],
)
def test_unavailable_choices_are_errors(options, message):
    with pytest.raises(SymNetError, match=message):
        Scorer(random_model(), **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.rmd(torch.ones(3, 11)), r"shape \[B, 12\]"),
        (lambda s: s.rmd(np.ones(12)), r"shape \[B, 12\]"),
        (lambda s: s.rmd(torch.ones(3, 12, dtype=torch.int64)), "floating point"),
        (lambda s: s.rmd(np.ones((3, 12), np.uint8)), "floating point"),
        (lambda s: s.rmd([[0.0] * 12]), "a tensor or a NumPy array"),
        (lambda s: s.rmd(torch.ones(3, 12, device="meta")), "scorer's device"),
        (lambda s: s.top_pairs(torch.ones(3, 12), k=21, world="open"), "k must be from 1 to 20"),
        (lambda s: s.top_pairs(torch.ones(3, 12), world="wide"), "unknown world"),
        (lambda s: s.top_pairs(torch.ones(3, 12), candidates=torch.ones(4, 5, dtype=torch.bool)), "boolean mask"),
        (lambda s: s.couple(torch.ones(1, 20), torch.tensor([5])), "indices from 0 to 4"),
    ],
)
def test_bad_input_is_an_error(call, message):
    with pytest.raises(SymNetError, match=message):
        call(Scorer(random_model()))
