"""What a moved control does to a policy. Whatever it does not touch stays as it was written."""

from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeFloat

from beltwise.detectors.decisions.policy import INSPECT, UNKNOWN, Cost, Penalty, Policy, Rate
from beltwise.detectors.errors import InputError
from beltwise.detectors.settings import Settings
from beltwise.stream.evaluation.two_class import TwoClassReduction

_KINDS = ("loss", "miss", "false_alarm", "max_miss", "max_false_alarm", "confidence", "inspect")


class Cap(Settings):
    on: Literal["miss", "false_alarm", "outgoing"]
    rate: Rate
    """For `outgoing`: the targets' share of what is passed."""
    confidence: Rate = 0.95


class Edit(Settings):
    prior: Rate | None = None
    priors: dict[str, NonNegativeFloat] | None = None
    """In any unit."""
    miss: Penalty | None = None
    false_alarm: Penalty | None = None
    loss: dict[str, dict[str, Cost]] | None = None
    cap: Cap | None = None


def written(policy: Policy) -> dict[str, Any]:
    """As a config file would have it."""
    return policy.model_dump(mode="json", exclude_defaults=True)


def with_priors(reduction: TwoClassReduction, edit: Edit) -> Policy:
    rule, settings = reduction.rule, written(reduction.rule.policy)
    shares = (rule.policy.priors or dict(zip(rule.classes, rule.priors.tolist(), strict=True))) | (edit.priors or {})
    if edit.prior is not None and rule.policy.priors is None and rule.policy.target == reduction.name:
        return _changed(settings, prior=edit.prior)
    if edit.prior is not None:
        shares[reduction.name] = (sum(shares.values()) - shares[reduction.name]) * edit.prior / (1 - edit.prior)
    elif edit.priors is None:
        return rule.policy
    if not (total := sum(shares.values())):
        raise InputError("every class has a share of 0; give one of them a share")
    priors = {name: float(f"{share / total:.6g}") for name, share in shares.items()}
    return _changed(settings, prior=None, priors=priors)


def with_costs(reduction: TwoClassReduction, edit: Edit) -> Policy:
    """The actions keep their names, since an actuator knows them by those."""
    rule, policy = reduction.rule, reduction.rule.policy
    costs = {name: cost for name in ("miss", "false_alarm") if (cost := getattr(edit, name)) is not None}
    if edit.loss is None and not costs:
        return policy
    if edit.loss is None and policy.miss is not None and policy.target == reduction.name:
        return _changed(written(policy), **costs)
    loss = {name: row | (edit.loss or {}).get(name, {}) for name, row in rule.costs.items()}
    if edit.miss is not None:
        loss[reduction.name] |= {rule.actions[at]: edit.miss for at in np.flatnonzero(reduction.passing)}
    if edit.false_alarm is not None:
        for at in np.flatnonzero(reduction.good):
            loss[rule.classes[at]][rule.actions[reduction.catching]] = edit.false_alarm
    return Policy(**_without_costs(policy), loss=loss)


def with_cap(reduction: TwoClassReduction, setting: str, rate: float, confidence: float) -> Policy:
    """`setting` is `max_miss` or `max_false_alarm`. A cap's actions are always `pass` and `eject`."""
    policy = reduction.rule.policy
    kept: dict[str, Any] = _without_costs(policy) | {
        "target": reduction.name,
        setting: float(f"{rate:.4g}"),
        "confidence": confidence,
    }
    if policy.prior is not None and policy.target != reduction.name:
        kept |= {"prior": None, "priors": dict(zip(reduction.rule.classes, reduction.priors.tolist(), strict=True))}
    if policy.fallback != UNKNOWN and (policy.loss or not policy.target or policy.fallback == INSPECT):
        kept["fallback"] = None
    return Policy(**kept)


def _changed(settings: dict[str, Any], **changes: Any) -> Policy:
    return Policy(**settings | changes)


def _without_costs(policy: Policy) -> dict[str, Any]:
    return {name: value for name, value in written(policy).items() if name not in _KINDS}


def controls(reduction: TwoClassReduction) -> dict[str, Any]:
    """What the controls should show."""
    rule, loss = reduction.rule, reduction.two_way.loss
    return {
        "target": reduction.name,
        "prior": rule.priors[reduction.target],
        "priors": rule.priors,
        "miss": loss[1, 0],
        "false_alarm": loss[0, 1],
        "loss": rule.loss,
        "actions": rule.actions[: rule.loss.shape[1]],
    }


def differences(before: Policy, after: Policy) -> list[dict[str, Any]]:
    old, new = _flat(written(before)), _flat(written(after))
    return [
        {"setting": ".".join(path), "before": old.get(path), "after": new.get(path)}
        for path in old | new
        if old.get(path) != new.get(path)
    ]


def _flat(value: Any, path: tuple[str, ...] = ()) -> dict[tuple[str, ...], Any]:
    if not isinstance(value, dict):
        return {path: value}
    return {place: leaf for key, inner in value.items() for place, leaf in _flat(inner, (*path, key)).items()}
