"""What the status says of a context without any label: its dials, and what it has done with its latest items."""

from collections import Counter
from typing import Any

import numpy as np

from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.model import Model
from beltwise.stream.pipeline import pending as p
from beltwise.stream.pipeline.layout import ContextPlan
from beltwise.stream.pipeline.model_state import ModelState

_LATEST, _SEARCHED = 500, 50_000
"""Items of the context, and of its model. A share of 500 is good to four points."""


def dials_of(plan: ContextPlan, model: Model) -> dict[str, float]:
    """What decides in place of costs: an alarm's sensitivity, or the limit of a detector of good items."""
    if plan.front and plan.front.monitor:
        return {"false_alarm_rate": plan.front.monitor.settings.false_alarm_rate}
    has_limit = model.is_good_only and len(plan.rule.classes) == 1 and not plan.rule.policy.is_capped
    return {"limit": float(model.novelty.limit)} if has_limit and np.isfinite(model.novelty.limit) else {}


def latest_items(model_state: ModelState, context: str, rule: Rule) -> dict[str, Any]:
    """`rejected` leaves out what the audit took. `suspect` items are flagged or, by their posteriors, of a class that
    should not pass; `expected` is the share of those classes in the priors."""
    card, pending = model_state.card, model_state.pending
    outcome, flags, drawn = (pending.latest(column, _SEARCHED) for column in (p.OUTCOME, p.FLAGS, p.DRAWN))
    rows = np.flatnonzero(np.array([each.context == context for each in card.outcomes], bool).take(outcome))[-_LATEST:]
    is_defect = rule.loss.argmin(axis=1) != rule.routine
    return {
        "items": len(rows),
        "actions": dict(Counter(card.outcomes[at].action for at in outcome[rows].tolist())),
        "rejected": int(np.count_nonzero(~card.is_routine[outcome[rows]])),
        "flagged": int(np.count_nonzero(flags[rows])),
        "suspect": int(np.count_nonzero(is_defect.take(drawn[rows], mode="clip") | (flags[rows] != 0))),
        "expected": float(rule.priors[is_defect].sum()),
    }
