"""What a program sees of a Network in the formats that hold one function. torch.export traces it."""

from torch import Tensor, nn

from symnet_fast.exporting.stored_rules import StoredRule
from symnet_fast.runtime.members import store
from symnet_fast.runtime.network import Network
from symnet_fast.runtime.pairs import PairRule


class SingleCall(nn.Module):
    """From features. It fixes k, the operating point and the outputs.

    With `group_thresholds`, which may be empty, it ranks a multi-attribute model's attributes, and not pairs.
    """

    group_thresholds: Tensor

    def __init__(
        self,
        network: Network,
        rule: PairRule,
        every_pair: PairRule | None,
        k: int,
        outputs: list[str],
        group_thresholds: Tensor | None,
    ) -> None:
        super().__init__()
        self.network, self.world, self.k, self.outputs = network.float(), StoredRule(rule), k, outputs
        self.every_pair = None if every_pair is None else StoredRule(every_pair)
        self.ranks_pairs = group_thresholds is None
        if group_thresholds is not None:
            store(self, group_thresholds=group_thresholds.float())

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        """What is not returned is dropped from the trace."""
        network = self.network
        plus, minus, attributes, objects = network.logits_with_text(features)
        novelty = network.novelty_of(features, objects)
        if self.ranks_pairs:
            every_pair = None if self.every_pair is None else self.every_pair.rule()
            tags = network.tags(attributes, objects, novelty, self.world.rule(), self.k, None, every_pair, False)
        else:
            tags = network.attribute_tags(attributes, objects, novelty, self.group_thresholds, self.k)
        others = {"rmd": minus - plus, "attribute_probabilities": network.normalised(attributes).exp()}
        return tuple((tags._asdict() | others)[name] for name in self.outputs)
