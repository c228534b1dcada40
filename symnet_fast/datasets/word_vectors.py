"""Attribute vectors from a GloVe or word2vec text file."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from symnet_fast.errors import SymNetError, quoted, warn
from symnet_fast.files import StrPath, require_file
from symnet_fast.names import words_of


def read_word_vectors(path: StrPath, names: Sequence[str]) -> NDArray[np.float32]:
    """One vector for each name: its own entry if the file has one, or else the mean of its words' entries."""
    path = require_file(path)
    with path.open("rb") as file:
        if re.search(rb"[\0-\x08]", file.read(1 << 12)):
            raise SymNetError(
                f"{path} is binary, as word2vec's and fastText's .bin files are, or compressed. That format is not "
                "read; give the vectors as text, such as a .vec file"
            )
    words = {name: words_of(name) for name in names}
    wanted = {form for name in names for word in (name, *words[name]) for form in (word, word.lower())}
    entries = _read_entries(path, wanted)

    def look_up(word: str) -> NDArray[np.float32] | None:
        return entries.get(word, entries.get(word.lower()))

    vectors, unknown_words, unknown_names = [], set[str](), []
    for name in names:
        parts = {word: look_up(word) for word in (words[name] if look_up(name) is None else [name])}
        unknown_words |= {word for word, vector in parts.items() if vector is None}
        if known := [vector for vector in parts.values() if vector is not None]:
            vectors.append(np.mean(known, axis=0))
        else:
            unknown_names.append(name)
    if unknown_names:
        raise SymNetError(
            f"{path} has no vector for the attributes {quoted(unknown_names, most=50)}; "
            "add them, rename them, or train without word vectors"
        )
    if unknown_words:
        warn(f"{path} lacks the words {quoted(sorted(unknown_words), most=50)}; their attributes use their other words")
    matrix = np.stack(vectors)
    _, group, sizes = np.unique(matrix, axis=0, return_inverse=True, return_counts=True)
    if twins := [name for name, size in zip(names, sizes[group.ravel()], strict=True) if size > 1]:
        warn(f"the attributes {quoted(twins)} share a word vector, so the model cannot tell them apart")
    return matrix


def _read_entries(path: Path, wanted: set[str]) -> dict[str, NDArray[np.float32]]:
    """Streams the file, which may be gigabytes, and parses only the wanted lines."""
    entries: dict[str, NDArray[np.float32]] = {}
    width = None
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, start=1):
            if width is None and (fields := line.split()):
                if len(fields) == 2 and all(field.isdecimal() for field in fields):  # word2vec's header
                    width = int(fields[1])
                    continue
                width = len(fields) - 1
                _parse(path, number, fields[1:], width)  # rejects a file of another kind at once
            word = line.split(maxsplit=1)[:1]
            if width is None or not word or word[0] not in wanted or word[0] in entries:
                continue
            values = line.split()[1:]
            if len(values) <= width or _is_number(values[0]):  # GloVe's largest file has a few phrases with spaces
                entries[word[0]] = _parse(path, number, values, width)
    return entries


def _parse(path: Path, number: int, values: list[str], width: int) -> NDArray[np.float32]:
    if width == 0 or len(values) != width or not all(map(_is_number, values)):
        raise SymNetError(
            f"{path}, line {number}: expected a word and then {width or 'its'} finite numbers, "
            "as in GloVe's or word2vec's text format"
        )
    return np.array(values, np.float32)


def _is_number(text: str) -> bool:
    try:
        return abs(float(text)) <= float(np.finfo(np.float32).max)
    except ValueError:
        return False
