"""Reads a benchmark's lists of the pairs in each split."""

from pathlib import Path

from symnet_fast.datasets.dataset import Pairs
from symnet_fast.errors import SymNetError, quoted, warn
from symnet_fast.formats.text import text_lines
from symnet_fast.options.choices import SPLITS

_USUAL_SPLIT = "compositional-split-natural"


def split_folder(folder: Path) -> Path:
    """`folder` is a benchmark's, or one of its splits'."""
    if (folder / "train_pairs.txt").exists():
        return folder
    found = sorted(path.parent.name for path in folder.glob("*/train_pairs.txt"))
    if not found:
        raise SymNetError(
            f"{folder} has no train_pairs.txt in it or one level down; give a benchmark's folder or a table"
        )
    if len(found) == 1:
        return folder / found[0]
    if _USUAL_SPLIT not in found:
        raise SymNetError(f"{folder} has the splits {quoted(found)}; give the folder of the one to use")
    warn(f"{folder} has several splits, and {_USUAL_SPLIT} is used; to use another, give its folder")
    return folder / _USUAL_SPLIT


def read_lists(folder: Path) -> dict[str, Pairs]:
    """Names keep their spelling and case. The older splits have no val."""
    lists = {split: folder / f"{split}_pairs.txt" for split in SPLITS}
    return {split: _read_list(path) if path.exists() else set() for split, path in lists.items()}


def _read_list(path: Path) -> Pairs:
    pairs = set()
    for number, line in enumerate(text_lines(path), start=1):
        match line.split():
            case []:
                continue
            case [attribute, object_]:
                pairs.add((attribute, object_))
            case _:
                raise SymNetError(f"{path}, line {number}: expected an attribute and an object, got {line.strip()!r}")
    return pairs
