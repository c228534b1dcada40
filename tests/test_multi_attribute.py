import json
import math

import numpy as np
import pytest
import torch
from reading import read_dataset
from sklearn.metrics import average_precision_score, roc_auc_score
from support import random_model, read_records, write_table

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.datasets.splits import hold_out_validation
from symnet_fast.metrics.attributes import correlation_of
from symnet_fast.sources.opening import open_features
from symnet_fast.training.batches import Batch
from symnet_fast.training.grid import REFERENCE
from symnet_fast.training.multi_attribute import (
    MultiAttribute,
    choose_attributes,
    correlation_triplet,
    orthogonality,
    symmetry_triplet,
)
from symnet_fast.training.recipes import Recipe, find_recipe


def test_correlation_is_pearsons_and_zero_for_a_constant():
    present = np.random.default_rng(0).random((40, 5)) < 0.4
    present[:, 4] = True
    correlation = correlation_of(present)
    assert correlation[:4, :4] == pytest.approx(np.corrcoef(present[:, :4].T))
    assert not correlation[4].any() and not correlation[:, 4].any()


def test_the_symmetry_triplet_follows_equation_12():
    torch.manual_seed(0)
    present, minus = torch.rand(6, 45) < torch.tensor([0, 0.2, 0.5, 0.8, 0.97, 1])[:, None], torch.rand(6, 45).double()
    correlation, expected = torch.randn(45, 45).double(), []
    for has, distances in zip(present, minus, strict=True):
        related = correlation[has].sum(dim=0)
        absent = sorted((a for a in range(45) if not has[a]), key=lambda a: related[a])
        size = max(len(absent) // 10, 1) if len(absent) >= 3 else 0
        strong, neutral = absent[:size] + absent[len(absent) - size :], absent[(len(absent) - size) // 2 :][:size]
        losses = [
            max(0.5 - (related[i] - related[j]) * (distances[i] - distances[j]), 0) for i in strong for j in neutral
        ]
        expected.append(float(np.mean(losses or [0])))
    assert symmetry_triplet(minus, present, correlation, 0.5).tolist() == pytest.approx(expected)


def test_the_attention_losses_have_known_values():
    attention = torch.tensor([[1.0, 0], [0, 1], [-3, 0]])
    correlation = torch.tensor([[1, 0.2, 0.6], [0.2, 1, 0], [0.6, 0, 1]])
    loss = correlation_triplet(attention, torch.tensor([[0, 1, 2]]), correlation, 0.5, "l2")
    assert float(loss) == pytest.approx((0.2 - 0.6) * (math.sqrt(2) - 4) + 0.5)
    assert float(orthogonality(attention)) == pytest.approx(1 / 3)


def test_sampled_attributes_estimate_the_mean_over_all():
    torch.manual_seed(0)
    present, values = torch.tensor([[1, 0, 0, 0, 1], [0] * 5, [1] * 5]).bool(), torch.tensor([1.0, 2, 3, 4, 10])
    chosen, shares = choose_attributes(present.repeat(100_000, 1), 2)
    assert (values[chosen] * shares).sum(1).view(-1, 3).mean(0).tolist() == pytest.approx([4, 4, 4], abs=0.03)


def test_the_terms_over_all_attributes_follow_their_equations():
    model, x = random_model().double(), torch.randn(1, 12).double()
    has, object_ = torch.tensor([[True, False, True, False, False]]), torch.tensor([2])
    recipe = Recipe(feature_dropout=0, sampled_attributes=0, absent_weight=0.4)
    terms = MultiAttribute(recipe, has, torch.ones(4).double(), [], REFERENCE).terms(
        model, Batch(x, has, object_, None)
    )
    f, rows = model.embed(x), []
    for a, present in zip(torch.arange(5)[:, None], has[0], strict=True):
        same, other = (model.couple, model.decouple) if present else (model.decouple, model.couple)
        stay, move = (f - same(f, a)).norm(), (f - other(f, a)).norm()

        def surprise(logit, truth):
            return -logit.sigmoid().log() if truth else -0.4 * (1 - logit.sigmoid()).log()

        moved = model.couple(f, a), model.decouple(f, a)
        on_f, added, removed = (model.attribute_classifier(v)[0, a[0]] for v in (f, *moved))
        rmd = move - stay if present else stay - move
        rows.append(
            {
                "symmetry": stay,
                "closure": (other(same(f, a), a) - other(f, a)).norm(),
                "invertibility": (same(other(f, a), a) - f).norm(),
                "triplet": (stay - move + 0.5).relu(),
                "attribute": sum(map(surprise, (on_f, rmd, added, removed), (present, present, True, False))),
                "object": -sum(model.object_classifier(v).log_softmax(1)[0, 2] for v in (f, *moved)),
            }
        )
    for name in rows[0]:
        assert float(terms[name]) == pytest.approx(np.mean([float(row[name]) for row in rows])), name


def test_evaluation_reports_mauc_and_map(animals, animal_symnet):
    test = read_dataset(animals.multi, open_features(animals.features), default_split="test").only("test")
    result, model = (
        symnet_fast.evaluate(animal_symnet, animals.multi, features=animals.features),
        symnet_fast.load(animal_symnet),
    )
    test = test.in_vocabulary(model.attributes, model.objects)
    scores = model.double()(torch.from_numpy(test.features))[0].detach().numpy()
    varying = test.present.any(0) & ~test.present.all(0)
    assert result["mauc"] == pytest.approx(roc_auc_score(test.present[:, varying], scores[:, varying]), abs=1e-4)
    assert result["map"] == pytest.approx(
        average_precision_score(test.present[:, varying], scores[:, varying]), abs=1e-4
    )
    assert result["mauc"] > 0.9
    by_class = symnet_fast.evaluate(model, animals.labels, classes=animals.classes, features=animals.features)
    assert by_class["mauc"] == pytest.approx(result["mauc"], abs=1e-4)


def test_an_attribute_that_never_varies_is_left_out_with_a_note(animals, animal_symnet, symnet):
    rows = [(f"{names}|a3", split) for names, _, split in animals.multi_rows]
    write_table(animals.multi.with_name("constant.csv"), rows, ("attributes", "split"))
    arguments = ("evaluate", animal_symnet, animals.multi.with_name("constant.csv"), "--features", animals.features)
    result = json.loads(symnet(*arguments, "--json")[1])
    assert result["left_out"] == ["a3"] and "a3" not in result["attributes"]
    assert "never vary in this split: 'a3'" in symnet(*arguments)[1]


def test_score_and_the_exports_give_attribute_probabilities(animals, animal_symnet, tmp_path):
    model, x = symnet_fast.load(animal_symnet), torch.from_numpy(np.load(animals.features))
    expected = model(x)[0].exp().detach()
    symnet_fast.score(model, animals.features, out=tmp_path / "s.parquet")
    written = torch.zeros_like(expected)
    for record in read_records(tmp_path / "s.parquet"):
        written[record["id"], model.attributes.index(record["attribute"])] = record["score"]
    torch.testing.assert_close(written, expected, atol=1e-4, rtol=0)
    symnet_fast.export(model, tmp_path / "m.pt")
    torch.testing.assert_close(
        torch.jit.load(tmp_path / "m.pt").attribute_probabilities(x), expected, atol=1e-4, rtol=0
    )
    runtime = pytest.importorskip("onnxruntime")
    symnet_fast.export(model, tmp_path / "m.onnx")
    session = runtime.InferenceSession(tmp_path / "m.onnx")
    (got,) = session.run(["attribute_probabilities"], {session.get_inputs()[0].name: x.numpy()})
    assert got == pytest.approx(expected.numpy(), abs=1e-4)


def test_cells_may_be_empty_spaced_or_lists(tmp_path):
    np.save(tmp_path / "f.npy", np.zeros((3, 2), np.float32))
    (tmp_path / "t.csv").write_text("Attributes,split\n red | big|,train\n,train\nbig|big,test\n")
    records = [{"attributes": names, "split": "train"} for names in (["red", "big"], [], ["big"])]
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, records)))
    for name in ("t.csv", "t.jsonl"):
        data = read_dataset(tmp_path / name, open_features(tmp_path / "f.npy"), default_split="train")
        assert (data.attributes, data.present.tolist()) == (["big", "red"], [[1, 1], [0, 0], [1, 0]])


