"""A policy bound to a model's classes: the one decision rule, for the line, the command line and Python."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Bits, Floats, Indices
from beltwise.detectors.decisions.caps import Certificate, items_needed, upper_limit
from beltwise.detectors.decisions.policy import EJECT, FAULTY, GOOD, INSPECT, PASS, UNKNOWN, Policy
from beltwise.detectors.errors import InputError, listing, suggestion
from beltwise.detectors.kernels.risks import weigh, weighed

_quiet_log = np.errstate(divide="ignore")(np.log)


class Evidence(NamedTuple):
    """What a model makes of some items, before any policy."""

    scores: Floats
    """(items, classes): log-likelihoods."""
    anomaly_score: Floats
    """(items,): how far each lies from every class. Above the model's limit it is flagged as novel."""
    flags: Bits


class Verdicts(NamedTuple):
    posterior: Floats
    """(items, classes)"""
    risk: Floats
    """(items, actions with a loss)"""
    likeliest: Indices
    action: Indices


class Threshold(NamedTuple):
    """Take the `action` when the log-likelihood ratio of the `target` exceeds the `value`."""

    target: str
    action: str
    value: float


class Rule:
    """
    Args:
        good_only: The model was trained on good items alone. By default it passes an item or ejects it.

    Attributes:
        actions: Sorted names, then the fallback if it has no loss, as `unknown`. Only the sorted ones have a risk.
        loss: (classes, actions with a loss).
        least_costs: By class, the loss of the action that suits it.
        basis: The log priors, then the losses: all that posteriors and risks depend on, besides the scores.
        routine: The action that suits the commonest class: what a passed item gets.
        untrained: Classes that the policy names and the model lacks.
    """

    def __init__(
        self,
        policy: Policy,
        classes: Sequence[str],
        shares: Floats,
        certificate: Certificate | None = None,
        good_only: bool = False,
    ) -> None:
        self.policy, self.classes = policy, tuple(classes)
        named = set(policy.named_classes)
        self.untrained = tuple(sorted(({FAULTY} if good_only and not named else named) - set(classes)))
        self._only_the_fault_is_untrained = (len(classes) == 1 and self.untrained == (policy.target,)) or not named
        if policy.target and policy.target in self.untrained and len(classes) > 1:
            raise InputError(f"policy.target: {policy.target!r} is not a class; {suggestion(policy.target, classes)}")
        self.costs = _loss_table(policy, classes, good_only)
        self.least_costs = {name: min(row.values()) for name, row in self.costs.items()}
        costed = sorted(self.costs[classes[0]])
        self.loss = np.array([[self.costs[name][action] for action in costed] for name in classes], float)
        self.set_priors(stated_priors(policy, self.classes, shares))
        ejects = good_only and policy.loss is None
        fallback = policy.fallback or (EJECT if ejects else _default_fallback(policy, self.costs))
        if fallback not in (*costed, EJECT if ejects else UNKNOWN, UNKNOWN):
            raise InputError(f"policy.fallback: {fallback!r} is not an action; {suggestion(fallback, costed)}")
        self.actions = tuple(dict.fromkeys([*costed, fallback]))
        self.fallback = self.actions.index(fallback)
        self.routine = int(self.loss[self.priors.argmax()].argmin())
        self.good_only = good_only
        self._shares = shares
        self._cap = self._certify(certificate) if policy.is_capped else None

    @property
    def has_fixed_priors(self) -> bool:
        """Whether the policy leaves no share to be taken from training or from labels."""
        return self.policy.priors is not None or (self.policy.prior is not None and len(self.classes) <= 2)

    def set_priors(self, shares: Floats) -> None:
        self.priors = shares / np.add.reduce(shares)
        self.log_priors = _quiet_log(self.priors)
        self.basis = np.concatenate([self.log_priors, self.loss.ravel()])

    def take_priors(self, other: "Rule") -> None:
        self.priors, self.log_priors, self.basis = other.priors, other.log_priors, other.basis

    def cost_of(self, name: str, action: str) -> float:
        """An action without a loss, such as `unknown`, is charged as the worst; a class without one, nothing."""
        row = self.costs.get(name, {})
        return row[action] if action in row else max(row.values(), default=0.0)

    def priced(self) -> "Rule":
        """The one by which to report costs. A detector of good items may price no error, and then each costs 1."""
        actions = {action for row in self.costs.values() for action in row}
        if all(len(row) == len(actions) for row in self.costs.values()):
            return self
        loss = {name: dict.fromkeys(sorted(actions), 1.0) | row for name, row in self.costs.items()}
        return Rule(Policy(loss=loss), self.classes, self.priors)

    def loss_matrix(self, actions: Sequence[str] | None = None, classes: Sequence[str] | None = None) -> Floats:
        """(classes, actions): `cost_of` each pair. By default they are the rule's own, the fallback included."""
        actions, classes = actions or self.actions, classes or self.classes
        return np.array([[self.cost_of(name, action) for action in actions] for name in classes])

    @property
    def priced_actions(self) -> list[str]:
        """Those that have a cost for some class. They come first among the `actions`."""
        return [action for action in self.actions if any(action in row for row in self.costs.values())]

    @property
    def fault(self) -> str:
        """For a model of one class: the class under which the policy prices all other items."""
        return self.policy.target or next(iter(self.untrained), FAULTY)

    @cached_property
    def good_and_fault_losses(self) -> Floats:
        """(2, priced actions), for a model of one class."""
        return self.priced().loss_matrix(self.priced_actions, [self.classes[0], self.fault])

    def posterior(self, scores: Floats) -> Floats:
        return weighed(scores, self.log_priors)[0]

    def decide(self, evidence: Evidence) -> Verdicts:
        scores, _, flags = evidence
        items, actions = len(flags), self.loss.shape[1]
        into = (
            np.empty(scores.shape),
            np.empty((items, actions)),
            np.empty(items, np.uint16),
            np.empty(items, np.uint16),
        )
        weigh(scores, self.log_priors, self.loss, flags, self.fallback, into)
        if self._cap is not None:
            capped = np.where(self.alarm_scores(evidence) > self._cap, *map(self.actions.index, (EJECT, PASS)))
            into[3][:] = np.where(flags, self.fallback, capped)
        return Verdicts(*into)

    def alarm_scores(self, evidence: Evidence | Certificate) -> Floats:
        """The log-likelihood ratio of the target to the rest; or the anomaly score, for a model of good items."""
        if self.policy.target not in self.classes or len(self.classes) == 1:
            return evidence.anomaly_score
        target = self.classes.index(self.policy.target)
        others = np.arange(len(self.classes)) != target
        mix = np.log(self._shares[others] / self._shares[others].sum())
        ratios: Floats = evidence.scores[:, target] - np.logaddexp.reduce(evidence.scores[:, others] + mix, axis=1)
        return ratios

    def _certify(self, certificate: Certificate | None) -> float:
        """The alarm score above which to eject."""
        policy = self.policy
        if certificate is None:
            raise InputError(
                "policy: a cap needs held-out items, and this model is not certified; "
                "train it with this policy, or run `beltwise certify` on fresh labelled items"
            )
        on_misses = policy.max_miss is not None
        rate = policy.max_miss or policy.max_false_alarm or 0.0
        error = PASS if on_misses else EJECT
        chosen = (np.array(self.classes)[certificate.truth] == policy.target) == on_misses
        scores = self.alarm_scores(certificate) * (-1 if on_misses else 1)
        # A flagged item gets the fallback whatever its score. `unknown` is counted as an error, to be safe.
        scores[certificate.flags != 0] = np.inf if self.actions[self.fallback] in (error, UNKNOWN) else -np.inf
        limit = upper_limit(scores[chosen], rate, policy.confidence)
        kind = "targets" if on_misses else "items other than the target"
        if limit is None:
            raise InputError(
                f"policy: a cap of {rate:g} at {policy.confidence:.0%} confidence needs "
                f"{items_needed(rate, policy.confidence):,} held-out {kind}, and there are {chosen.sum():,}; "
                "certify on more items, or loosen the cap"
            )
        if limit == np.inf:
            raise InputError(
                f"policy: flagged {kind} alone could break a cap of {rate:g}; certify on more items, "
                "loosen the cap, lower training.novelty_rate or choose another fallback"
            )
        return math.nextafter(-limit, -math.inf) if on_misses else limit

    @property
    def threshold(self) -> Threshold | None:
        """None unless the rule is that simple."""
        if self._cap is not None:
            return Threshold(str(self.policy.target), EJECT, self._cap)
        if self.loss.shape != (2, 2):
            return None
        target = self.classes.index(self.policy.target) if self.policy.target else int(np.argmin(self.priors))
        action = int(np.argmin(self.loss[target]))
        saving = self.priors * (self.loss[:, 1 - action] - self.loss[:, action])
        if saving[target] <= 0 or saving[1 - target] >= 0:
            return None
        return Threshold(self.classes[target], self.actions[action], math.log(-saving[1 - target] / saving[target]))

    @property
    def caution(self) -> str | None:
        if not self.untrained or self._only_the_fault_is_untrained:
            return None
        return (
            f"The policy names {listing(self.untrained)}, untrained: the model has no items of it, so it is caught "
            f"only when flagged as novel, and then gets {self.actions[self.fallback]!r}."
        )

    def describe(self) -> list[str]:
        stated = self.policy.states_priors
        origin = "from the policy" if stated else "the training shares; set policy.priors if the line's mix differs"
        priors = ", ".join(f"{name} {prior:.3g}" for name, prior in zip(self.classes, self.priors, strict=True))
        lines = [f"Priors: {priors} ({origin})."] if len(self.classes) > 1 else []
        if self.threshold:
            name, action, threshold = self.threshold
            score = f"the log-likelihood ratio of {name!r}" if name in self.classes else "the anomaly score"
            lines.append(f"Threshold: {action!r} when {score} exceeds {threshold:.6g}.")
        lines.append(f"Flagged items get {self.actions[self.fallback]!r}.")
        return [*lines, self.caution] if self.caution else lines


