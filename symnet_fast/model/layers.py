"""The building blocks of SymNet, as section 3.2 and Fig. 3 of the paper draw them."""

import torch
from torch import Tensor, nn


class MLP(nn.Module):
    """Two fully connected layers. BatchNorm and ReLU follow the hidden one only."""

    def __init__(self, in_dim: int, hidden_dim: int, out_dim: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(in_dim, hidden_dim)
        self.norm = nn.BatchNorm1d(hidden_dim)
        self.output = nn.Linear(hidden_dim, out_dim)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(torch.relu(self.norm(self.hidden(x))))


class Transform(nn.Module):
    """CoN or DecoN: moves each embedding by the attribute whose vector is in the same row."""

    def __init__(self, embedding_dim: int, word_dim: int, attention_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.attention = MLP(word_dim, attention_dim, embedding_dim)
        self.mlp = MLP(embedding_dim + word_dim, hidden_dim, embedding_dim)

    def forward(self, f: Tensor, word: Tensor) -> Tensor:
        attended = f * torch.sigmoid(self.attention(word)) + f
        return self.mlp(torch.cat([attended, word], dim=1))


class Standardize(nn.Module):
    """Centres and scales backbone features, so that one recipe suits backbones of any magnitude."""

    mean: Tensor
    scale: Tensor

    def __init__(self, feature_dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(feature_dim))
        self.register_buffer("scale", torch.ones(feature_dim))

    def fit(self, features: Tensor) -> None:
        """One scale serves all columns: scaling each on its own would amplify nearly dead channels."""
        spread = features.var(dim=0, correction=0).mean().sqrt()
        self.mean.copy_(features.mean(dim=0))
        self.scale.fill_(1 / spread if spread > 0 else 1)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.scale
