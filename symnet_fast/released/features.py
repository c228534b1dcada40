"""Gives today's ids to features that were extracted from a folder of shards whose photos have no names."""

from dataclasses import replace

from symnet_fast.features.matrices import Features
from symnet_fast.tables.table import Table


def with_ids_of(table: Table, features: Features) -> Features:
    """Such a photo was named after the folder and its row among all the shards, and is now named after its shard."""
    provenance = features.provenance
    if provenance is None or table.photos is None or not table.path.is_dir():
        return features
    names = zip(table.lines, table.columns["image"], strict=True)
    renamed = {f"{table.path.name}#{line - 1}": name for line, name in names}
    ids, skipped, images = (
        [renamed.get(name, name) for name in stored]
        for stored in (provenance.ids, provenance.skipped, provenance.images)
    )
    return replace(features, provenance=replace(provenance, ids=ids, skipped=skipped, images=images))