def _require_all(setting: str, given: dict[str, float] | dict[str, dict[str, float]], classes: Sequence[str]) -> None:
    if absent := [name for name in classes if name not in given]:
        spare = [name for name in given if name not in classes]
        hint = f" (it has {listing(spare)}, which the model lacks)" if spare else ""
        raise InputError(f"policy.{setting}: nothing is given for {listing(absent)}{hint}; add every class")


def stated_priors(policy: Policy, classes: Sequence[str], shares: Floats) -> Floats:
    """Takes `shares` for what the policy leaves open."""
    if policy.priors is not None:
        _require_all("priors", policy.priors, classes)
        shares = np.array([policy.priors[name] for name in classes])
        if not shares.any():
            raise InputError("policy.priors: every trained class has a prior of 0; give one of them a share")
    elif policy.prior is not None and policy.target in classes and len(classes) > 1:
        others = shares * [name != policy.target for name in classes]
        shares = others / others.sum() * (1 - policy.prior)
        shares[classes.index(policy.target)] = policy.prior
    return shares


def _loss_table(policy: Policy, classes: Sequence[str], good_only: bool) -> dict[str, dict[str, float]]:
    if policy.loss is not None:
        _require_all("loss", policy.loss, classes)
        table = policy.loss
    elif policy.target is not None and (policy.miss is not None or policy.is_capped):
        table = {name: {PASS: 0.0, EJECT: policy.false_alarm or 1.0} for name in classes}
        table[policy.target] = {PASS: policy.miss or 1.0, EJECT: 0.0}
    elif good_only and len(classes) == 1:
        # No error has a price, so labels cannot show that a learnt model, which may pass more faults, is cheaper.
        table = {policy.target or FAULTY: {EJECT: 0.0}, classes[0]: {PASS: 0.0}}
    elif good_only:  # the line has learnt some kinds of fault
        table = {name: {PASS: float(name != GOOD), EJECT: float(name == GOOD)} for name in classes}
    else:
        table = {name: {action: float(action != name) for action in classes} for name in classes}
    extra = {} if policy.inspect is None else {INSPECT: policy.inspect}
    return {name: row | extra for name, row in table.items()}


def _default_fallback(policy: Policy, table: dict[str, dict[str, float]]) -> str:
    if policy.is_capped:
        return EJECT
    rows = list(table.values())
    worst = {action: max(row[action] for row in rows) for action in rows[0]}
    best = [action for action, loss in worst.items() if loss == min(worst.values())]
    # With a single class the least worst action is the one for good items, which a flagged item must not get.
    return best[0] if len(best) == 1 and len(rows) > 1 else UNKNOWN
