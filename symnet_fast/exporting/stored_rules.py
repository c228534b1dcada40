"""Operating points as modules, so that their tensors are saved with an export and follow it to a device."""

from torch import Tensor, nn

from symnet_fast.model.pairs import Setting, point_among
from symnet_fast.runtime.members import store
from symnet_fast.runtime.pairs import PairRule, rule_of


class StoredRule(nn.Module):
    bias: Tensor
    listed: Tensor
    seen: Tensor
    thresholds: Tensor

    def __init__(self, rule: PairRule) -> None:
        super().__init__()
        store(self, bias=rule.bias.float(), listed=rule.listed, seen=rule.seen, thresholds=rule.thresholds.float())
        self.sharpness, self.candidates = rule.sharpness, rule.candidates

    def rule(self) -> PairRule:
        return PairRule(self.bias, self.listed, self.seen, self.thresholds, self.sharpness, self.candidates)


class StoredWorld(StoredRule):
    """It also makes the rule for a caller's own candidates. `setting` has only the target precision's thresholds."""

    prior: Tensor
    expected: Tensor
    each_sharpness: Tensor
    each_thresholds: Tensor

    def __init__(self, rule: PairRule, setting: Setting) -> None:
        super().__init__(rule)
        store(self, prior=setting.prior.float(), expected=setting.expected.float())
        store(self, each_sharpness=setting.sharpness.float(), each_thresholds=setting.thresholds.float())
        self.share, self.of_unseen, self.fitted_at = setting.share, setting.bias, setting.bias_sharpness

    def rule_among(self, candidates: Tensor | None) -> PairRule:
        if candidates is None:
            return self.rule()
        seen, share = self.seen, self.share
        if candidates.shape != seen.shape or candidates.dtype != seen.dtype:
            raise ValueError(f"candidates must be a boolean mask of shape {seen.shape}, got {candidates.shape}")
        mask = candidates.to(seen.device)
        if (share > 0 and not bool((mask & ~seen).any())) or (0 <= share < 1 and not bool((mask & seen).any())):
            raise ValueError(f"the file has an unseen share of {share}, which these candidates cannot have")
        sharpness, thresholds = self.each_sharpness, self.each_thresholds
        setting = Setting(self.prior, seen, self.expected, share, self.of_unseen, self.fitted_at, sharpness, thresholds)
        return rule_of(point_among(setting, mask), seen, self.bias)
