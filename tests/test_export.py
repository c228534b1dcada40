import json
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support import random_model, relative_error

import symnet_fast
from symnet_fast import Scorer, SymNetError
from symnet_fast.exporting import torchscript
from symnet_fast.exporting.formats import FORMATS

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
DATA = Path(__file__).with_name("data")
TORCHSCRIPT = ["torchscript", "torchscript-portable"]


@pytest.fixture(scope="module", params=TORCHSCRIPT)
def scripted(request, tmp_path_factory):
    path, model = tmp_path_factory.mktemp("export") / "model.pt", random_model(attributes=7, objects=400)
    symnet_fast.export(model, path, format=request.param)
    return path, model.double()


def assert_scores_like(model, features, rmd, scores, attributes, objects, world="closed"):
    exact = model.double().pair_scores(features, world)
    best = exact.flatten(1).topk(scores.shape[1]).values
    assert relative_error(rmd, model.rmd(features), floor=model.embed(features).norm()) < 1e-5
    assert relative_error(scores, best) < 1e-5
    assert relative_error(exact[torch.arange(len(features))[:, None], attributes.cpu(), objects.cpu()], best) < 1e-5


@pytest.mark.parametrize("images", [0, 1, 2100])
def test_every_method_matches_the_reference_at_any_batch_size(scripted, images):
    (path, model), features = scripted, torch.randn(images, 12)
    module, attribute = torch.jit.load(path), torch.randint(7, (images,))
    for world in ("closed", "open", "closed", "open"):  # TorchScript recompiles a method after its first calls
        assert_scores_like(model, features, module.rmd(features), *module.top_pairs(features, 3, world), world)
    for got, wanted in zip(module(features.double()), model(features), strict=True):
        assert relative_error(got, wanted) < 1e-5
    f = model.embed(features)
    assert relative_error(module.embed(features), f) < 1e-5
    assert relative_error(module.couple(f, attribute), model.couple(f, attribute)) < 1e-5
    assert relative_error(module.decouple(f, attribute.int()), model.decouple(f, attribute)) < 1e-5


def test_the_file_describes_itself_and_holds_plain_weights(scripted):
    path, model = scripted
    extra = {"symnet_fast.json": ""}
    module = torch.jit.load(path, _extra_files=extra)
    facts = json.loads(extra["symnet_fast.json"])
    assert (facts["format_version"], facts["input"], facts["input_shape"]) == (1, "features", [12])
    assert facts["attributes"] == module.attributes == model.attributes and module.objects == model.objects
    assert module.top_pairs(torch.randn(2, 12)).scores.shape == (2, 5)
    module.save(str(again := path.with_name("again.pt")))  # now that it has packed them
    sizes = [
        sorted(i.file_size for i in zipfile.ZipFile(p).infolist() if "/data/" in i.filename) for p in (path, again)
    ]
    assert sizes[0] == sizes[1]


def test_a_bad_row_spoils_only_itself(scripted):
    features = torch.randn(3, 12)
    features[1, 4] = torch.nan
    scores, attributes, _ = torch.jit.load(scripted[0]).top_pairs(features, 2)
    assert scores.isnan().all(1).tolist() == (attributes == -1).all(1).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.rmd(torch.ones(3, 11)), r"rows of shape \[12\], got the shape \[3, 11\]"),
        (lambda m: m.rmd(torch.ones(12)), r"rows of shape \[12\]"),
        (lambda m: m.rmd(torch.ones(3, 12, dtype=torch.int32)), "floating point"),
        (lambda m: m.top_pairs(torch.ones(3, 12), 2801, "open"), "k must be from 1 to 2800"),
        (lambda m: m.top_pairs(torch.ones(3, 12), 1, "wide"), "unknown world 'wide'"),
        (lambda m: m.couple(torch.ones(2, 20), torch.tensor([1])), "must be 2 integer indices"),
        (lambda m: m.couple(torch.ones(1, 20), torch.tensor([-1])), "from 0 to 6|out of range"),
    ],
)
def test_bad_input_is_an_error(scripted, call, message):
    with pytest.raises((torch.jit.Error, RuntimeError), match=message):
        call(torch.jit.load(scripted[0]))


def test_threads_can_share_a_loaded_export(scripted):
    module, batches = torch.jit.load(scripted[0]), torch.randn(24, 9, 12)
    with ThreadPoolExecutor(4) as pool:
        together = torch.stack(list(pool.map(module.rmd, batches)))
    assert relative_error(together, torch.stack([scripted[1].rmd(batch) for batch in batches])) < 1e-5


def test_the_weights_follow_a_change_of_device(scripted):
    module = torch.jit.load(scripted[0])
    assert module.to("meta").rmd(torch.ones(3, 12)).device.type == "meta"


