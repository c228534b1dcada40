"""Top pairs from the distances of a shortlist of attributes."""

import numpy as np
import pytest
import torch
from support import random_model, read_records

from symnet_fast import Scorer, SymNetError, Tagger
from symnet_fast.model.folding import fold


@pytest.fixture
def model():
    return random_model(attributes=30, objects=3, head_share=0.6)


@pytest.mark.parametrize("precision", ["fp32", "int8", "bf16"])
@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
def test_a_shortlist_of_every_pair_changes_nothing(precision, scoring):
    scorer = Scorer(random_model(head_share=0.6, scoring=scoring), precision=precision)
    features, known = torch.randn(300, 12), torch.randint(-1, 4, (300,))
    features[3, 0] = torch.nan
    got, wanted = (scorer.top_pairs(features, 4, objects=known, shortlist=size) for size in (1000, None))
    torch.testing.assert_close(got, wanted, equal_nan=True)
    assert scorer.top_pairs(features[:0], 4, shortlist=5).scores.shape == (0, 4)


def test_the_attributes_off_the_shortlist_take_its_least_rmd(model):
    features, folded = torch.randn(7, 12), fold(model)
    w1, b1, w2, b2 = folded.attribute_head
    of_head = ((features - folded.feature_mean) @ w1.T + b1).relu() @ w2.T + b2
    exact = Scorer(model, precision="fp64")
    rmd, objects = exact.attribute_logits(features) - of_head, exact.object_log_probabilities(features)

    def pairs(attributes):
        return (attributes[:, :, None] + objects[:, None] + model.pair_bias("open")).flatten(1).softmax(dim=1)

    for own, picked in zip(rmd, pairs(of_head).topk(6).indices // 3, strict=True):
        own[~torch.isin(torch.arange(30), picked)] = own[picked].min()
    got, wanted = Scorer(model).top_pairs(features, 3, "open", shortlist=6), pairs(of_head + rmd).topk(3)
    torch.testing.assert_close(got.scores, wanted.values.float())
    assert torch.equal(got.attributes * 3 + got.objects, wanted.indices)


def test_the_tagger_and_the_command_take_it(symnet, model, tmp_path):
    model.save(tmp_path / "m")
    np.save(tmp_path / "f.npy", features := torch.randn(20, 12).numpy())
    wanted = Scorer(model).top_pairs(features, 1, "open", shortlist=4).scores[:, 0].tolist()
    assert wanted != Scorer(model).top_pairs(features, 1, "open").scores[:, 0].tolist()
    assert [tag.score for tag in Tagger(model, shortlist=4)(features)] == wanted
    assert symnet("score", "m", "f.npy", "--out", "t.parquet", "--top-k", "1", "--shortlist", "4")[0] == 0
    assert [record["score"] for record in read_records(tmp_path / "t.parquet")] == wanted
    status, _, notes = symnet("score", "m", "f.npy", "--out", "t.parquet", "--shortlist", "4")
    assert status == 2 and "--shortlist must be at least 5" in notes


def test_it_is_refused_where_it_cannot_work(model, request):
    with pytest.raises(SymNetError, match="needs a model with an attribute head"):
        Scorer(random_model()).top_pairs(torch.randn(2, 12), shortlist=9)
    with pytest.raises(SymNetError, match="needs a model with an attribute head"):
        Tagger(random_model(), shortlist=9)
    with pytest.raises(SymNetError, match="only on the 'cpu' backend"):
        Tagger(model, backend="torch", shortlist=9)
    with pytest.raises(SymNetError, match="must be at least 1"):
        Tagger(model, shortlist=0)
    with pytest.raises(SymNetError, match="`shortlist` does not apply"):
        Tagger(request.path.with_name("data") / "zero_shot_v1.safetensors", shortlist=9)
