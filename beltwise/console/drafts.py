"""From a user's edits to the draft that they make: a policy, or what is wrong at which field."""

from typing import TYPE_CHECKING, Any, NamedTuple

from beltwise.console import edits as e
from beltwise.console.edits import CapKind, Edits, Field, PolicyForm
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.errors import InputError
from beltwise.stream.evaluation.two_class import TwoClassReduction

if TYPE_CHECKING:
    from beltwise.console.tuning import TuningSession

_ROUNDS_FOR_AN_OUTGOING_CAP = 8
_FIRST_CAP, _FIRST_PPM = 5.0, 1000.0
_CAP_FIELDS = ("cap", "ppm", "confidence")
_COST_FIELDS = ("miss", "false_alarm", "cost")


class Draft(NamedTuple):
    """Where there are `problems`, the rest is as if those entries had not been made."""

    reduction: TwoClassReduction
    limit: float | None
    """For a detector of good items, which goes by that and not by costs."""
    cap: CapKind
    values: dict[Field, float]
    problems: dict[Field, str]

    @property
    def policy(self) -> Policy:
        return self.reduction.rule.policy

    def controls(self) -> dict[str, Any]:
        rows = list(dict.fromkeys(field[1] for field in self.values if field[0] == "cost"))
        return {
            "target": self.reduction.name,
            "cap": self.cap,
            "rows": rows,
            "actions": sorted({field[2] for field in self.values if field[0] == "cost"}),
            "total_share": sum(value for field, value in self.values.items() if field[0] == "share"),
            "values": list(self.values.items()),
            "problems": list(self.problems.items()),
        }


def drafted(session: "TuningSession", edits: Edits) -> Draft:
    base = session.policy
    start = session.reduction(e.without_cap(base))
    if edits.target not in (None, start.name) and edits.target in start.rule.classes:
        start = session.reduction(e.aimed_at(start.rule, str(edits.target)))
    form = PolicyForm(start)
    cap = edits.cap or e.cap_of(base)
    problems = {}
    values: dict[Field, float] = {
        ("cap",): 100 * (base.max_miss or base.max_false_alarm or _FIRST_CAP / 100),
        ("ppm",): _FIRST_PPM,
        ("confidence",): 100 * base.confidence,
    }
    if session.limit is not None:
        values["limit",] = session.limit
    hidden = {"none": _CAP_FIELDS, "outgoing": (*_COST_FIELDS, "cap")}.get(cap, (*_COST_FIELDS, "ppm"))
    for typed in edits.typed:
        try:
            if typed.field in values:
                values[typed.field] = e.number_in(typed)
            else:
                form.enter(typed.field, e.number_in(typed))
        except InputError as error:
            if not set(typed.field[:1]) & set(hidden):
                problems[typed.field] = str(error)
    reduction = session.reduction(form.policy)
    if reduction.name != start.name:  # the policy names no target, and another class is now the dearest
        reduction = session.reduction(e.aimed_at(reduction.rule, start.name))
    if cap != "none":
        try:
            reduction = _capped(session, reduction, cap, values)
        except InputError as error:
            said = str(error).removeprefix("policy: ")
            problems.setdefault(("ppm",) if cap == "outgoing" else ("cap",), f"{said[0].upper()}{said[1:]}.")
    return Draft(reduction, values.get(("limit",)), cap, values | form.values(), problems)


def _capped(
    session: "TuningSession", costed: TwoClassReduction, cap: CapKind, values: dict[Field, float]
) -> TwoClassReduction:
    confidence = values["confidence",] / 100
    if cap != "outgoing":
        return session.reduction(e.with_cap(costed, f"max_{cap}", values["cap",] / 100, confidence))
    # It is a cap on misses. Ejecting more leaves fewer good items to dilute them, so tighten it until it holds.
    outgoing = values["ppm",] / 1e6
    prior = costed.priors[costed.target]
    kept = 1.0
    for _ in range(_ROUNDS_FOR_AN_OUTGOING_CAP):
        rate = min(outgoing / (1 - outgoing) * kept * (1 - prior) / max(prior, 1e-12), 0.99)
        capped = session.reduction(e.with_cap(costed, "max_miss", float(f"{max(rate, 1e-12):.4g}"), confidence))
        now = 1 - float(session.sweep(capped).tuner.trials.at(session.threshold(capped)).false_alarm)
        if not now < kept:
            break
        kept = now * 0.999
    return capped
