"""Any loss matrix, reduced to two classes: the target, and the good items."""

import numpy as np

from beltwise.detectors.arrays import Bools, Floats
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import InputError, suggestion
from beltwise.detectors.metrics.confusion import Confusion, Estimate
from beltwise.detectors.metrics.tuning import Tuner
from beltwise.stream.evaluation.decided import Fate
from beltwise.stream.evaluation.figures import TwoWay
from beltwise.stream.evaluation.scored import Scored


def _most_at_stake(rule: Rule) -> str:
    """The class that would cost most if every item were passed or, if none would, the rarest."""
    stakes = rule.priors * (rule.loss[:, rule.routine] - rule.loss.min(axis=1))
    return rule.classes[int(stakes.argmax() if stakes.any() else rule.priors.argmin())]


class TwoClassReduction:
    """The classes that call for the target's action are bad, and the rest good. An action that suits any good class
    passes an item.

    Attributes:
        loss: (classes, actions), where `unknown` is charged as the worst action.
        catching: The action that suits the target.
    """

    def __init__(self, rule: Rule, target: str | None = None, priors: Floats | None = None) -> None:
        self.rule, self.priors = rule, rule.priors if priors is None else priors
        self.name = target or rule.policy.target or _most_at_stake(rule)
        if self.name not in rule.classes:
            raise InputError(f"the target {self.name!r} is not a class; {suggestion(self.name, rule.classes)}")
        self.target = rule.classes.index(self.name)
        self.loss = rule.loss_matrix()
        suited, actions = rule.loss.argmin(axis=1), np.arange(len(rule.actions))
        self.catching = int(suited[self.target])
        self.good: Bools = suited != self.catching
        self.passing: Bools = np.isin(actions, suited[self.good])
        if not self.good.any():  # one action suits all, so go by which is dearest for the target alone
            self.good = np.arange(len(suited)) != self.target
            excess = rule.loss[self.target] - rule.loss[(self.priors * self.good).argmax()]
            self.catching, self.passing = int(excess.argmin()), actions == excess.argmax()

    @property
    def names(self) -> tuple[str, str]:
        """Of the good items, and of the target."""
        return self.rule.classes[self.good.argmax()] if self.good.sum() == 1 else "others", self.name

    @property
    def threshold(self) -> float | None:
        """On the target's log-likelihood ratio, if the rule is that simple."""
        simple = self.rule.threshold
        return None if simple is None else simple.value if simple.target == self.name else -simple.value

    @property
    def two_way(self) -> TwoWay:
        good, target, passing = self.good, self.target, self.passing
        mix = self.priors[good] if self.priors[good].any() else None
        passed = self.loss[:, passing].min(axis=1)
        usual = np.flatnonzero(passing)[(self.priors[good] @ self.loss[good][:, passing]).argmin()]
        rows = [
            [np.average(passed[good], weights=mix), np.average(self.loss[good, self.catching], weights=mix)],
            [self.loss[target, usual], self.loss[target, self.catching]],
        ]
        return TwoWay(np.array(rows), float(self.priors[target] / (self.priors[target] + self.priors[good].sum() or 1)))

    def ratios(self, scored: Scored) -> Floats:
        """Each item's log-likelihood ratio of the target to the other classes. NaN for one that was missed."""
        ratios = Rule(Policy(target=self.name), scored.classes, scored.shares).alarm_scores(scored.evidence)
        return np.where(scored.having(Fate.MISSED), np.nan, ratios)

    def tuner(self, scored: Scored, scores: Floats, with_flags: bool) -> Tuner:
        """For targets and good items. `with_flags` puts flagged and missed items beyond every threshold."""
        if with_flags:
            scores = np.where(scored.evidence.flags, -np.inf if self.passing[self.rule.fallback] else np.inf, scores)
            scores[scored.having(Fate.MISSED)] = -np.inf
        is_target = scored.truth == self.target
        own = (is_target | np.append(self.good, False)[scored.truth]) & ~np.isnan(scores)
        return Tuner(scores[own], is_target[own], None if scored.weights is None else scored.weights[own])

    def figures(self, confusion: Confusion, spare_cost: Estimate) -> dict[str, Estimate]:
        """`cost` is per item. `lost` is the share of items that are good and not passed, `yield` the share that is
        passed, and `outgoing` the bad share of that."""
        passed = np.broadcast_to(self.passing, self.loss.shape).astype(float)
        passed_share = confusion.mean(passed, self.priors)
        escapes = confusion.mean(passed * ~self.good[:, None], self.priors)
        outgoing = escapes.scaled(1 / (passed_share.value or np.nan))
        return {
            "cost": confusion.mean(self.loss, self.priors).plus(spare_cost),
            "miss": confusion.mean(passed, np.eye(len(passed))[self.target]),
            "false_alarm": confusion.mean(1 - passed, self.priors * self.good),
            "lost": confusion.mean((1 - passed) * self.good[:, None], self.priors),
            "yield": passed_share,
            "outgoing": outgoing._replace(high=np.minimum(outgoing.high, 1)),
        }
