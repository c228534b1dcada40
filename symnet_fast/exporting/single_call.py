"""What a program sees of a model in the formats that hold one function. torch.export traces it."""

from torch import Tensor, nn

from symnet_fast.exporting.stored_rules import StoredRule
from symnet_fast.runtime.members import store
from symnet_fast.runtime.network import Network
from symnet_fast.tagging.attribute_task import AttributeTask
from symnet_fast.tagging.pair_task import PairTask
from symnet_fast.zsl.network import ClassNetwork
from symnet_fast.zsl.rules import best_classes


class SingleCall(nn.Module):
    """Tags features as the task does. It fixes k, the operating point and the outputs."""

    group_thresholds: Tensor

    def __init__(self, network: Network, task: PairTask | AttributeTask, k: int, outputs: list[str]) -> None:
        super().__init__()
        self.network, self.k, self.outputs = network.float(), k, outputs
        self.ranks_pairs = isinstance(task, PairTask)
        if isinstance(task, PairTask):
            self.world = StoredRule(task.rule)
            self.every_pair = None if task.vetting_rule is None else StoredRule(task.vetting_rule)
        else:
            store(self, group_thresholds=task.thresholds.float())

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


class ClassCall(nn.Module):
    """A zero-shot model's: the probabilities, then the best k classes' scores and indices."""

    def __init__(self, network: ClassNetwork, k: int) -> None:
        super().__init__()
        self.network, self.k = network.float(), k

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        logits = self.network.logits(features)
        return logits.softmax(dim=1), *best_classes(logits, self.k)
