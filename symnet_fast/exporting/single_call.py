"""What a program sees of a model in the formats that hold one function. torch.export traces it."""

from torch import Tensor, nn

from symnet_fast.exporting.stored_rules import StoredRule
from symnet_fast.runtime.network import Network
from symnet_fast.runtime.tags import ranking_only
from symnet_fast.tagging.symnet_task import SymNetTask
from symnet_fast.zsl.network import ClassNetwork
from symnet_fast.zsl.rules import best_classes


class SingleCall(nn.Module):
    """Tags features as the task does, or unless `wide` only ranks pairs. It fixes k and the outputs."""

    def __init__(self, network: Network, task: SymNetTask, k: int, wide: bool, outputs: list[str]) -> None:
        super().__init__()
        self.network, self.k, self.wide, self.outputs = network.float(), k, wide, outputs
        self.world = StoredRule(task.rule)
        self.every_pair = None if task.vetting_rule is None else StoredRule(task.vetting_rule)

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        """What is not returned is dropped from the trace."""
        network = self.network
        plus, minus, attributes, objects = network.whole_logits(features)
        if self.wide:
            novelty = network.novelty_of(features, objects)
            every_pair = None if self.every_pair is None else self.every_pair.rule()
            tags = network.tags(attributes, objects, novelty, self.world.rule(), self.k, None, every_pair, False)
        else:
            tags = ranking_only(*network.rank(attributes, objects, self.world.rule(), self.k))
        others = {"rmd": minus - plus, "attribute_probabilities": network.normalised(attributes).exp()}
        return tuple((tags._asdict() | others)[name] for name in self.outputs)


class ClassCall(nn.Module):
    """A zero-shot model's: the probabilities, then the best k classes' scores and indices."""

    def __init__(self, network: ClassNetwork, k: int) -> None:
        super().__init__()
        self.network, self.k = network.float(), k

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        logits = self.network.logits(features)
        return logits.softmax(dim=1), *best_classes(logits, self.k)
