import numpy as np
import pytest
import torch
from support import random_model, read_records, write_table

import symnet_fast
from symnet_fast import Scorer, SymNetError, SymNetWarning
from symnet_fast.training.ablations import ABLATIONS, ablated, ablations_for
from symnet_fast.training.recipes import find_recipe
from symnet_fast.training.trainer import Trainer

VARIANTS = [
    ({"attention": "none"}, "cpu"),
    ({"attention": "tanh"}, "cpu"),
    ({"head_share": 0.6, "whitening": 0.5}, "cpu"),
    ({"distance": "l1"}, "torch"),
    ({"distance": "cosine"}, "torch"),
    ({"operator": "linear"}, "torch"),
]


@pytest.mark.parametrize(("variant", "backend"), VARIANTS)
def test_a_variant_scores_and_exports_as_its_reference(variant, backend, tmp_path, recwarn):
    random_model(**variant).save(tmp_path / "m")
    model, x, a = symnet_fast.load(tmp_path / "m").requires_grad_(False), torch.randn(9, 12), torch.arange(9) % 5
    scorer, exported = Scorer(model), symnet_fast.export(model, tmp_path / "m.pt")
    assert (scorer.backend, exported.format) == (backend, "torchscript" + "-portable" * (backend == "torch"))
    assert sum("no fused kernel has" in str(warning.message) for warning in recwarn) == 2 * (backend == "torch")
    for fast in (scorer, torch.jit.load(tmp_path / "m.pt")):
        torch.testing.assert_close(fast.rmd(x), model.rmd(x), atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(
            fast.top_pairs(x, 3, "closed")[0], model.pair_scores(x).flatten(1).topk(3)[0], atol=1e-4, rtol=0
        )
        torch.testing.assert_close(fast.decouple(f := model.embed(x), a), model.decouple(f, a), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "variant", [{"distance": "cosine", "operator": "linear"}, {"distance": "l1", "head_share": 0.5}]
)
def test_variants_export_to_onnx(variant, tmp_path):
    pytest.importorskip("onnxruntime")
    assert symnet_fast.export(random_model(**variant), tmp_path / "m.onnx").error < 1e-4


def test_a_fused_backend_is_refused_for_a_variant_without_one():
    with pytest.raises(SymNetError, match="distance=l1 runs only on the 'torch' backend"):
        Scorer(random_model(distance="l1"), backend="cpu")


def test_every_ablation_changes_the_recipe_in_its_own_way():
    assert set(ablations_for("pairs")) | set(ablations_for("attributes")) == set(ABLATIONS)
    for kind in ("pairs", "attributes"):
        recipes = [ablated(find_recipe(None, kind), name, kind) for name in ablations_for(kind)]
        assert len(set(recipes)) == len(recipes)


@pytest.mark.parametrize(("stage", "idle"), [("classification", "closure"), ("axioms", "attribute")])
def test_a_first_stage_leaves_out_the_other_terms(toy, tmp_path, stage, idle):
    def totals(weight):
        settings = toy.settings | {"first_stage": stage, "first_stage_epochs": 1, f"{idle}_weight": weight}
        model = symnet_fast.train(toy.labels, features=toy.features, out=tmp_path / "m", epochs=2, settings=settings)
        assert model.training_record["best_epoch"] == 2
        return [row["total"] for row in model.training_record["history"]]

    light, heavy = totals(1), totals(5)
    assert light[0] == heavy[0] and light[1] < heavy[1]


def test_the_table_has_every_ablation_and_goes_on_after_a_kill(toy, tmp_path, monkeypatch):
    options = {
        "features": toy.features,
        "out": tmp_path / "t.csv",
        "epochs": 2,
        "settings": toy.settings | {"batch_size": 256},
    }

    def stop(row):
        if row["ablation"] == "no-axioms":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        symnet_fast.ablate(toy.labels, on_run=stop, **options)
    fit, fitted = Trainer.fit, []
    monkeypatch.setattr(Trainer, "fit", lambda *arguments: fitted.append(1) or fit(*arguments))
    rows = symnet_fast.ablate(toy.labels, **options)
    assert [row["ablation"] for row in read_records(tmp_path / "t.csv")] == ablations_for("pairs")
    assert len(fitted) == len(rows) - 3 and [path.name for path in tmp_path.iterdir()] == ["t.csv"]
    alone = symnet_fast.train(toy.labels, ablation="no-axioms", **options | {"out": tmp_path / "m"})
    assert rows[2]["auc"] == symnet_fast.evaluate(alone, toy.labels, features=toy.features)["auc"]


def test_every_multi_attribute_ablation_trains(animals):
    with pytest.warns(SymNetWarning, match="held out"):
        settings = animals.settings | {"batch_size": 512}
        rows = symnet_fast.ablate(animals.multi, features=animals.features, epochs=2, settings=settings)
    assert [row["ablation"] for row in rows] == ablations_for("attributes") and len({row["mauc"] for row in rows}) > 15


def test_synonyms_count_as_equal(toy, toy_model, tmp_path):
    features = np.load(toy.features)
    np.save(tmp_path / "f.npy", features + 2 * np.random.default_rng(1).normal(size=features.shape))
    synonyms = write_table(tmp_path / "s.csv", [("Blue", "green"), ("red", "green")], ("attribute", "synonym"))
    result = symnet_fast.evaluate(toy_model, toy.labels, features=tmp_path / "f.npy", synonyms=synonyms, world="open")
    model, tested = symnet_fast.load(toy_model).requires_grad_(False), [split == "test" for *_, split in toy.rows]
    a, o = np.array([(model.attributes.index(a), model.objects.index(o)) for a, o, _ in toy.rows])[tested].T
    attributes, objects = model(torch.from_numpy(np.load(tmp_path / "f.npy")[tested]).float())
    scores, unseen = attributes[:, :, None] + objects[:, None] + model.pair_prior, ~model.seen_pairs.numpy()[a, o]

    def right(scores):
        best_a, best_o = np.divmod(scores.flatten(1).argmax(1).numpy(), 5)
        return ((best_a == 3) == (a == 3)) & (best_o == o)  # only white stands apart

    assert result["attribute_accuracy"] == pytest.approx(((attributes.argmax(1).numpy() == 3) == (a == 3)).mean())
    assert result["unbiased"]["seen"] == pytest.approx(right(scores)[~unseen].mean())
    assert result["unseen_accuracy"] == pytest.approx(right(scores.masked_fill(model.seen_pairs, -1e9))[unseen].mean())
    with pytest.raises(SymNetError, match=r"s\.csv: the model knows no attribute 'teal'"):
        write_table(synonyms, [("blue", "teal")], ("attribute", "synonym"))
        symnet_fast.evaluate(toy_model, toy.labels, features=toy.features, synonyms=synonyms)