def test_validation_holds_out_whole_classes_only_where_labels_must_carry_over(animals):
    features = open_features(animals.features)
    by_class = hold_out_validation(read_dataset(animals.labels, features, default_split="", classes=animals.classes), 0)
    assert not set(by_class.only("val").object) & set(by_class.only("train").object)
    by_image = hold_out_validation(read_dataset(animals.multi, features, default_split=""), 0)
    assert set(by_image.only("val").object) <= set(by_image.only("train").object)


def test_the_two_kinds_of_model_and_data_do_not_mix(animals, animal_symnet, toy, toy_model, tmp_path):
    with pytest.raises(SymNetError, match="another kind of labels"):
        symnet_fast.evaluate(toy_model, animals.multi, features=animals.features)
    with pytest.raises(SymNetError, match="`unseen_share` does not apply"):
        symnet_fast.score(animal_symnet, animals.features, out=tmp_path / "s.csv", unseen_share=0.5)
    with pytest.raises(SymNetError, match="need multi-attribute data"):
        symnet_fast.train(toy.labels, features=toy.features, out=tmp_path / "m", settings={"orthogonality_weight": 1})
    with pytest.warns(SymNetWarning, match="give `separator"):
        symnet_fast.check_data(write_table(tmp_path / "t.csv", animals.multi_rows))


