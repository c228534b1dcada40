"""Reads which pairs a data set has in each split, from a benchmark's pair lists or from a label table."""

from pathlib import Path

from symnet_fast.data.dataset import SPLITS
from symnet_fast.data.labels import read_splits
from symnet_fast.data.table import read_table, read_text
from symnet_fast.errors import SymNetError, some, warn
from symnet_fast.files import StrPath

_USUAL_SPLIT = "compositional-split-natural"

Pairs = set[tuple[str, str]]


def read_pair_lists(data: StrPath) -> dict[str, Pairs]:
    """Names keep their spelling and case. `data` is a benchmark's folder, its split folder, or a table."""
    if not Path(data).is_dir():
        table = read_table(data, required=("attribute", "object"), optional=("split",))
        rows = list(zip(table.columns["attribute"], table.columns["object"], read_splits(table, "train"), strict=True))
        return {split: {(a, o) for a, o, own in rows if own == split} for split in SPLITS}
    folder = _split_folder(Path(data))
    lists = {split: folder / f"{split}_pairs.txt" for split in SPLITS}  # the older splits have no val
    return {split: _read_list(path) if path.exists() else set() for split, path in lists.items()}


def _split_folder(folder: Path) -> Path:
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
        raise SymNetError(f"{folder} has the splits {some(found)}; give the folder of the one to use")
    warn(f"{folder} has several splits, and {_USUAL_SPLIT} is used; to use another, give its folder")
    return folder / _USUAL_SPLIT


def _read_list(path: Path) -> Pairs:
    pairs = set()
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        match line.split():
            case []:
                continue
            case [attribute, object_]:
                pairs.add((attribute, object_))
            case _:
                raise SymNetError(f"{path}, line {number}: expected an attribute and an object, got {line.strip()!r}")
    return pairs