@pytest.mark.hardware
@pytest.mark.job
@pytest.mark.parametrize("variable", ["", "torch"])
def test_the_same_file_runs_on_a_gpu(scripted, monkeypatch, variable):
    monkeypatch.setenv("SYMNET_GPU_BACKEND", variable)
    (path, model), features = scripted, torch.randn(9, 12)
    features[3] *= 1e6
    for module in (torch.jit.load(path, "cuda"), torch.jit.load(path).to("cuda")):
        errors = (module.rmd(features).cpu() - model.rmd(features)).norm(dim=1) / model.embed(features).norm(dim=1)
        assert errors.max() < 1e-3
        if hasattr(module, "set_gpu_precision"):
            module.set_gpu_precision("fp32")
        assert_scores_like(model, features[:3], module.rmd(features[:3]), *module.top_pairs(features[:3]))


def test_only_the_fused_format_needs_this_package(scripted):
    program = "import sys, torch; print(torch.jit.load(sys.argv[1]).top_pairs(torch.ones(2, 12), 3).scores.shape)"
    run = subprocess.run([sys.executable, "-c", program, scripted[0]], capture_output=True, text=True, check=False)
    fused = hasattr(torch.jit.load(scripted[0]), "set_gpu_precision")
    assert "Unknown builtin op: symnet_fast::" in run.stderr if fused else "[2, 3]" in run.stdout


@pytest.mark.parametrize("name", ["export_v1.pt", "export_portable_v1.pt"])
def test_an_export_of_format_1_still_gives_its_results(name):
    expected = json.loads((DATA / "model_v1.json").read_text())
    module, features = torch.jit.load(DATA / name), torch.tensor(expected["features"])
    top = module.top_pairs(features, 2)
    torch.testing.assert_close(module.rmd(features), torch.tensor(expected["rmd"]))
    torch.testing.assert_close(top.scores, torch.tensor(expected["scores"]))
    assert (top.attributes.tolist(), top.objects.tolist()) == (expected["attributes"], expected["objects"])


def test_onnx(tmp_path):
    onnxruntime, model = pytest.importorskip("onnxruntime"), random_model(scoring="sigmoid")
    assert symnet_fast.export(model, tmp_path / "m.onnx", top_k=3, world="open").format == "onnx"
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    facts = json.loads(session.get_modelmeta().custom_metadata_map["symnet_fast"])
    assert (facts["objects"], facts["top_k"], facts["world"]) == (model.objects, 3, "open")
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]
    for images in (0, 1, 2, 2501):  # the last takes three chunks, and repeats a row
        features = torch.randn(images, 12)
        outputs = session.run(["rmd", "scores", "attributes", "objects"], {"features": features.numpy()})
        assert_scores_like(model, features, *map(torch.from_numpy, outputs), "open")
    features[1, 0] = torch.nan
    (attributes,) = session.run(["attributes"], {"features": features[:3].numpy()})
    assert (attributes == -1).all(1).tolist() == [False, True, False]


def test_aoti(tmp_path):
    model = random_model()
    symnet_fast.export(model, tmp_path / "m.pt2")
    compiled = torch._inductor.aoti_load_package(tmp_path / "m.pt2")
    assert json.loads(compiled.get_metadata()["symnet_fast"])["attributes"] == model.attributes
    for images in (0, 1, 2, 2501):
        features = torch.randn(images, 12)
        assert_scores_like(model, features, *compiled(features), "open")


@pytest.mark.parametrize("output", ["rmd", "scores", "attributes", "objects", "attribute_scores", "object_scores"])
def test_a_wrong_export_never_replaces_the_file(tmp_path, monkeypatch, output):
    def load_with_a_fault(*arguments, load=torchscript.load):
        return lambda inputs: (right := load(*arguments)(inputs)) | {output: right[output].flip(1)}

    symnet_fast.export(random_model(seed=1), tmp_path / "m.pt")
    earlier = (tmp_path / "m.pt").read_bytes()
    monkeypatch.setitem(FORMATS, "torchscript", FORMATS["torchscript"]._replace(load=load_with_a_fault))
    with pytest.raises(SymNetError, match="differs from the scorer"):
        symnet_fast.export(random_model(), tmp_path / "m.pt")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]


def test_exporting_leaves_the_model_alone(tmp_path):
    model, features = random_model().train().requires_grad_(), torch.randn(4, 12)
    before = Scorer(model).rmd(features)
    symnet_fast.export(model, tmp_path / "m.pt")
    assert model.training and torch.equal(Scorer(model).rmd(features), before)
    torch.testing.assert_close(torch.jit.load(tmp_path / "m.pt").rmd(features), before)
