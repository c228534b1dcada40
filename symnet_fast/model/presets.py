"""The benchmarks' shapes. Their training settings are in training/recipes.py, under the same names."""

from dataclasses import dataclass

from symnet_fast.errors import require_choice
from symnet_fast.model.config import Architecture

GLOVE_DIM = 300


@dataclass(frozen=True)
class Preset:
    feature_dim: int
    attributes: int
    objects: int
    architecture: Architecture
    uses_glove: bool = True


PRESETS = {
    "mit-states": Preset(512, 115, 245, Architecture()),
    "mit-states-generalized": Preset(512, 115, 245, Architecture()),
    "ut-zappos": Preset(512, 16, 12, Architecture(), uses_glove=False),
    "ut-zappos-generalized": Preset(512, 16, 12, Architecture(hidden_dim=512), uses_glove=False),
    "apy": Preset(2048, 64, 32, Architecture(embedding_dim=128, hidden_dim=256, attribute_scoring="sigmoid")),
    "sun": Preset(2048, 102, 717, Architecture(embedding_dim=128, hidden_dim=1536, attribute_scoring="sigmoid")),
    "cgqa": Preset(512, 413, 674, Architecture()),
}


def find_preset(name: str) -> Preset:
    require_choice("preset", name, PRESETS)
    return PRESETS[name]
