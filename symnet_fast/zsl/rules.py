"""From an image's evidence to the candidate classes' scores: one small module for each kind of method.

The scorer and the export run the same modules. The evidence comes from `Evidence`, or is a SymNet's logits.
"""

import torch
from torch import Tensor, nn
from torch.jit import is_scripting  # type: ignore[attr-defined]
from torch.nn import functional as F

from symnet_fast.runtime.members import store


class Evidence(nn.Module):
    """A linear layer on the centred features, or on a hidden layer of them."""

    mean: Tensor
    weight: Tensor
    bias: Tensor
    hidden_weight: Tensor
    hidden_bias: Tensor

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        store(self, **{name: tensors[name] for name in ("mean", "weight", "bias")})
        store(self, **{name: tensors.get(name, torch.empty(0)) for name in ("hidden_weight", "hidden_bias")})

    def forward(self, features: Tensor) -> Tensor:
        if self.hidden_bias.numel() == 0:
            return F.linear(features - self.mean, self.weight, self.bias)
        hidden = F.linear(features - self.mean, self.hidden_weight, self.hidden_bias).relu_()
        return F.linear(hidden, self.weight, self.bias)


class Direct(nn.Module):
    """DAP: the evidence is the attributes' logits, and a class scores the log of posterior over prior of its flags."""

    has: Tensor
    lacks: Tensor
    log_prior: Tensor

    def __init__(self, present: Tensor, prior: Tensor, complementary: bool) -> None:
        super().__init__()
        # A complement has posterior 1 - p and the opposite flag, so its term repeats its attribute's.
        counted = ((prior > 0) & (prior < 1)) * (2.0 if complementary else 1.0)
        has, lacks = (present * counted).to(prior), (~present * counted).to(prior)
        prior = torch.where(counted > 0, prior, 0.5)
        store(self, has=has, lacks=lacks, log_prior=has @ prior.log() + lacks @ (1 - prior).log())

    def forward(self, logits: Tensor) -> Tensor:
        return F.linear(F.logsigmoid(logits), self.has) + F.linear(F.logsigmoid(-logits), self.lacks) - self.log_prior


class Indirect(nn.Module):
    """IAP: the evidence is the seen classes' logits, whose flags then vote for the attributes."""

    seen_flags: Tensor

    def __init__(self, seen_flags: Tensor, direct: Direct) -> None:
        super().__init__()
        self.direct = direct
        store(self, seen_flags=seen_flags)

    def forward(self, logits: Tensor) -> Tensor:
        posterior = logits.softmax(dim=1)
        for_it, against = posterior @ self.seen_flags, posterior @ (1 - self.seen_flags)
        return self.direct(for_it.clamp(min=1e-30).log() - against.clamp(min=1e-30).log())


class ConvexCombination(nn.Module):
    """ConSE: the cosine between a class's vector and the mixture of the likeliest seen classes' vectors."""

    seen_vectors: Tensor
    directions: Tensor

    def __init__(self, seen_vectors: Tensor, vectors: Tensor, top_classes: int) -> None:
        super().__init__()
        self.top_classes = min(top_classes, len(seen_vectors))
        store(self, seen_vectors=seen_vectors, directions=F.normalize(vectors, dim=1))

    def forward(self, logits: Tensor) -> Tensor:
        best, classes = logits.topk(self.top_classes, dim=1)
        mixture = torch.zeros_like(logits).scatter(1, classes, best.softmax(dim=1)) @ self.seen_vectors
        return F.linear(F.normalize(mixture, dim=1), self.directions)


class Aggregation(nn.Module):
    """Algorithm 1: each attribute ranks the candidates, and the result is the mode of those ranks near their mean.

    Sigma is `bandwidth` times the ranks' root mean square length, so one value suits any number of candidates.
    """

    ranks: Tensor
    columns: Tensor

    def __init__(self, unit_vectors: Tensor, learnable: Tensor, complementary: bool, bandwidth: float) -> None:
        super().__init__()
        ranks = (unit_vectors - unit_vectors.mean(dim=0)).T[learnable]
        self.complementary = complementary
        self.sigma = bandwidth * (float(ranks.square().sum(dim=1).mean().sqrt()) or 1.0)
        store(self, ranks=torch.cat([ranks, -ranks]) if complementary else ranks, columns=learnable.nonzero()[:, 0])

    def forward(self, logits: Tensor) -> Tensor:
        logits = logits.index_select(1, self.columns)
        if self.complementary:
            logits = torch.cat([logits, -logits], dim=1)
        return mean_shift(F.logsigmoid(logits), self.ranks, self.sigma)


