"""Runs the commands and the code in each page's Example section, as written."""

import re
import runpy
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = ["ablations", "few-shot", "multi-attribute", "report", "retrieval", "scoring", "tags", "zero-shot"]


@pytest.fixture(scope="module")
def toy_folder(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("docs")):
        runpy.run_path(ROOT / "examples/make_toy_data.py")
        return Path("toy").resolve()


@pytest.mark.filterwarnings("ignore::symnet_fast.SymNetWarning")
@pytest.mark.parametrize("page", PAGES)
def test_the_example_runs(page, symnet, toy_folder):
    pytest.importorskip("matplotlib")
    section = (ROOT / "docs" / f"{page}.md").read_text().split("\n## Example\n")[1].split("\n## ")[0]
    blocks = re.findall(r"```(sh|python)\n(.*?)```", section, re.DOTALL)
    assert {language for language, _ in blocks} == {"sh", "python"}
    for language, code in blocks:
        if language == "python":
            exec(code, {})
            continue
        for line in code.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            if [program, *arguments] == ["python", "examples/make_toy_data.py"]:
                shutil.copytree(toy_folder, "toy")
                continue
            status, _, messages = symnet(*arguments)
            assert (program, status) == ("symnet", 0), messages
            outputs = [arguments[i + 1] for i, word in enumerate(arguments) if word in ("--out", "--sheet", "--plot")]
            assert all(Path(name).stat().st_size for name in outputs)


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings], (
                    page.name,
                    anchor,
                )
