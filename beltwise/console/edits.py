"""What a user has typed, and the policy that it makes of the one in force.

All the entries are laid on that policy afresh each time. So a half-typed number leaves no trace, and whatever no entry
touches stays as it was written.
"""

import math
import re
from typing import Any, Literal

import numpy as np

from beltwise.detectors.decisions.policy import EJECT, INSPECT, PASS, UNKNOWN, Policy
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import InputError
from beltwise.detectors.settings import Settings
from beltwise.stream.evaluation.two_class import TwoClassReduction

CapKind = Literal["none", "miss", "false_alarm", "outgoing"]
Field = tuple[str, ...]
"""What is typed into: its kind, then the class and the action that it is of, if any."""

_KINDS = ("loss", "miss", "false_alarm", "max_miss", "max_false_alarm", "confidence", "inspect")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_LARGEST = 1e15
_RANGES = {
    "miss": (0, _LARGEST, "a cost above 0"),
    "false_alarm": (0, _LARGEST, "a cost above 0"),
    "cost": (-_LARGEST, _LARGEST, "a cost"),
    "prior": (0, 100, "a share above 0 and below 100"),
    "share": (-math.ulp(0), math.nextafter(100, 101), "a share from 0 to 100"),
    "cap": (0, 100, "a share above 0 and below 100"),
    "ppm": (0, 1e6, "a number above 0 and below a million"),
    "confidence": (math.nextafter(50, 0), 100, "a number from 50 to just below 100"),
    "limit": (-math.inf, math.inf, "a number"),
    "sensitivity": (math.nextafter(1e-4, 0), math.nextafter(20, 21), "a share from 0.0001 to 20"),
}
"""Both ends are left out."""


class Typed(Settings):
    field: Field
    text: str


class Edits(Settings):
    """What is None stays as in the policy in force."""

    target: str | None = None
    cap: CapKind | None = None
    typed: list[Typed] = []
    """The latest last."""


def written(policy: Policy) -> dict[str, Any]:
    """As a config file would have it."""
    return policy.model_dump(mode="json", exclude_defaults=True)


def number_in(typed: Typed) -> float:
    """Raises `InputError` with what to say at the field."""
    if not typed.field or typed.field[0] not in _RANGES:
        raise InputError("there is no such field; reload the page")
    (low, high, wanted), text = _RANGES[typed.field[0]], typed.text.strip()
    if "," in text:  # 1,500 may be either
        raise InputError("Use a point for decimals, and nothing between thousands.")
    if not (_NUMBER.fullmatch(text) and low < float(text) < high):
        raise InputError(f"Type {wanted}.")
    return float(text)


def cap_of(policy: Policy) -> CapKind:
    return "miss" if policy.max_miss else "false_alarm" if policy.max_false_alarm else "none"


def without_cap(policy: Policy) -> Policy:
    return Policy(**_without_costs(policy), miss=1, false_alarm=1) if policy.is_capped else policy


def aimed_at(rule: Rule, target: str) -> Policy:
    """The share of an earlier target stays that class's own."""
    settings: dict[str, Any] = written(rule.policy) | {"target": target}
    if rule.policy.prior is not None and rule.policy.target != target:
        settings |= {"prior": None, "priors": _rounded(dict(zip(rule.classes, rule.priors.tolist(), strict=True)))}
    return Policy(**settings)