def mean_shift(log_weights: Tensor, ranks: Tensor, sigma: float, steps: int = 100, tolerance: float = 1e-4) -> Tensor:
    """Climbs sum_m w_m exp(-|r - ranks_m|^2 / 2 sigma^2) from the weighted mean, for each row of `log_weights [B, M]`.

    A row stops on its own, once it moves by less than `tolerance` of its length, so its batch does not affect it.
    """
    result = log_weights.softmax(dim=1) @ ranks
    # Of the squared distance, |r|^2 is the same for every m and cancels in the softmax.
    fixed, pull = log_weights - ranks.square().sum(dim=1) / (2 * sigma * sigma), ranks.t() / (sigma * sigma)
    # TorchScript leaves a branch out only if this is its whole condition.
    if not is_scripting():  # noqa: SIM102
        if torch.compiler.is_exporting():
            return _traced_climb(result, fixed, pull.contiguous(), ranks, steps, tolerance)
    moving = torch.arange(result.size(0), device=result.device)
    for _ in range(steps):
        if moving.numel() == 0:
            break
        after, moved = _shift(result.index_select(0, moving), fixed.index_select(0, moving), pull, ranks, tolerance)
        result.index_copy_(0, moving, after)
        moving = moving[moved]
    return result


def _shift(before: Tensor, fixed: Tensor, pull: Tensor, ranks: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
    """One step, and whether each row has still to move."""
    exponents = torch.addmm(fixed, before, pull)
    # The floor keeps weights from becoming denormal, which is slow.
    after = (exponents - exponents.amax(dim=1, keepdim=True)).clamp_(min=-50.0).softmax(dim=1) @ ranks
    return after, (after - before).square().sum(dim=1) > tolerance * tolerance * after.square().sum(dim=1)


def _traced_climb(start: Tensor, fixed: Tensor, pull: Tensor, ranks: Tensor, steps: int, tolerance: float) -> Tensor:
    """A trace cannot drop the rows that have stopped, so they are masked."""

    def goes_on(step: Tensor, result: Tensor, moving: Tensor) -> Tensor:
        return (step < steps) & moving.any()

    def advance(step: Tensor, result: Tensor, moving: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        after, moved = _shift(result, fixed, pull, ranks, tolerance)
        return step + 1, torch.where(moving[:, None], after, result), moving & moved

    every_row = start.new_ones(start.size(0), dtype=torch.bool)
    return torch.while_loop(goes_on, advance, (start.new_zeros((), dtype=torch.int64), start, every_row))[1]


class Compatibility(nn.Module):
    """The label embeddings: the evidence is the image in the attributes' space, once for each of LatEm's maps."""

    vectors: Tensor

    def __init__(self, vectors: Tensor) -> None:
        super().__init__()
        store(self, vectors=vectors)

    def forward(self, embedded: Tensor) -> Tensor:
        width = self.vectors.size(1)
        return F.linear(embedded.unflatten(1, [embedded.size(1) // width, width]), self.vectors).amax(dim=1)


class Calibrated(nn.Module):
    """A rule's scores as logits over the candidates. A row whose evidence is not finite is all NaN."""

    bias: Tensor

    def __init__(self, rule: nn.Module, bias: Tensor, scale: float) -> None:
        super().__init__()
        self.rule, self.scale = rule, scale
        store(self, bias=bias)

    def forward(self, evidence: Tensor) -> Tensor:
        logits = (self.rule(evidence) + self.bias) * self.scale
        is_finite = (evidence.sum(dim=1, keepdim=True) + logits.sum(dim=1, keepdim=True)).isfinite()
        return logits.masked_fill(~is_finite, float("nan"))


def best_classes(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Probabilities and indices, each [B, k]. Of classes that tie the first listed leads, and a NaN row has -1."""
    order = torch.sort(logits, stable=True, dim=1, descending=True)[1][:, :k]
    scores = logits.softmax(dim=1).gather(1, order)
    return scores, order.masked_fill(scores.isnan(), -1)
