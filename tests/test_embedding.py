"""Builds the C++ example and a test program as an outside project, against the installed package."""

import csv
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from support import calibrated, cmake_build, random_grouped_model, random_model, run, write_table

import symnet_fast
from symnet_fast.ops.weights import PRECISIONS

DATA = Path(__file__).with_name("data")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the checks use GNU tools")


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return cmake_build(DATA.with_name("embedding"), tmp_path_factory.mktemp("embedding"))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.hardware, pytest.mark.job])])
def test_the_example_writes_what_python_does(build, tmp_path, device):
    model = random_model()
    model.attributes[0], model.objects[1] = 'navy, "deep"', "crème brûlée"
    np.save(features := tmp_path / "f.npy", torch.randn(8200, 12).numpy())
    symnet_fast.export(model, tmp_path / "m.pt")
    symnet_fast.score(model, features, out=tmp_path / "python.csv")
    done = run(build / "example" / "score_features", tmp_path / "m.pt", features, device)
    got = list(csv.reader(done.stdout.splitlines()))
    wanted = list(csv.reader((tmp_path / "python.csv").read_text(encoding="utf-8").splitlines()))
    assert len(got) == len(wanted) == 1 + 5 * 8200 and got[0] == wanted[0]
    scores = [np.array([row[4] for row in rows[1:]], float) for rows in (got, wanted)]
    np.testing.assert_allclose(*scores, atol=1e-6 if device == "cpu" else 2e-3)
    same_names = np.mean([a[:4] == b[:4] for a, b in zip(got, wanted, strict=True)])
    assert same_names == 1 if device == "cpu" else same_names > 0.99  # fp16 swaps near ties


def test_the_program_keeps_the_operators_and_links_no_python(build):
    libraries = [line.split()[0] for line in run("ldd", build / "example" / "score_features").stdout.splitlines()]
    assert "libsymnet_fast_ops.so" in libraries
    assert not [name for name in libraries if "python" in name]


@pytest.mark.parametrize(
    ("program", "name", "printed"),
    [
        ("check_scorer", "export_v1.pt", "ok, fused"),
        ("check_scorer", "export_portable_v1.pt", "ok, portable"),
        ("without_operators", "export_portable_v1.pt", "ok, portable"),
        ("without_operators", "export_v1.pt", "needs the operator library; link SymNetFast::SymNetFast"),
        ("check_scorer", "export_zero_shot_v1.pt", "ok, classes, fused"),
        ("without_operators", "export_zero_shot_v1.pt", "needs the operator library"),
        ("check_scorer", "model_v1.safetensors", "is not a symnet_fast TorchScript export"),
        ("check_scorer", "absent.pt", "cannot open"),
    ],
)
def test_the_class_opens_released_files_and_explains_others(build, program, name, printed):
    assert printed in run(build / program, DATA / name).stdout


@pytest.mark.parametrize(("name", "kernels"), [("zero_shot_v1", "portable"), ("zero_shot_symnet_v1", "fused")])
def test_the_class_names_the_classes_that_python_does(build, tmp_path, name, kernels):
    symnet_fast.export(model := symnet_fast.load(DATA / f"{name}.safetensors"), tmp_path / "m.pt")
    *lines, verdict = run(build / "check_scorer", tmp_path / "m.pt").stdout.splitlines()
    features = np.sin(np.arange(16 * model.feature_dim) ** 2).reshape(16, -1)  # as in check_scorer.cpp
    wanted = [each for tag in symnet_fast.Tagger(model)(features, top_k=2) for each in tag.ranked]
    assert verdict == f"ok, classes, {kernels}"
    assert [line.split()[0] for line in lines] == [tag.object for tag in wanted]
    assert [float(line.split()[1]) for line in lines] == pytest.approx([tag.score for tag in wanted], abs=1e-4)


