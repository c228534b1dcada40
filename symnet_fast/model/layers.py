"""The building blocks of SymNet, as section 3.2 and Fig. 3 of the paper draw them."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from symnet_fast.model.config import Architecture

Move = Callable[[Tensor], Tensor]

_WHITENING_FLOOR = 0.03  # of the mean variance; it keeps nearly dead directions from being amplified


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
    whitening: Tensor | None  # symmetric, [F, F]

    def __init__(self, feature_dim: int, whitening_power: float) -> None:
        super().__init__()
        self._power = whitening_power
        self.register_buffer("mean", torch.zeros(feature_dim))
        self.register_buffer("scale", torch.ones(feature_dim))
        self.register_buffer("whitening", torch.eye(feature_dim) if whitening_power else None)

    def fit(self, features: Tensor) -> None:
        """One scale serves all columns: scaling each on its own would amplify nearly dead channels."""
        spread = features.var(dim=0, correction=0).mean().sqrt()
        self.mean.copy_(features.mean(dim=0))
        self.scale.fill_(1 / spread if spread > 0 else 1)
        if self.whitening is None or not 0 < spread < torch.inf:
            return
        blocks = (((block - self.mean) * self.scale).double() for block in features.split(8192))
        variances, axes = torch.linalg.eigh(sum(block.T @ block for block in blocks) / len(features))
        gains = (variances.clamp(min=0) + _WHITENING_FLOOR) ** (-self._power / 2)
        self.whitening.copy_(axes * gains @ axes.T / (variances * gains**2).mean().sqrt())

    def forward(self, features: Tensor) -> Tensor:
        scaled = (features - self.mean) * self.scale
        return scaled if self.whitening is None else scaled @ self.whitening

    def absorbed_by(self, weight: Tensor) -> Tensor:
        """The weight that does to centred features what `weight` does to this layer's output."""
        return (weight if self.whitening is None else weight @ self.whitening.T) * self.scale
