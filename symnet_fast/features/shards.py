"""A folder of .npy files of features, each perhaps with a Parquet file that describes its rows."""

import re
from collections.abc import Sequence
from pathlib import Path

from symnet_fast.errors import SymNetError, quoted
from symnet_fast.formats.folders import by_number, shard_names


def numbered_shards(folder: Path, names: Sequence[str]) -> dict[Path, Path | None]:
    """In the order of their numbers, with the Parquet file that has the same name, or ends in the same number."""
    matrices = sorted(shard_names(names, ".npy"), key=by_number)
    matrices = [name for name in matrices if "img_emb" in name] or matrices  # clip-retrieval also writes text_emb
    if len(series := {re.sub(r"\d+", "#", name) for name in matrices}) > 1:
        raise SymNetError(f"{folder} has the .npy files {quoted(sorted(series))}; give one file, or one series' folder")
    tables = {_number_of(name): name for name in shard_names(names, ".parquet")}
    if tables and (lacking := [name for name in matrices if _number_of(name) not in tables]):
        raise SymNetError(f"{folder} has Parquet files, but none that goes with {quoted(lacking, 3)}")
    return {folder / name: folder / tables[_number_of(name)] if tables else None for name in matrices}


def _number_of(name: str) -> object:
    return tuple(map(int, re.findall(r"\d+", Path(name).stem))) or Path(name).stem