def test_the_class_takes_the_cpu_precision_or_says_why_not(build, tmp_path):
    symnet_fast.export(model := random_model(head_share=0.5), tmp_path / "m.pt")
    features = np.sin(np.arange(16 * 12) ** 2).reshape(16, -1)  # as in check_scorer.cpp
    for precision in ("int8", "bf16"):
        got = np.array(run(build / "check_scorer", tmp_path / "m.pt", precision).stdout.split(), np.float32)
        assert np.array_equal(got, symnet_fast.Scorer(model, precision=precision).top_pairs(features, 1).scores[:, 0])
    assert "cpu_precision must be" in run(build / "check_scorer", tmp_path / "m.pt", "fp16").stdout
    for name in ("export_v1.pt", "export_portable_v1.pt"):
        assert "runs only in fp32 on the CPU" in run(build / "check_scorer", DATA / name, "int8").stdout


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_truncated_foreign_or_newer_export_is_a_clear_error(build, tmp_path):
    (tmp_path / "truncated").write_bytes((DATA / "export_v1.pt").read_bytes()[:5000])
    torch.jit.script(torch.nn.Linear(2, 2)).save(str(tmp_path / "foreign"))
    with zipfile.ZipFile(DATA / "export_v1.pt") as source, zipfile.ZipFile(tmp_path / "newer", "w") as target:
        for name in source.namelist():
            content = source.read(name).replace(b"symnet_fast.pack(", b"symnet_fast.pack_better(")
            target.writestr(name, b"2" if name.endswith("symnet_fast_version") else content)
    messages = {"truncated": "is truncated", "foreign": "is not a symnet_fast", "newer": "version 2 and this release"}
    for name, message in messages.items():
        assert message in run(build / "check_scorer", tmp_path / name).stdout


def assert_printed_tags(printed, tags):
    """`printed` is check_tagger's."""
    wanted = [(group, own) for tag in tags for group, part in (tag.groups or {"": tag}).items() for own in part.ranked]
    lines = printed.splitlines()
    assert len(lines) == len(wanted), printed
    fields = ("score", "attribute_score", "object_score", "unseen", "unknown", "accepted", "attribute_accepted")
    for cells, (group, tag) in zip(csv.reader(lines), wanted, strict=True):
        assert cells[:3] == [group, tag.attribute or "", tag.object]
        values = [getattr(tag, field) for field in (*fields, "object_accepted")]
        assert [float(cell) if cell else None for cell in cells[3:]] == [
            None if value is None else pytest.approx(float(value), abs=2e-4) for value in values
        ]


def waves(width):
    return np.sin(np.arange(3 * width) ** 2).reshape(3, -1)  # as in check_tagger.cpp


def test_the_tagger_takes_pythons_options_and_gives_its_tags(build, tmp_path):
    model, path, tagger = calibrated(random_model(head_share=0.5)), tmp_path / "m.pt", build / "check_tagger"
    symnet_fast.export(model, path, target_precision=0.5)
    names = [("a0", "o0"), ("a1", "o1"), ("a2", "o1"), ("a4", "o3")]
    pairs = write_table(tmp_path / "pairs.csv", names, ("attribute", "object"))
    for word, option in {
        "": {},
        "open": {"world": "open"},
        "closed": {"world": "closed"},
        "int8": {"precision": "int8"},
        "pairs": {"pairs": pairs},
    }.items():
        wanted = symnet_fast.Tagger(model, target_precision=0.5, **option)(waves(12), top_k=2)
        assert_printed_tags(run(tagger, path, 12, word).stdout, wanted)
    lines = run(tagger, path, 12, "pairs", "object=o3").stdout.splitlines()
    assert len(lines) == 5 and lines[2].startswith(",a4,o3,1,")
    mistakes = {
        (12, "object=hat"): "the model knows no object 'hat'",
        (12, "pairs", "object=o2"): "input 1 cannot be tagged",
        (12, "nan"): "input 2 cannot be tagged",
        (5,): "the input must be whole rows of 12 floats",
        ("pixels",): "this file takes features, not pixels; export it with pixels as its input\n",
    }
    for words, message in mistakes.items():
        assert run(tagger, path, *words).stdout.startswith(f"invalid argument: {message}")
    stored = DATA / "closed_by_default" / "export.pt"
    assert (
        run(tagger, stored, 4).stdout
        == run(tagger, stored, 4, "closed").stdout
        != run(tagger, stored, 4, "open").stdout
    )
    assert "from an earlier release" in run(tagger, DATA / "export_v1.pt", 12).stdout


@pytest.mark.parametrize("kind", ["groups", "attributes", "classes"])
def test_the_tagger_takes_every_kind_of_model(build, tmp_path, kind):
    model, options = random_grouped_model(), {"target_precision": 0.5}
    if kind != "groups":
        zero_shot = symnet_fast.load(DATA / "zero_shot_v1.safetensors")
        model, options = zero_shot if kind == "classes" else random_grouped_model(None), {}
    symnet_fast.export(model, path := tmp_path / "m.pt", **options)
    wanted = symnet_fast.Tagger(model, **options)(waves(model.feature_dim), top_k=2)
    assert_printed_tags(run(build / "check_tagger", path, model.feature_dim).stdout, wanted)
    assert_printed_tags(run(build / "check_tagger", path, model.feature_dim, "closed").stdout, wanted)


