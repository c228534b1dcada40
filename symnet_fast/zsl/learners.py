"""Fits the layers that turn features into a method's evidence.

Accuracy is counted per class, so the layers are fitted for equally likely classes. Features are centred and
scaled as SymNet's are.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.errors import SymNetError
from symnet_fast.model.layers import Standardize

_BATCH, _LEARNING_RATE = 256, 0.3
_NETWORK_STEPS, _NETWORK_LEARNING_RATE = 400, 3e-3

Layers = dict[str, Tensor]  # as `rules.Evidence` takes them


class Learner:
    """One training set. `labels` count its classes from 0, and the tables that the methods take have a row for each."""

    def __init__(self, features: Tensor, labels: Tensor, seed: int, stage_widths: Sequence[int] = ()) -> None:
        standardize = Standardize(features.shape[1], 0.0).to(features.device)
        standardize.fit(features, stage_widths)
        self.mean, self.scale = standardize.mean, standardize.scale
        self._x, self._labels, self._seed = standardize(features), labels, seed
        if not (self._x.isfinite().all() and self.scale.all()):
            raise SymNetError("the training features overflow; look for huge values")
        counts = labels.bincount()
        self._weights = 1 / (len(counts) * counts[labels])

    def attribute_classifiers(self, flags: Tensor, penalty: float) -> Layers:
        """A logistic regression for each attribute, all solved at once.

        Every image weighs the same, and Bayes' rule then moves each prior from its share of the images to its share
        of the classes. That is more accurate on held-out classes than weighting the loss by class.
        """
        targets, weights = flags[self._labels], torch.full_like(self._weights, 1 / len(self._labels))
        layer = self._regression(targets, weights, penalty, lambda z: (F.softplus(z).sum(dim=1), z.sigmoid()))
        of_classes, of_images = (rows.mean(dim=0).logit(eps=1e-7).cpu() for rows in (flags, targets))
        return layer | {"bias": layer["bias"] + of_classes - of_images}

    def attribute_network(self, flags: Tensor, hidden_units: int) -> Layers:
        """The attributes' classifiers share one hidden layer."""
        x, generator = self._x, torch.Generator().manual_seed(self._seed)
        shapes = [(hidden_units, x.shape[1]), (hidden_units,), (flags.shape[1], hidden_units), (flags.shape[1],)]
        start = ((2 * torch.rand(shape, generator=generator) - 1) * shape[-1] ** -0.5 for shape in shapes)
        w1, b1, w2, b2 = parameters = [tensor.to(x.device).requires_grad_() for tensor in start]

        def dropped(values: Tensor, share: float) -> Tensor:
            return values * ((torch.rand(values.shape, generator=generator) >= share) / (1 - share)).to(x.device)

        def loss(rows: Tensor) -> Tensor:
            hidden = F.linear(dropped(x.index_select(0, rows), 0.1), w1, b1).relu()
            return F.binary_cross_entropy_with_logits(F.linear(dropped(hidden, 0.5), w2, b2), flags[self._labels[rows]])

        self._descend(parameters, loss, _NETWORK_LEARNING_RATE, 0.0, _NETWORK_STEPS, generator)
        first = {f"hidden_{name}": tensor for name, tensor in self._on_features(w1.detach(), b1.detach()).items()}
        return first | {"weight": w2.detach().cpu(), "bias": b2.detach().cpu()}

    def class_classifier(self, penalty: float) -> Layers:
        targets = F.one_hot(self._labels).float()
        return self._regression(targets, self._weights, penalty, lambda z: (z.logsumexp(dim=1), z.softmax(dim=1)))

    def ridge(self, vectors: Tensor, penalty: float, attribute_penalty: float) -> Layers:
        """ESZSL's closed form, with targets of 1 for the right class and -1 for the others."""
        variances, axes = self._spectrum
        s, targets = vectors.double(), 2 * F.one_hot(self._labels).float() - 1
        by_class = axes / (variances + penalty) @ (axes.T @ ((self._x.T * self._weights) @ targets).double())
        gram = s @ s.T + attribute_penalty * torch.eye(len(s), dtype=s.dtype, device=s.device)
        weight = (by_class @ torch.linalg.solve(gram, s)).T.float()
        return self._on_features(weight, torch.zeros_like(weight[:, 0]))

    def ranking(self, loss: str, vectors: Tensor, penalty: float, steps: int, maps: int) -> Layers:
        """The one loop of ALE, SJE, DeViSE and LatEm.

        It works along the principal axes of the features and of the classes' vectors, which leaves the objective as it
        is. Adam converges sooner there, and no more axes remain than there are classes, so complements cost nothing.
        """
        generator, feature_axes = torch.Generator().manual_seed(self._seed), self._spectrum[1].float()
        class_axes = torch.linalg.svd(vectors, full_matrices=False).Vh
        x, classes = self._x @ feature_axes, vectors @ class_axes.T
        # A penalty that is heavy beside the loss keeps the weights small, so they need smaller steps.
        summed_terms = 1 if loss in ("ale", "sje") else len(vectors)
        rate = _LEARNING_RATE * x.shape[1] ** -0.5 * min(1.0, 0.1 * summed_terms / penalty) ** 0.5
        weight = (0.1 * rate * torch.randn(maps, len(class_axes), x.shape[1], generator=generator)).to(x.device)

        def objective(rows: Tensor) -> Tensor:
            scores = F.linear(x.index_select(0, rows), (classes @ weight).flatten(0, 1))
            scores = scores if maps == 1 else scores.view(_BATCH, maps, -1).amax(dim=1)
            return ranking_loss(loss, scores, self._labels[rows]).mean()

        self._descend([weight.requires_grad_()], objective, rate, penalty, steps, generator)
        weight = (class_axes.T @ weight.detach() @ feature_axes.T).flatten(0, 1)
        return self._on_features(weight, torch.zeros_like(weight[:, 0]))

    def _descend(
        self,
        parameters: list[Tensor],
        loss: Callable[[Tensor], Tensor],
        rate: float,
        penalty: float,
        steps: int,
        generator: torch.Generator,
    ) -> None:
        """Adam on batches that draw equally from the classes. The rate falls to 0, which settles their noise."""
        optimizer = torch.optim.Adam(parameters, rate, weight_decay=penalty, fused=True)
        cumulative = self._weights.double().cumsum(0).cpu()
        draws = torch.rand(steps, _BATCH, generator=generator, dtype=torch.float64) * cumulative[-1]
        with torch.enable_grad():
            for step, rows in enumerate(torch.searchsorted(cumulative, draws).to(self._x.device)):
                optimizer.param_groups[0]["lr"] = rate * (1 - step / steps)
                optimizer.zero_grad()
                loss(rows).backward()
                optimizer.step()

    @cached_property
    def _spectrum(self) -> tuple[Tensor, Tensor]:
        variances, axes = torch.linalg.eigh(((self._x.T * self._weights) @ self._x).double())
        return variances.clamp(min=0), axes

    def _regression(
        self, targets: Tensor, weights: Tensor, penalty: float, link: Callable[[Tensor], tuple[Tensor, Tensor]]
    ) -> Layers:
        """Minimises the images' weighted log loss plus penalty / 2 times the squared coefficients.

        `link` gives the log-partition and the means. It works along the features' principal axes, each scaled to
        curvature near 1, so L-BFGS needs few steps.
        """
        variances, axes = self._spectrum
        stretch = (0.2 * variances + penalty) ** -0.5
        basis, shrink = (axes * stretch).float(), (penalty * stretch**2).float()
        x = F.pad(self._x @ basis, (0, 1), value=2.0)  # the last column carries the bias, which has no penalty
        shrink, solution = F.pad(shrink, (0, 1)), x.new_zeros(targets.shape[1], x.shape[1])

        def objective() -> Tensor:
            logits = x @ solution.T
            partition, means = link(logits)
            solution.grad = means.sub_(targets).mul_(weights[:, None]).T @ x + shrink * solution
            losses = (partition - (logits * targets).sum(dim=1)).double()
            return losses @ weights.double() + (shrink * solution**2).sum() / 2

        options = {"tolerance_grad": 3e-4, "tolerance_change": 1e-7, "history_size": 10}
        torch.optim.LBFGS([solution], max_iter=100, line_search_fn="strong_wolfe", **options).step(objective)  # type: ignore[arg-type]
        return self._on_features(solution[:, :-1] @ basis.T, 2 * solution[:, -1])

    def _on_features(self, weight: Tensor, bias: Tensor) -> Layers:
        """For centred features at their own scale."""
        return {"weight": (weight * self.scale).cpu(), "bias": bias.cpu()}


def ranking_loss(kind: str, scores: Tensor, labels: Tensor) -> Tensor:
    """For each image. A wrong class must trail the right one by 1."""
    violations = F.relu(1 + scores - scores.gather(1, labels[:, None])).scatter(1, labels[:, None], 0.0)
    if kind == "sje":  # the worst offender alone
        return violations.amax(dim=1)
    if kind == "ale":  # their mean, weighted by the harmonic number of how many there are
        count = (violations > 0).sum(dim=1).clamp(min=1)
        harmonic = (1 / torch.arange(1, scores.shape[1] + 1, device=scores.device)).cumsum(0)
        return harmonic[count - 1] / count * violations.sum(dim=1)
    return violations.sum(dim=1)  # DeViSE and LatEm
