"""The logits that a backbone's text tower adds to the scores."""

from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image
from reading import read_dataset
from support import random_model, relative_error
from tiny_backbones import save_backbone, transformers

import symnet_fast
from symnet_fast import Scorer, SymNetWarning
from symnet_fast.backbones import text_tower
from symnet_fast.runtime.queries import Query
from symnet_fast.sources.opening import open_features
from symnet_fast.training.validation import PairValidation

CPU, SIGLIP = torch.device("cpu"), "google/siglip-base-patch16-224"


def with_text(model, width=8):
    model.text_vectors = 3 * torch.randn(len(model.attributes) + len(model.objects), width)
    model.text_weights = torch.tensor([0.5, 2.0])
    return model


def test_a_pair_gains_its_two_names_logits_on_every_path(tmp_path):
    model, features = random_model(head_share=0.5), torch.randn(9, 12)
    plain = model.pair_scores(features, "open").log()
    with_text(model).save(tmp_path / "m")
    logits = (features[:, :8] / features[:, :8].norm(dim=1, keepdim=True)) @ model.text_vectors.T
    wanted = (plain + 0.5 * logits[:, :5, None] + 2 * logits[:, None, 5:]).flatten(1).softmax(dim=1)
    torch.testing.assert_close(symnet_fast.load(tmp_path / "m").pair_scores(features, "open").flatten(1), wanted)
    torch.testing.assert_close(Scorer(model).top_pairs(features, 3, "open").scores, wanted.topk(3).values)
    found = Query(model, ["a3"], world="open").matching("o1")(features)
    torch.testing.assert_close(found.float(), wanted[:, 3 * 4 + 1].log(), atol=1e-4, rtol=1e-4)
    model = with_text(random_model(head_share=0.5, scoring="sigmoid"))
    model.multi_attribute = True  # so a query computes only its own attributes
    torch.testing.assert_close(Query(model, ["a3"]).matching(None)(features), model(features)[0][:, 3])


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("format", ["torchscript", "torchscript-portable", "onnx"])
def test_an_export_holds_it(format, tmp_path):
    pytest.importorskip("onnxruntime")
    assert symnet_fast.export(with_text(random_model()), tmp_path / "m", format=format).error < 1e-4


@pytest.mark.parametrize(("attributes", "objects"), [(1, 3), (5, 4), (40, 90), (300, 7), (115, 245)])
def test_a_sample_of_captions_recovers_every_name(attributes, objects, monkeypatch):
    parts, asked = (torch.randn(attributes, 6), torch.randn(objects, 6)), []

    def captions(_, pairs, __):
        asked.extend(pairs)
        return torch.stack([parts[0][a] + parts[1][o] + 5 for a, o in pairs])

    monkeypatch.setattr(text_tower, "caption_vectors", captions)
    got = text_tower.name_vectors("any", range(attributes), range(objects), CPU)
    torch.testing.assert_close(got, torch.cat([part - part.mean(dim=0) for part in parts]), rtol=0, atol=1e-4)
    assert len(asked) == len(set(asked)) <= max(1024, 4 * max(attributes, objects))


def test_validation_rows_choose_the_weights(toy):
    data = read_dataset(toy.labels, open_features(toy.features), default_split="train")
    train, val = data.only("train"), data.only("val")
    features = torch.from_numpy(train.features).float()
    centres = [
        features[torch.from_numpy(labels == i)].mean(0)
        for labels in (train.attribute, train.object)
        for i in np.unique(labels)
    ]
    validation, results = PairValidation(val, torch.from_numpy(train.pair_counts()).float(), False, CPU), []
    for vectors in (10 * torch.stack(centres), torch.zeros(len(centres), features.shape[1])):
        model = random_model(0, len(data.attributes), len(data.objects), feature_dim=features.shape[1])
        model.gamma.fill_(1)
        model.known_pairs.fill_(True)
        results.append((validation.calibrate(model, vectors)["validation"]["auc"], model.text_weights.tolist()))
        assert validation.figures(model)["auc"] == pytest.approx(
            results[-1][0], abs=1e-6
        )  # the model holds what was chosen
    (telling, telling_weights), (empty, empty_weights) = results
    assert min(telling_weights) > 0 and empty_weights == [0, 0] and telling > empty + 0.3


def test_a_tower_with_no_tokenizer_is_left_out_with_a_warning(photos, tmp_path):
    save_backbone("clip", tmp_path)
    options = {"backbone": str(tmp_path), "out": tmp_path / "m", "epochs": 1}
    with pytest.warns(SymNetWarning, match="training without the text prior: cannot load the text tower"):
        assert symnet_fast.train(photos.labels, **options).text_vectors is None
    assert symnet_fast.train(photos.labels, settings={"text_prior": False}, **options).text_vectors is None


def test_the_accurate_choice_gives_siglips_own_logits_and_keeps_its_names(test_data, tmp_path):
    pairs, photos = (
        list(product(["Navy Blue", "Red"], ["Shirts", "Watches"])),
        sorted((test_data / "fashion/photos").iterdir())[:4],
    )
    rows = {
        "image": list(map(str, photos * 2)),
        "attribute": [a for a, _ in pairs] * 2,
        "object": [o for _, o in pairs] * 2,
    }
    rows["split"] = ["train"] * 3 + ["val"] * 5
    model = symnet_fast.train(rows, backbone="accurate", out=tmp_path / "m", epochs=1, refit=True)
    assert (model.backbone.name, model.feature_dim, model.text_vectors.shape) == (SIGLIP, 5 * 768, (4, 768))
    symnet_fast.extract(photos[0], like=model, out=tmp_path / "f.npy", precision="fp32")
    image = torch.nn.functional.normalize(torch.from_numpy(np.load(tmp_path / "f.npy")[:, :768]))

    network, processor = (
        transformers.AutoModel.from_pretrained(SIGLIP),
        transformers.AutoProcessor.from_pretrained(SIGLIP),
    )
    captions = [f"a photo of {a} {o}." for a, o in pairs]
    with torch.no_grad():
        inputs = processor(text=captions, images=Image.open(photos[0]), padding="max_length", return_tensors="pt")
        wanted = network(**inputs).logits_per_image.view(2, 2).double()
    wanted = torch.cat([wanted.mean(dim=1), wanted.mean(dim=0)]) - wanted.mean()
    assert relative_error((image @ model.text_vectors.T)[0], wanted) < 1e-3