def test_the_tagger_takes_pixels_with_a_row_stride(build, photos, tmp_path):
    model, path = calibrated(random_model(feature_dim=24)), tmp_path / "m.pt"
    symnet_fast.export(model, path, backbone=photos.backbone, input="pixels")
    index = np.arange(60 * 200)
    canvas = (index * index % 251 // (1 + index % 3)).astype(np.uint8)  # as in check_tagger.cpp
    parts = [(0, 50, 60, 200), (7, 9, 20, 200), (2, 30, 10, 90)]
    pixels = [np.lib.stride_tricks.as_strided(canvas[at:], (h, w, 3), (stride, 3, 1)) for at, w, h, stride in parts]
    wanted = symnet_fast.Tagger(model, backbone=photos.backbone, precision="fp32")(pixels, top_k=2)
    assert_printed_tags(run(build / "check_tagger", path, "pixels").stdout, wanted)
    assert "a row stride of at least" in run(build / "check_tagger", path, "pixels", "stride").stdout


class FaultyExport(torch.nn.Module):
    """An export as a faulty GPU would run it: one number of its last row is wrong."""

    def __init__(self, export, fault):
        super().__init__()
        self.export, self.fault = export, fault

    def forward(self, rows: torch.Tensor):
        return self.export(rows)

    @torch.jit.export
    def rmd(self, rows: torch.Tensor):
        rmd = self.export.rmd(rows)
        rmd[-1, -1] += {"distance": 0.5, "nan": torch.nan}.get(self.fault, 0.0)
        return rmd

    @torch.jit.export
    def top_pairs(self, rows: torch.Tensor, k: int, world: str):
        scores, attributes, objects = self.export.top_pairs(rows, k, world)
        scores[-1, 1] *= 0.8 if self.fault == "score" else 1.0
        objects[-1, 0] = (objects[-1, 0] + int(self.fault == "name")) % len(self.export.objects)
        return scores, attributes, objects


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("precision", "fault", "printed"),
    [
        ("fp16", "", "they agree"),
        ("bf16", "", "they agree"),
        ("fp16", "distance", "its moving distances are off"),
        ("fp16", "nan", "its moving distances are off"),
        ("fp16", "score", "its top pairs or their scores are wrong"),
        ("fp16", "name", "its top pairs or their scores are wrong"),
    ],
)
def test_the_comparison_with_the_cpu_allows_rounding_and_finds_one_wrong_number(
    build, tmp_path, precision, fault, printed
):
    symnet_fast.export(random_model(objects=9), tmp_path / "m.pt", format="torchscript-portable")
    rounded = torch.jit.load(tmp_path / "m.pt")
    for weights in (rounded.network.kernels.w1, rounded.network.kernels.w2):
        weights.copy_(weights.to(PRECISIONS[precision]))
    torch.jit.script(FaultyExport(rounded, fault)).save(str(tmp_path / "gpu.pt"))
    assert printed in run(build / "check_scorer", tmp_path / "m.pt", tmp_path / "gpu.pt", precision).stdout


class FaultyClasses(torch.nn.Module):
    """The rows from `start` on give their classes' probabilities to other classes."""

    def __init__(self, export, start):
        super().__init__()
        self.export, self.start = export, start

    def forward(self, rows: torch.Tensor):
        probabilities = self.export(rows)
        return torch.cat([probabilities[: self.start], probabilities[self.start :].roll(1, 1)])


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(("start", "printed"), [(10**6, "they agree"), (0, "are wrong"), (-1, "are wrong")])
def test_the_comparison_of_a_zero_shot_export_finds_all_rows_or_one_wrong(build, tmp_path, start, printed):
    export = DATA / "export_zero_shot_v1.pt"
    torch.jit.script(FaultyClasses(torch.jit.load(export), start)).save(str(tmp_path / "gpu.pt"))
    assert printed in run(build / "check_scorer", export, tmp_path / "gpu.pt", "fp16").stdout


def test_the_example_explains_mistakes(build, tmp_path):
    program, model = build / "example" / "score_features", DATA / "export_v1.pt"
    np.save(tmp_path / "narrow.npy", np.ones((2, 1), "f4"))
    assert "must be a .npy file of float32 rows" in run(program, model, tmp_path / "narrow.npy").stderr
    assert "cannot use the device 'cuda:99'" in run(program, model, DATA / "features.npy", "cuda:99").stderr
