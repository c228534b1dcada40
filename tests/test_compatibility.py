"""Programs and pickles of a release keep working. tests/embedding/released_use.h does the same for the C++ header."""

import gzip
import io
import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from public_surface import describe

import symnet_fast
from symnet_fast.backbones.backbone import Backbone
from symnet_fast.model.config import BackboneRecord

DATA = Path(__file__).with_name("data")
RELEASED = json.loads((DATA / "surface_0.1.0.json").read_text())
FEATURES = np.load(DATA / "features.npy")[:3]
# The defaults that have changed, of which CHANGELOG.md tells, or that depend on whether the option was given.
NOW_UNSET = {"backbone": "facebook/dinov2-small", "resize": "stretch", "world": "closed"}
KEEP_THEIR_DEFAULTS = ("symnet_fast.Scorer.", "symnet_fast.SymNet.")


@pytest.mark.parametrize("section", RELEASED)
def test_nothing_released_has_changed_and_what_is_new_is_optional(section):
    today = json.loads(json.dumps(describe()[section]))
    for name, released in RELEASED[section].items():
        for option, facts in released.items():
            former = isinstance(facts, dict) and NOW_UNSET.get(option.removeprefix("--"))
            if former and facts["default"].strip("'") == former and not name.startswith(KEEP_THEIR_DEFAULTS):
                assert today[name][option]["default"] == "None"
                today[name][option]["default"] = facts["default"]
        assert {key: today[name].get(key) for key in released} == released, name
        added = [facts for key, facts in today[name].items() if key not in released and isinstance(facts, dict)]
        assert not [facts for facts in added if facts.get("required") or facts["default"] == "required"], name


@pytest.mark.parametrize("imports", ["torch, symnet_fast", "symnet_fast, torch"])
def test_importing_the_package_defines_the_operators(imports):
    program = f"import sys, {imports}; print(torch.jit.load(sys.argv[1]).top_pairs(torch.ones(2, 4), 1)[0].shape)"
    assert "[2, 1]" in subprocess.check_output([sys.executable, "-P", "-c", program, DATA / "export_v1.pt"], text=True)


@pytest.fixture(scope="module")
def pickles():
    """Each is an object's pickle, the method to call, and what that gave under the release."""
    return pickle.loads(gzip.decompress((DATA / "pickles_0.1.0.pkl.gz").read_bytes()))


@pytest.mark.parametrize(
    "name",
    [
        *(f"scorer {kind}" for kind in ("cpu", "torch", "fp16", "fp64", "l1", "linear")),
        *("class scorer", "class scorer with symnet", "estimator", "symnet"),
    ],
)
def test_a_pickle_of_the_release_gives_its_results_and_pickles_again(pickles, name):
    stored, calls = pickles[name]
    for restored in (first := pickle.loads(stored), pickle.loads(pickle.dumps(first))):
        for method, arguments, wanted in calls:
            got = getattr(restored, method)(*arguments)
            torch.testing.assert_close(got, wanted, **{"rtol": 1e-2, "atol": 1e-2} if "fp16" in name else {})


@pytest.fixture(scope="module")
def pickles_of_format_4():
    return pickle.loads(gzip.decompress((DATA / "pickles_model_v4.pkl.gz").read_bytes()))


def test_scorers_and_models_from_the_time_of_format_4_give_their_results_and_pickle_again(pickles_of_format_4):
    for name, (stored, calls) in pickles_of_format_4["objects"].items():
        for restored in (first := pickle.loads(stored), pickle.loads(pickle.dumps(first))):
            for method, arguments, wanted in calls:
                got = getattr(restored, method)(*arguments)
                if isinstance(wanted, str):
                    assert got == wanted, name
                else:
                    torch.testing.assert_close(got, wanted, **{"rtol": 1e-2, "atol": 1e-2} if "int8" in name else {})


@pytest.mark.filterwarnings("ignore:no .* is accepted")
def test_taggers_from_the_time_of_format_4_give_their_tags_and_pickle_again(pickles_of_format_4):
    for name, (stored, wanted) in pickles_of_format_4["taggers"].items():
        for restored in (first := pickle.loads(stored), pickle.loads(pickle.dumps(first))):
            got = [(tag.attribute, tag.object, tag.score, tag.unknown) for tag in restored(FEATURES)]
            assert got == [(a, o, pytest.approx(score, abs=1e-3), unknown) for a, o, score, unknown in wanted], name


def test_new_pickles_name_one_function_and_no_class():
    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    named = set()
    model, of_classes = (symnet_fast.load(DATA / f"{name}.safetensors") for name in ("model_v4", "zero_shot_v3"))
    tagger = symnet_fast.Tagger(model, pairs={"attribute": ["red"], "object": ["cap"]})
    scorers = symnet_fast.Scorer(model), symnet_fast.zsl.ClassScorer(of_classes, candidates=["cat", "ant"])
    tagger, _, class_scorer = Recorder(io.BytesIO(pickle.dumps([tagger, *scorers]))).load()
    assert named == {"symnet_fast.pickling.rebuilt"}
    assert {(tag.attribute, tag.object) for tag in tagger(FEATURES)} == {("red", "cap")}
    assert class_scorer.classes == ["ant", "cat"]


def test_a_pickled_record_of_the_release_gains_the_later_fields():
    record, released = BackboneRecord("example/tiny", 8, [0.5] * 3, [0.25] * 3), object.__new__(BackboneRecord)
    vars(released).update(record.stored())
    assert "stages" not in vars(released) and pickle.loads(pickle.dumps(released)) == record


@pytest.mark.parametrize("pooling", ["image", "box"])
def test_a_feature_cache_of_format_1_is_still_found(pooling, feature_cache, tmp_path, monkeypatch):
    """The backbone here cannot run, so its features can only come from the cache."""
    record = BackboneRecord("example/tiny", 8, [0.5] * 3, [0.25] * 3, "stretch", [1.5, -2], pooling, jpeg_margin=1)
    backbone = Backbone(record, None)
    backbone.feature_dim = 3
    monkeypatch.setenv("SYMNET_ENGINE", "torch")
    monkeypatch.setattr("symnet_fast.backbones.engines.load_backbone", lambda *_, **__: backbone)
    shutil.copytree(DATA / "cache_v1", feature_cache)
    symnet_fast.extract(feature_cache / f"{pooling}.csv", out=tmp_path / "f.npy")
    assert np.load(tmp_path / "f.npy").tolist() == [{"image": [1, 2, 3], "box": [4, 5, 6]}[pooling]]
