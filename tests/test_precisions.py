"""int8 and bf16 on the CPU, through everything that scores. The kernels' own tests are in test_rounded_kernels.py."""

import pickle

import numpy as np
import pytest
import torch
from support import random_model, read_records, relative_error
from targets import TOLERANCES

import symnet_fast
from symnet_fast import _C, Scorer, SymNetError, SymNetWarning, Tagger
from symnet_fast.runtime.network import Network

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
rounded = pytest.mark.parametrize("precision", ["int8", "bf16"])


def assert_identical(got, wanted):
    torch.testing.assert_close(list(got), list(wanted), rtol=0, atol=0, equal_nan=True)


@rounded
@pytest.mark.parametrize("variant", [{}, {"head_share": 0.6, "whitening": 0.3}, {"scoring": "sigmoid"}])
def test_the_scorer_matches_the_reference_and_its_one_call_matches_its_steps(precision, variant):
    model, features = random_model(width=64, hidden=96, **variant).double(), torch.randn(900, 12)
    scorer, f, tolerance = Scorer(model, precision=precision), model.embed(features), TOLERANCES[precision]
    assert (scorer.backend, scorer.precision) == ("cpu", precision)
    assert 1e-5 < relative_error(scorer.rmd(features), model.rmd(features), floor=f.norm()) < tolerance
    assert relative_error(scorer.embed(features), f) < 1e-3
    assert relative_error(scorer.object_log_probabilities(features), model(features)[1]) < 1e-3
    assert relative_error(scorer.log_probabilities(features)[0], model(features)[0]) < tolerance
    features[7, 3] = torch.nan
    assert_identical(scorer._network.logits(features), Network.logits(scorer._network, features))
    top = scorer.top_pairs(features, 2)
    assert top.scores.isnan().any(dim=1).nonzero().tolist() == [[7]]
    assert_identical(scorer.top_pairs(features[5:6], 2), [part[5:6] for part in top])
    assert_identical(pickle.loads(pickle.dumps(scorer)).top_pairs(features, 2), top)
    assert scorer.top_pairs(features[:0], 2).scores.shape == (0, 2)


def test_an_int8_scorer_compiles_into_one_graph():
    scorer, features = Scorer(random_model(head_share=0.5), precision="int8"), torch.randn(4, 12)
    compiled = torch.compile(lambda rows: scorer.top_pairs(rows, 2), fullgraph=True, backend="aot_eager")
    assert_identical(compiled(features), scorer.top_pairs(features, 2))


@rounded
def test_an_export_gives_the_scorers_bits_and_still_holds_plain_weights(precision, tmp_path):
    model, features = random_model(head_share=0.5), torch.randn(9, 12)
    symnet_fast.export(model, tmp_path / "m.pt")
    module = torch.jit.load(tmp_path / "m.pt")
    in_fp32, wanted = module.top_pairs(features, 3), Scorer(model, precision=precision).top_pairs(features, 3, "open")
    module.set_cpu_precision(precision)
    module.save(str(tmp_path / "again.pt"))
    again = torch.jit.load(tmp_path / "again.pt")
    for each in (module, module, again):
        assert_identical(each.top_pairs(features, 3), wanted)
    again.set_cpu_precision("fp32")
    assert_identical(again.top_pairs(features, 3), in_fp32)
    with pytest.raises(torch.jit.Error, match="unknown precision 'fp16'"):
        module.set_cpu_precision("fp16")


def test_a_zero_shot_model_on_a_symnet_takes_int8(request, tmp_path):
    model = symnet_fast.load(request.path.with_name("data") / "zero_shot_symnet_v1.safetensors")
    features = torch.randn(9, model.feature_dim)
    int8, fp32 = (symnet_fast.zsl.ClassScorer(model, precision=name).logits(features) for name in ("int8", "fp32"))
    assert 0 < relative_error(int8, fp32.double()) < 5e-2
    symnet_fast.export(model, tmp_path / "m.pt")
    (module := torch.jit.load(tmp_path / "m.pt")).set_cpu_precision("int8")
    torch.testing.assert_close(module(features), int8.softmax(dim=1))


@rounded
def test_the_tagger_and_the_command_give_the_scorers_results(symnet, precision, tmp_path):
    model, features = random_model(), torch.randn(50, 12)
    model.save(tmp_path / "m")
    np.save(tmp_path / "f.npy", features.numpy())
    wanted = Scorer(model, precision=precision).top_pairs(features, 1, "open").scores[:, 0].tolist()
    assert [tag.score for tag in Tagger(model, precision=precision)(features)] == wanted
    status, _, notes = symnet("score", "m", "f.npy", "--out", "t.parquet", "--top-k", "1", "--precision", precision)
    assert status == 0 and f"cpu backend ({precision})" in notes
    assert [record["score"] for record in read_records(tmp_path / "t.parquet")] == wanted


@pytest.mark.parametrize(
    ("options", "variant", "message"),
    [({"backend": "torch"}, {}, "not on the 'torch' backend"), ({}, {"distance": "l1"}, "in fp32 or fp64")],
)
def test_int8_is_refused_where_it_cannot_run(options, variant, message):
    with pytest.raises(SymNetError, match=message):
        Scorer(random_model(**variant), precision="int8", **options)


def test_a_failed_self_check_is_reported(monkeypatch):
    monkeypatch.setattr(
        _C, "build_info", lambda: {"instruction_sets": {"new": {"supported": True, "automatic": False}}}
    )
    with pytest.warns(SymNetWarning, match="because the new kernel failed its self-check"):
        Scorer(random_model(), precision="int8")