@pytest.mark.parametrize(
    ("preset", "attributes", "pairs", "lambdas"),
    [("apy", 64, 72, (5e-2, 1e-3, 1, 5e-2, 1, 5e-2, 1)), ("sun", 102, 200, (8e-3, 1e-3, 1, 0.3, 5e-2, 6e-2, 0.6))],
)
def test_a_preset_weighs_means_as_table_viii_weighs_sums(preset, attributes, pairs, lambdas):
    weights = find_recipe(preset, "attributes").weights
    symmetry, axiom, attribute, object_, triplet, of_symmetry, of_correlation = lambdas
    summed = [weights.symmetry, weights.closure, weights.invertibility, weights.attribute, weights.triplet]
    assert summed == pytest.approx([attributes * weight for weight in (symmetry, axiom, axiom, attribute, triplet)])
    assert weights.symmetry_triplet == pytest.approx(pairs * triplet * of_symmetry)
    assert (weights.object, weights.correlation_triplet) == pytest.approx((object_, triplet * of_correlation))


@pytest.mark.filterwarnings("ignore::symnet_fast.SymNetWarning")
def test_a_presets_checkpoint_keeps_its_weights_and_refuses_another_preset(animals, tmp_path):
    def stop(row):
        raise KeyboardInterrupt

    released = {"symmetry_weight": 0.05, "attribute_weight": 1.0, "triplet_weight": 1.0}
    options = {"classes": animals.classes, "features": animals.features, "out": tmp_path / "m", "epochs": 2}
    with pytest.raises(KeyboardInterrupt):
        symnet_fast.train(animals.labels, preset="apy", settings=released, on_epoch=stop, **options)
    with pytest.raises(SymNetError, match="belongs to another run"):
        symnet_fast.train(animals.labels, preset="sun", resume=True, **options)
    record = symnet_fast.train(animals.labels, preset="apy", resume=True, **options).training_record
    assert released.items() <= record["settings"].items() and len(record["history"]) == 2


def test_a_regression_ranks_the_attributes_that_have_few_images(tmp_path):
    random = np.random.default_rng(0)
    present = random.random((3300, 12)) < np.repeat([0.3, 0.03], 6)
    features = present @ random.normal(size=(12, 200)) * 0.17 + random.normal(size=(3300, 200))
    table = {"attributes": ["|".join(f"a{a}" for a in np.flatnonzero(row)) for row in present]}
    table["split"] = ["train"] * 500 + ["val"] * 300 + ["test"] * 2500
    options = {"features": features.astype(np.float32), "out": tmp_path / "m", "epochs": 12}
    blended, plain = (symnet_fast.train(table, settings={"linear_head": is_on}, **options) for is_on in (True, False))
    refitted = symnet_fast.train(table, refit=True, **options)
    maucs = [
        symnet_fast.evaluate(model, table, features=options["features"])["mauc"] for model in (plain, blended, refitted)
    ]
    assert maucs[0] + 0.01 < maucs[1] < maucs[2] and plain.linear_attributes is None
    rows = torch.from_numpy(options["features"][:5])
    torch.testing.assert_close(
        symnet_fast.Scorer(blended).log_probabilities(rows)[0], blended(rows)[0], atol=1e-4, rtol=1e-4
    )
