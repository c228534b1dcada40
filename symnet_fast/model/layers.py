"""The building blocks of SymNet, as section 3.2 and Fig. 3 of the paper draw them."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from symnet_fast.model.config import Architecture, column_blocks

Move = Callable[[Tensor], Tensor]

_WHITENING_FLOOR = 0.03  # of the mean variance; it keeps nearly dead directions from being amplified
_CHANNEL_FLOOR = 0.01  # likewise, for a stage's channels


class MLP(nn.Module):
    """Two fully connected layers. BatchNorm and ReLU follow the hidden one only."""

    def __init__(self, in_dim: int, hidden_dim: int, out_dim: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(in_dim, hidden_dim)
        self.norm = nn.BatchNorm1d(hidden_dim)
        self.output = nn.Linear(hidden_dim, out_dim)

    def forward(self, x: Tensor, dropout: float = 0.0) -> Tensor:
        return self.output(F.dropout(torch.relu(self.norm(self.hidden(x))), dropout, self.training))


class Transform(nn.Module):
    """CoN or DecoN."""

    def __init__(self, sizes: Architecture, word_dim: int) -> None:
        super().__init__()
        self.activation = torch.tanh if sizes.attention == "tanh" else torch.sigmoid
        self.attention = None if sizes.attention == "none" else MLP(word_dim, sizes.attention_dim, sizes.embedding_dim)
        self.mlp = MLP(sizes.embedding_dim + word_dim, sizes.hidden_dim, sizes.embedding_dim)

    def attend(self, word: Tensor) -> Tensor:
        if self.attention is None:
            return word.new_zeros(len(word), self.mlp.output.out_features)
        return self.activation(self.attention(word))

    def forward(self, f: Tensor, word: Tensor) -> Tensor:
        return self._by_vectors(word)(f)

    def by(self, words: Tensor, attribute: Tensor) -> Move:
        """What moves each embedding by the attribute whose index is in the same row."""
        return self._by_vectors(words.index_select(0, attribute))

    def _by_vectors(self, word: Tensor) -> Move:
        attention = self.attend(word)
        return lambda f: self.mlp(torch.cat([f * attention + f, word], dim=1))

    def grid(self, f: Tensor, words: Tensor) -> Tensor:
        """Every embedding moved by every attribute, [B, A, D], with the whole network run on each such row."""
        return self(f.repeat_interleave(len(words), dim=0), words.repeat(len(f), 1)).unflatten(0, (len(f), len(words)))


class LinearTransform(nn.Module):
    """Table X's stand-in for CoN or DecoN: one matrix for each attribute, which starts near the identity."""

    def __init__(self, sizes: Architecture, attributes: int) -> None:
        super().__init__()
        width = sizes.embedding_dim
        self.matrices = nn.Parameter(torch.eye(width) + 0.1 * width**-0.5 * torch.randn(attributes, width, width))

    def by(self, words: Tensor, attribute: Tensor) -> Move:
        matrices = self.matrices.index_select(0, attribute)
        return lambda f: (matrices @ f[:, :, None])[:, :, 0]

    def grid(self, f: Tensor, words: Tensor) -> Tensor:
        return F.linear(f, self.matrices.flatten(0, 1)).unflatten(1, self.matrices.shape[:2])


class Standardize(nn.Module):
    """Centres and scales backbone features, so that one recipe suits backbones of any magnitude."""

    mean: Tensor
    scale: Tensor
    whitening: Tensor | None  # symmetric, for the first columns: usually all of them

    def __init__(self, feature_dim: int, whitening_power: float, whitened: int | None = None) -> None:
        super().__init__()
        self._power = whitening_power
        self.register_buffer("mean", torch.zeros(feature_dim))
        self.register_buffer("scale", torch.ones(feature_dim))
        self.register_buffer("whitening", torch.eye(whitened or feature_dim) if whitening_power else None)

    def fit(self, features: Tensor, stage_widths: Sequence[int] = ()) -> None:
        """The backbone's usual features and its earlier stages, if any, each get half of the variance.

        One scale serves all of the former: scaling each column on its own would amplify nearly dead channels. The
        stages' channels differ far more in magnitude, so each has its own scale, with a floor.
        """
        variances, (usual, *stages) = features.var(dim=0, correction=0), column_blocks(len(self.mean), stage_widths)
        self.mean.copy_(features.mean(dim=0))
        self.scale[usual] = _reciprocal_root(variances[usual].mean())
        for stage in stages:
            own = variances[stage]
            scale = _reciprocal_root(own + _CHANNEL_FLOOR * own.mean())
            self.scale[stage] = scale * _reciprocal_root((own * scale**2).sum() * len(stages) / usual.stop)
        if self.whitening is None:
            return
        # The two halves are whitened apart, which keeps their shares. Whitening stages that are wider than the usual
        # features gained under half a point of validation AUC, and made the model's file four times as large.
        halves = [usual]
        if 0 < sum(stage_widths) <= usual.stop:
            halves.append(slice(usual.stop, len(self.mean)))
        self.whitening = torch.eye(halves[-1].stop).to(self.whitening)
        for columns in halves:
            if 0 < variances[columns].mean() < torch.inf:
                self.whitening[columns, columns] = self._whitening_of(features, columns, usual.stop).to(self.whitening)

    def _whitening_of(self, features: Tensor, columns: slice, total: int) -> Tensor:
        """It leaves the columns' `total` variance as it is. Not every device has float64, so it runs on the CPU."""
        blocks = (((block - self.mean) * self.scale)[:, columns].cpu().double() for block in features.split(8192))
        variances, axes = torch.linalg.eigh(sum(block.T @ block for block in blocks) / len(features))
        variances = variances * (len(variances) / total)
        gains = (variances.clamp(min=0) + _WHITENING_FLOOR) ** (-self._power / 2)
        return axes * gains @ axes.T / (variances * gains**2).mean().sqrt()

    def forward(self, features: Tensor) -> Tensor:
        return _times(self.whitening, (features - self.mean) * self.scale)

    def absorbed_by(self, weight: Tensor) -> Tensor:
        """The weight that does to centred features what `weight` does to this layer's output."""
        return _times(None if self.whitening is None else self.whitening.T, weight) * self.scale


def _reciprocal_root(variance: Tensor) -> Tensor:
    return torch.where(variance > 0, 1 / variance.sqrt(), 1)


def _times(matrix: Tensor | None, rows: Tensor) -> Tensor:
    """`rows @ matrix`, in as many of their first columns as the matrix has."""
    return rows if matrix is None else torch.cat([rows[:, : len(matrix)] @ matrix, rows[:, len(matrix) :]], dim=1)
