"""Models that hold their backbone's weights. The networks are tiny and random."""

import json
import pickle
import socket
from dataclasses import replace

import numpy as np
import pytest
import safetensors
import torch
from PIL import Image
from support import random_model, read_records, relative_error, write_table

import symnet_fast
from symnet_fast import SymNetError, Tagger, zsl
from symnet_fast.backbones import towers
from symnet_fast.backbones.own_weights import with_own_weights
from symnet_fast.model.config import BackboneRecord

timm = pytest.importorskip("timm")

SIDE = 32


def network_of(seed, architecture="test_efficientnet", **options):
    torch.manual_seed(seed)
    network = timm.create_model(architecture, num_classes=0, **options)
    with torch.no_grad():
        for _ in range(30):  # so that BatchNorm keeps the features from vanishing
            network(torch.randn(8, 3, SIDE, SIDE))
    return network.eval()


def model_on(network):
    mean, std = (list(network.pretrained_cfg[name]) for name in ("mean", "std"))
    spec = with_own_weights(network, BackboneRecord("", SIDE, mean, std, jpeg_margin=1))
    model = random_model(feature_dim=spec.feature_dim)
    model.backbone, model.backbone_weights = spec.record, spec.weights
    return model


def pixels_of(photos):
    paths = sorted(photos.folder.iterdir())
    return torch.from_numpy(np.stack([Image.open(path).resize((SIDE, SIDE), Image.BICUBIC) for path in paths]))


def features_of(network, photos):
    mean, std = (torch.tensor(network.pretrained_cfg[name]) for name in ("mean", "std"))
    return network(((pixels_of(photos) / 255 - mean) / std).permute(0, 3, 1, 2)).detach()


def extract(model, photos, out, **options):
    engine = symnet_fast.extract(photos.labels, like=model, out=out, precision="fp32", **options).engine
    return torch.from_numpy(np.load(out)), engine


def version_of(path):
    with safetensors.safe_open(path, "pt") as file:
        return json.loads(file.metadata()["symnet_fast"])["format_version"]


@pytest.fixture(scope="module")
def network():
    return network_of(0)


@pytest.fixture(scope="module")
def model(network, tmp_path_factory):
    path, model = tmp_path_factory.mktemp("own") / "m", model_on(network)
    model.attributes[:3], model.objects[:2] = "rgb", ("half", "full")
    model.save(path)
    return path


def test_such_a_model_is_saved_as_it_was_loaded(model, tmp_path):
    symnet_fast.load(model).save(tmp_path / "again")
    assert version_of(model) == 5
    assert (tmp_path / "again").read_bytes() == model.read_bytes()


@pytest.mark.parametrize("engine", ["torch", "openvino"])
def test_the_caches_keep_two_networks_of_one_architecture_apart(engine, network, photos, tmp_path, monkeypatch):
    """They differ so little that their probes agree."""
    monkeypatch.setenv("SYMNET_ENGINE", engine)
    twin = network_of(0)
    twin.bn2.weight.data *= 1.0003
    for own in (network, twin, network):
        features, ran = extract(model_on(own), photos, tmp_path / "f.npy")
        assert ran == engine and relative_error(features, features_of(own, photos).double()) < 2e-5
    with pytest.raises(SymNetError, match=r"came from test_efficientnet@.* but the model was trained on test_eff"):
        symnet_fast.score(model_on(twin), tmp_path / "f.npy", out=tmp_path / "t.csv")


