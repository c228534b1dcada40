"""Attribute and object names: their words, and their places in a model's vocabulary."""

import re
from collections.abc import Sequence

from symnet_fast.errors import SymNetError, quoted


def words_of(name: str) -> list[str]:
    """Splits names such as Faux.Leather and navy_blue."""
    return re.findall(r"[^\W_]+", name)


def indices_of(kind: str, names: Sequence[str], vocabulary: Sequence[str], advice: str) -> list[int]:
    """Ignores case: tables merge labels that differ only in it, so two may have settled on different spellings."""
    index = {name.casefold(): i for i, name in enumerate(vocabulary)}
    if unknown := sorted({name for name in names if name.casefold() not in index}):
        raise SymNetError(f"the model knows no {kind} {quoted(unknown)}; {advice}")
    return [index[name.casefold()] for name in names]
