import os

import numpy as np
import pytest
import torch
from support import relative_error, write_table
from torch import nn

import symnet_fast
from symnet_fast import Scorer, SymNetError, SymNetWarning

LISTS = {"train": "Wool cap\nWool Sock\nred Sock\n", "test": "red cap\nBlue Sock\n"}  # capitals sort first


def two_layers(inputs, hidden, outputs):
    return nn.ModuleDict(
        {"mod": nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Dropout(), nn.Linear(hidden, outputs))}
    )


def their_network():
    torch.manual_seed(0)
    parts = {
        "image_embedder": nn.ModuleDict({"mod": nn.Sequential(nn.Linear(7, 4))}),
        "attr_embedder": nn.Embedding(3, 4),
    }
    parts |= {"obj_classifier": two_layers(4, 6, 2), "attr_classifier": two_layers(4, 6, 3)}
    for name in ("CoN", "DecoN"):
        parts |= {f"{name}_fc_attention": two_layers(4, 5, 4), f"{name}_emb": two_layers(8, 9, 4)}
    return nn.ModuleDict(parts).eval().requires_grad_(False)


@pytest.fixture
def convert(tmp_path):
    folder = tmp_path / "data" / "compositional-split"
    folder.mkdir(parents=True)
    for split, text in LISTS.items():
        (folder / f"{split}_pairs.txt").write_text(text)

    def run(saved, data=tmp_path / "data", **options):
        torch.save(saved, tmp_path / "ckpt.t7", **options)
        return symnet_fast.import_czsl(tmp_path / "ckpt.t7", data=data, out=tmp_path / "model")

    return run


def test_the_frameworks_own_scores_are_reproduced(test_data, tmp_path):
    peer, out = test_data / "peer", tmp_path / "model"
    symnet_fast.import_czsl(peer / "symnet_checkpoint.t7", data=test_data / "formats" / "ut-zappos", out=out)
    model, expected = symnet_fast.load(out), np.load(peer / "symnet_checkpoint_expected.npz")
    scorer, wanted = Scorer(model), torch.from_numpy(expected["pair_scores"]).double()
    assert [f"{model.attributes[a]} {model.objects[o]}" for a, o in model.known_pairs.nonzero()] == list(
        expected["pairs"]
    )
    assert int(model.seen_pairs.sum()) == 83
    attributes, objects = scorer.log_probabilities(expected["features"])
    scores = (attributes[:, :, None] + objects[:, None]).exp()[:, model.known_pairs]
    assert ((scores - wanted).abs() / wanted).max() < 1e-4
    best = (wanted / wanted.sum(1, keepdim=True)).topk(5).values
    assert relative_error(scorer.top_pairs(expected["features"]).scores, best) < 1e-4


@pytest.mark.parametrize("zipped", [True, False])
def test_names_pairs_and_objects_carry_over(convert, zipped):
    network, features = their_network(), torch.randn(5, 7)
    saved = {"net": {f"module.{name}": t for name, t in network.state_dict().items()}, "AUC": np.float64(0.25)}
    model = convert(saved, _use_new_zipfile_serialization=zipped)
    assert (model.attributes, model.objects) == (["Blue", "Wool", "red"], ["Sock", "cap"])
    assert model.seen_pairs.tolist() == [[False, False], [True, True], [True, False]]
    assert model.known_pairs.tolist() == [[True, False], [True, True], [True, True]]
    logits = network.obj_classifier.mod(network.image_embedder.mod(features))
    torch.testing.assert_close(model.object_logits(features), logits)


def test_a_table_or_a_split_folder_serves_as_the_data(convert, tmp_path):
    saved = their_network().state_dict()
    rows = [(*line.split(), split) for split, text in LISTS.items() for line in text.splitlines()]
    wanted = convert(saved).state_dict()
    for data in (write_table(tmp_path / "labels.csv", rows), tmp_path / "data" / "compositional-split"):
        torch.testing.assert_close(convert(saved, data).state_dict(), wanted)


def test_a_checkpoint_with_its_own_backbone_warns(convert):
    with pytest.warns(SymNetWarning, match="its own backbone"):
        convert({"net": their_network().state_dict(), "image_extractor": {}})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"attr_embedder.weight": torch.ones(16, 4)}, "vocabulary has 16 attributes and 2 objects, but the data has 3"),
        ({"gcn.weight": torch.ones(2)}, "modified SymNet: it differs in 'gcn'"),
        ({"CoN_emb.mod.1.weight": torch.ones(9)}, "CoN_emb is not 2 plain linear layers"),
        ({"DecoN_emb.mod.3.bias": torch.ones(5)}, "sizes of its decon.mlp"),
        ({"obj_classifier.mod.0.weight": torch.ones(6, 7)}, "sizes of its object_classifier"),
        ({"CoN_emb.mod.0.bias": torch.full([9], torch.nan)}, "diverged"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_an_error(convert, changes, message):
    with pytest.raises(SymNetError, match=message):
        convert({"net": their_network().state_dict() | changes})


def test_other_files_are_errors(convert, tmp_path):
    with pytest.raises(SymNetError, match=r"from another method.*'gcn', 'image_embedder'"):
        convert({"net": {"gcn.conv1.weight": torch.ones(2, 2), "image_embedder.mod.0.weight": torch.ones(2, 2)}})
    with pytest.raises(SymNetError, match="not a czsl checkpoint"):
        convert([{"image": "a.jpg"}])
    (tmp_path / "ckpt.t7").write_bytes((tmp_path / "ckpt.t7").read_bytes()[:-100])
    with pytest.raises(SymNetError, match="truncated"):
        symnet_fast.import_czsl(tmp_path / "ckpt.t7", data=tmp_path / "data", out=tmp_path / "model")
    (tmp_path / "data" / "compositional-split" / "val_pairs.txt").write_text("red cap\n\nnavy blue cap\n")
    with pytest.raises(SymNetError, match=r"val_pairs\.txt, line 3"):
        convert(their_network().state_dict())
    assert not (tmp_path / "model").exists()


def test_nothing_in_a_checkpoint_is_run(convert, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "made"),)

    with pytest.raises(SymNetError, match=r"holds a Python object \(os\.makedirs\)"):
        convert({"net": their_network().state_dict(), "note": MakesAFolder()})
    assert not (tmp_path / "made").exists()