@pytest.mark.filterwarnings("ignore:.*images count as unseen")
def test_every_way_of_tagging_runs_its_weights_with_no_download(model, network, photos, tmp_path, monkeypatch):
    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect"), (towers, "downloaded_first")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("it looked for a download"))
    paths, features = sorted(photos.folder.iterdir()), features_of(network, photos)
    tagger = Tagger(model, precision="fp32")
    wanted = pytest.approx([tag.score for tag in tagger(features)], abs=1e-4)
    symnet_fast.score(model, photos.folder, out=tmp_path / "t.jsonl", top_k=1, precision="fp32")
    batch_scorer = pickle.loads(pickle.dumps(symnet_fast.BatchScorer(model, top_k=1, precision="fp32")))
    assert [record["score"] for record in read_records(tmp_path / "t.jsonl")] == wanted
    assert batch_scorer({"image": list(map(str, paths))})["score"].to_pylist() == wanted
    assert [tag.score for tag in pickle.loads(pickle.dumps(tagger))(paths)] == wanted
    assert [own["pairs"][0]["score"] for own in symnet_fast.predict(model, paths, precision="fp32")] == wanted
    extract(model, photos, tmp_path / "f.npy")
    of_photos = symnet_fast.evaluate(model, photos.labels, precision="fp32")
    assert of_photos == symnet_fast.evaluate(model, photos.labels, features=tmp_path / "f.npy", precision="fp32")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_an_export_holds_them(model, network, photos, tmp_path):
    symnet_fast.export(model, tmp_path / "m.pt", input="pixels")
    wanted = symnet_fast.load(model).double().rmd(features_of(network, photos)).detach()
    assert relative_error(torch.jit.load(tmp_path / "m.pt").rmd(pixels_of(photos)), wanted) < 1e-4


def test_a_transformer_is_rebuilt_at_its_own_size(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("SYMNET_ENGINE", "torch")
    network = network_of(0, "test_vit", img_size=SIDE)
    features, _ = extract(model_on(network), photos, tmp_path / "f.npy")
    assert relative_error(features, features_of(network, photos).double()) < 1e-5


@pytest.mark.filterwarnings("ignore::symnet_fast.SymNetWarning")
def test_a_zero_shot_model_keeps_its_symnets_weights(network, photos, tmp_path):
    symnet = model_on(network)
    symnet.multi_attribute, symnet.architecture = True, replace(symnet.architecture, attribute_scoring="sigmoid")
    names = [f"{a} {o}" for a in "rgb" for o in ("half", "full")]
    flags = [(name, *(int(number >> bit & 1) for bit in range(5))) for number, name in enumerate(names, start=11)]
    classes = write_table(tmp_path / "c.csv", flags, ("class", *symnet.attributes))
    rows = [(photos.labels.parent / image, f"{a} {o}", "train") for _, image, a, o, _ in photos.rows]
    table = write_table(tmp_path / "t.csv", rows, ("image", "class", "split"))
    zsl.train(table, classes=classes, method="dap", symnet=symnet, out=tmp_path / "z", precision="fp32")
    features, _ = extract(tmp_path / "z", photos, tmp_path / "f.npy", cache=False)
    assert version_of(tmp_path / "z") == 4 and relative_error(features, features_of(network, photos).double()) < 2e-5


def test_mistakes_are_named(model, photos, monkeypatch):
    monkeypatch.setenv("SYMNET_ENGINE", "torch")
    photo, loaded = photos.folder / "000.png", symnet_fast.load(model)
    with pytest.raises(SymNetError, match="holds its backbone's weights, so `backbone` does not apply"):
        Tagger(model, backbone=photos.backbone)
    loaded.backbone_weights.popitem()
    loaded.backbone_weights.popitem()
    with pytest.raises(SymNetError, match="has no network 'test_efficientnet' that fits the model's weights"):
        symnet_fast.predict(loaded, photo)
    loaded.backbone_weights.clear()  # as in a model that was trained on its extracted features
    with pytest.raises(SymNetError, match="whose weights another model holds"):
        symnet_fast.predict(loaded, photo)


def test_a_file_cannot_name_a_download_as_its_architecture(model, tmp_path):
    loaded = symnet_fast.load(model)
    loaded.backbone = replace(loaded.backbone, name=f"hf-hub:someone/{loaded.backbone.name}")
    loaded.save(tmp_path / "m")
    with pytest.raises(SymNetError, match=r"is damaged.*names no architecture"):
        symnet_fast.load(tmp_path / "m")
