"""The README and the docs: their examples run, their links lead somewhere, and the generated pages are current."""

import re
import runpy
import shlex
import shutil

import public_surface
import pytest
import torch
from doc_examples import PAGES, QUICKSTART, ROOT, blocks_of, run_page, run_quickstart

from symnet_fast.api.training import USUAL_STUDENT
from symnet_fast.backbones import text_tower
from symnet_fast.backbones.pretrained import NAMED_CHOICES, Choice
from symnet_fast.training.ablations import ABLATIONS
from symnet_fast.training.recipes import find_recipe

pytestmark = pytest.mark.filterwarnings("ignore::symnet_fast.SymNetWarning")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@pytest.fixture(scope="module")
def quickstart(tmp_path_factory):
    """Runs it, with a tiny local backbone in place of each one on the hub. Gives its feature cache and folder."""
    from tiny_backbones import save_backbone

    pytest.importorskip("matplotlib")
    folder = tmp_path_factory.mktemp("quickstart")
    save_backbone("resnet", folder / "fast")
    save_backbone("clip", folder / "accurate", blocks=4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYMNET_CACHE", str(folder / "cache"))
        for name in NAMED_CHOICES:
            patch.setitem(NAMED_CHOICES, name, Choice(str(folder / name), stages=True))
        patch.setattr(text_tower, "caption_vectors", lambda _, pairs, __: torch.randn(len(pairs), 24))
        save_backbone("timm", folder / "student")
        patch.setitem(NAMED_CHOICES, USUAL_STUDENT, Choice(str(folder / "student")))
        yield folder / "cache", run_quickstart(folder)[1]


def test_the_quickstart_ends_in_tags_that_are_accepted_or_not(quickstart):
    header, *rows = (quickstart[1] / "tags.csv").read_text().splitlines()
    assert "accepted" in header.split(",") and len(rows) == len(list(quickstart[1].glob("new-photos/*")))


@pytest.mark.parametrize("page", [page for page in PAGES if page != QUICKSTART], ids=lambda page: page.stem)
def test_the_examples_run(page, quickstart, tmp_path, monkeypatch):
    cache, toy = quickstart
    monkeypatch.setenv("SYMNET_CACHE", str(cache))
    run_page(page, shutil.copytree(toy, tmp_path / "toy"))


@each_page
def test_an_example_that_is_not_run_is_still_well_formed(page):
    blocks, commands = blocks_of(page), dict(public_surface.commands())
    assert not {block.language for block in blocks} & {"bash", "shell", "console", "py"}, "write sh or python"
    assert not re.search(r"(?m)^ +```(sh|python)", page.read_text()), "an indented example would not run"
    for block in (block for block in blocks if block.excuse):
        assert all((ROOT / test).exists() for test in re.findall(r"tests/\w+\.py", block.excuse))
        if block.language == "python":
            compile(block.code, page.name, "exec")
        for line in block.commands if block.language == "sh" else ():
            if (words := shlex.split(re.split(r" [|>] ", line)[0], comments=True))[0] == "symnet":
                length = 2 if " ".join(words[:2]) in commands else 3
                commands[" ".join(words[:length])].make_context(words[length - 1], words[length:])


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", _prose_of(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", _prose_of(path))
            assert anchor in [re.sub(r"[^\w-]", "", own.lower().replace(" ", "-")) for own in headings], (
                target,
                anchor,
            )


def test_the_source_names_only_pages_that_exist():
    folders = ("symnet_fast", "kernels", "csrc", "cmake", "bench", "examples", "tools")
    files = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    for path in (ROOT / "CMakeLists.txt", *files):
        if path.suffix in (".py", ".cpp", ".h", ".cu", ".in", ".txt", ".md"):
            assert all((ROOT / name).exists() for name in re.findall(r"docs/[\w-]+\.md", path.read_text())), path


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(ROOT / "tools/write_reference.py")["pages"]().items():
        assert path.read_text() == text, "run python tools/write_reference.py"


def test_the_training_guide_names_every_setting_and_ablation():
    guide = (ROOT / "docs/training.md").read_text()
    assert not [name for name in (*find_recipe(None).settings(), *ABLATIONS) if f"`{name}`" not in guide]


def _prose_of(page):
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text())
