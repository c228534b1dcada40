"""Compares an export, loaded back from its file, with the scorer."""

import torch
from torch import Tensor

from symnet_fast.errors import SymNetError
from symnet_fast.exporting.request import Loaded, Request
from symnet_fast.model.config import WORLDS
from symnet_fast.model.scores import pair_bias
from symnet_fast.runtime.scorer import Scorer

_BATCHES = (1, 5)  # neither is the size that was traced
_TOLERANCE = 1e-4
_BACKBONE_TOLERANCE = 1e-3  # a deep network's sums change order between runtimes


def check(loaded: Loaded, request: Request) -> float:
    """Returns the largest relative error, or refuses the export."""
    scorer = Scorer(request.model, precision="fp64")
    error = float(torch.stack([_error(loaded, scorer, request, request.sample(rows)) for rows in _BATCHES]).max())
    if not error < (_TOLERANCE if request.backbone is None else _BACKBONE_TOLERANCE):
        raise SymNetError(
            f"the {request.format} export differs from the scorer by {error:.1e} under torch {torch.__version__}, "
            "so it was not saved; try another format"
        )
    return error


def _error(loaded: Loaded, scorer: Scorer, request: Request, inputs: Tensor) -> Tensor:
    model = request.model
    features = inputs if request.backbone is None else request.backbone(inputs)
    rmd, scores, attributes, objects = (output.cpu() for output in loaded(inputs))
    by_attribute, by_object = scorer.log_probabilities(features)
    unseen_bias = model.unseen_bias[WORLDS.index(request.world)]
    bias = pair_bias(model.candidates(request.world), model.seen_pairs, unseen_bias).cpu()
    pairs = (by_attribute[:, :, None] + by_object[:, None] + bias).flatten(1).softmax(dim=1)
    best = pairs.topk(request.top_k).values
    # Near-equal pairs may swap places, so the named pairs are judged by their scores.
    named = pairs.gather(1, (attributes * len(model.objects) + objects).clamp(min=0))
    exact = scorer.rmd(features)
    of_rmd = (rmd - exact).norm() / torch.maximum(exact.norm(), scorer.embed(features).norm())
    return torch.stack([of_rmd, (scores - best).norm() / best.norm(), (named - best).norm() / best.norm()]).max()
