"""Finding attribute and object names in a model's vocabulary."""

from collections.abc import Sequence

from symnet_fast.errors import SymNetError, some


def indices_of(kind: str, names: Sequence[str], vocabulary: Sequence[str], advice: str) -> list[int]:
    """Ignores case: tables merge labels that differ only in it, so two may have settled on different spellings."""
    index = {name.casefold(): i for i, name in enumerate(vocabulary)}
    if unknown := sorted({name for name in names if name.casefold() not in index}):
        raise SymNetError(f"the model knows no {kind} {some(unknown)}; {advice}")
    return [index[name.casefold()] for name in names]
