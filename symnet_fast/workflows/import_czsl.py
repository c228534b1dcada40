"""From a checkpoint of the czsl framework to a model file."""

from pathlib import Path

from torch import Tensor

from symnet_fast.datasets.labels import read_pairs_by_split
from symnet_fast.errors import SymNetError, quoted, warn
from symnet_fast.files import StrPath
from symnet_fast.formats.pickles import read_torch_file
from symnet_fast.model import czsl
from symnet_fast.model.symnet import SymNet


def run(checkpoint: StrPath, data: StrPath, encoding: str | None, out: Path) -> SymNet:
    saved, splits = read_torch_file(checkpoint), read_pairs_by_split(data, encoding)
    weights = saved.get("net", saved) if isinstance(saved, dict) else None
    if not (isinstance(weights, dict) and weights and all(isinstance(value, Tensor) for value in weights.values())):
        raise SymNetError(f"{checkpoint} is not a czsl checkpoint: it has no weights under the key 'net'")
    known = set.union(*splits.values())
    attributes, objects = sorted({a for a, _ in known}), sorted({o for _, o in known})  # czsl's order
    for names in (attributes, objects):
        if twins := [name for name in names if sum(name.casefold() == other.casefold() for other in names) > 1]:
            raise SymNetError(f"{data} has the names {quoted(twins)}, which differ only in case; spell each one way")

    try:
        unwrapped = {str(name).removeprefix("module."): tensor for name, tensor in weights.items()}  # DataParallel's
        model = czsl.convert(unwrapped, attributes, objects)
    except SymNetError as error:
        raise SymNetError(f"cannot import {checkpoint}: {error}") from error
    model.seen_pairs.copy_(model.pair_mask(splits["train"]))
    model.known_pairs.copy_(model.pair_mask(known))
    model.training_record = {"imported_from": "czsl"}
    if "image_extractor" in saved:
        warn(f"{checkpoint} also holds its own backbone, which is not imported; score features made by that backbone")
    model.save(out)
    return model