class PolicyForm:
    """A policy without a cap, as tables to type into. Which cells a miss or a false alarm means is settled by `start`,
    and no entry changes that.

    Attributes:
        shares: In percent, as typed. They need not add up to 100.
    """

    def __init__(self, start: TwoClassReduction) -> None:
        self._start, self._rule, policy = start, start.rule, start.rule.policy
        self.loss = {name: dict(row) for name, row in start.rule.costs.items()}
        shares = policy.priors or dict(zip(start.rule.classes, start.priors.tolist(), strict=True))
        self.shares = {name: 100 * share for name, share in shares.items()}
        self._typed_shares: set[Field] = set()

    def enter(self, field: Field, value: float) -> None:
        """Raises `InputError`, and then changes nothing. A field of a class that has gone is passed over."""
        match field:
            case ("cost", name, action) if action in self.loss.get(name, ()):
                self.loss[name][action] = value
            case ("miss" | "false_alarm" as kind, name) if name in self._rule.classes:
                self._enter_error(kind, name, value)
            case ("share", name) if name in self.shares:
                if not (value or any(self.shares[other] for other in self._rule.classes if other != name)):
                    raise InputError("Give at least one class a share.")
                self.shares[name] = value
                self._typed_shares.add(field)
            case ("prior", name) if name in self.shares:
                others = {other: share for other, share in self.shares.items() if other != name}
                if not (rest := sum(others.values())):
                    raise InputError("No other class has a share. Give them theirs in the matrix.")
                self.shares |= {other: share / rest * (100 - value) for other, share in others.items()} | {name: value}
                self._typed_shares.add(field)

    @property
    def policy(self) -> Policy:
        return Policy(**written(self._rule.policy) | self._priors() | self._costs())

    def values(self) -> dict[Field, float]:
        """Of the fields on show. Where the cells behind a miss or a false alarm differ, it is the dearest."""
        name, total = self._start.name, sum(self.shares.values())
        values: dict[Field, float] = {("prior", name): 100 * self.shares.get(name, 0.0) / total}
        for kind in ("miss", "false_alarm"):
            values[kind, name] = max((self.loss[row][wrong] for row, wrong, _ in self._cells(kind, name)), default=0.0)
        values |= {("share", row): share for row, share in self.shares.items()}
        return values | {
            ("cost", row, action): cost for row, costs in self.loss.items() for action, cost in costs.items()
        }

    def _cells(self, kind: str, target: str) -> list[tuple[str, str, str]]:
        """For each: the class, the wrong action, and the right one."""
        rule = self._rule
        roles = self._start if rule.policy.miss is not None else TwoClassReduction(rule, target)
        catching, suited = rule.actions[roles.catching], rule.loss.argmin(axis=1)
        if kind == "miss":
            return [(roles.name, rule.actions[at], catching) for at in np.flatnonzero(roles.passing)]
        return [(rule.classes[at], catching, rule.actions[suited[at]]) for at in np.flatnonzero(roles.good)]

    def _enter_error(self, kind: str, target: str, cost: float) -> None:
        cells = self._cells(kind, target)
        for name, wrong, right in cells:
            if wrong != right and cost <= self.loss[name][right]:
                least = self.loss[name][right]
                raise InputError(f"Type more than {least:g}. That is what the right action, {right}, costs for {name}.")
        for name, wrong, _ in cells:
            self.loss[name][wrong] = cost

    def _priors(self) -> dict[str, Any]:
        policy, total = self._rule.policy, sum(self.shares.values())
        shares = _rounded({name: share / total for name, share in self.shares.items()})
        if self._typed_shares == {("prior", policy.target)} and policy.priors is None:
            return {"prior": shares[self._start.name]}
        return {"prior": None, "priors": shares} if self._typed_shares else {}

    def _costs(self) -> dict[str, Any]:
        """In the short form, if the policy has that and it can still say them."""
        policy, loss = self._rule.policy, self.loss
        if loss == self._rule.costs:
            return {}
        inspect = None
        if policy.inspect is not None and len(costs := {row[INSPECT] for row in loss.values()}) == 1:
            (inspect,) = costs
            loss = {name: {action: row[action] for action in row if action != INSPECT} for name, row in loss.items()}
        if policy.miss is not None and policy.target in loss:
            miss, false_alarm = loss[policy.target][PASS], max(row[EJECT] for row in loss.values())
            short = {name: {PASS: 0, EJECT: false_alarm} for name in loss} | {policy.target: {PASS: miss, EJECT: 0}}
            if loss == short and min(miss, false_alarm) > 0:
                return {"miss": miss, "false_alarm": false_alarm, "inspect": inspect}
        return {"miss": None, "false_alarm": None, "loss": loss, "inspect": inspect}


def with_cap(reduction: TwoClassReduction, setting: str, rate: float, confidence: float) -> Policy:
    """`setting` is `max_miss` or `max_false_alarm`. A cap's actions are always `pass` and `eject`."""
    policy = reduction.rule.policy
    kept: dict[str, Any] = _without_costs(aimed_at(reduction.rule, reduction.name)) | _rounded(
        {setting: rate, "confidence": confidence}
    )
    if policy.fallback != UNKNOWN and (policy.loss or not policy.target or policy.fallback == INSPECT):
        kept["fallback"] = None
    return Policy(**kept)


def _rounded(values: dict[str, float]) -> dict[str, float]:
    """Without what dividing a percentage leaves in the last digits."""
    return {name: float(f"{value:.10g}") for name, value in values.items()}


def _without_costs(policy: Policy) -> dict[str, Any]:
    return {name: value for name, value in written(policy).items() if name not in _KINDS}
