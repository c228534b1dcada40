"""Users find these in `symnet_fast.zsl`. Only that name leads here, so no layer comes to depend on a higher one."""

from symnet_fast.api.zero_shot import compare, evaluate, sample_bound, train

__all__ = ["compare", "evaluate", "sample_bound", "train"]
