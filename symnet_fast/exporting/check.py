"""Compares an export, loaded back from its file, with the scorer."""

import torch
from torch import Tensor

from symnet_fast.errors import SymNetError
from symnet_fast.exporting.request import Loaded, Request
from symnet_fast.runtime.scorer import Scorer

_BATCHES = (1, 5)  # neither is the size that was traced
_TOLERANCE = 1e-4
_LOOSE_TOLERANCE = 1e-3  # a deep network's sums change order between runtimes


def check(loaded: Loaded, request: Request) -> float:
    """Returns the largest relative error, or refuses the export."""
    scorer = Scorer(request.model, precision="fp64", backend="torch")
    error = float(torch.stack([_error(loaded, scorer, request, request.sample(rows)) for rows in _BATCHES]).max())
    return require_agreement(error, request.format, loosely=request.backbone is not None)


def require_agreement(error: float, format: str, loosely: bool) -> float:
    if not error < (_LOOSE_TOLERANCE if loosely else _TOLERANCE):
        raise SymNetError(
            f"the {format} export differs from the scorer by {error:.1e} under torch {torch.__version__}, "
            "so it was not saved; try another format"
        )
    return error


def _error(loaded: Loaded, scorer: Scorer, request: Request, inputs: Tensor) -> Tensor:
    model = request.model
    features = inputs if request.backbone is None else request.backbone(inputs)
    rmd, scores, attributes, objects, *probabilities = (output.cpu() for output in loaded(inputs))
    by_attribute, by_object = scorer.log_probabilities(features)
    bias = model.pair_bias(request.world).cpu()
    pairs = (by_attribute[:, :, None] + by_object[:, None] + bias).flatten(1).softmax(dim=1)
    best = pairs.topk(request.top_k).values
    # Near-equal pairs may swap places, so the named pairs are judged by their scores.
    named = pairs.gather(1, (attributes * len(model.objects) + objects).clamp(min=0))
    exact = scorer.rmd(features)
    of_rmd = (rmd - exact).norm() / torch.maximum(exact.norm(), scorer.embed(features).norm())
    compared = [(scores, best), (named, best), *((got, by_attribute.exp()) for got in probabilities)]
    return torch.stack([of_rmd, *((got - wanted).norm() / wanted.norm() for got, wanted in compared)]).max()
