"""How the decisions of a model that knows only a healthy machine read, when each of them is an alarm."""

import numpy as np
from msgspec.structs import replace

from beltwise.detectors.decisions.policy import FAULTY
from beltwise.stream.outputs import Decisions
from beltwise.stream.pipeline.layout import ContextPlan


def fault_class(plan: ContextPlan) -> str | None:
    """The class that such a plan's decisions get. None for any other plan."""
    if not plan.segmenting.items_are_faults or len(plan.rule.classes) > 1:
        return None
    names = (plan.rule.policy.target, FAULTY, "fault")
    return next(name for name in names if name and name not in plan.rule.classes)


def as_faults(decisions: Decisions, name: str) -> Decisions:
    """A fault has no density, so its log-likelihood is given as 0."""
    count = len(decisions)
    return replace(
        decisions,
        classes=[*decisions.classes, name],
        likeliest=np.ones(count, np.uint16),
        posterior=np.tile([0.0, 1.0], (count, 1)),
        log_likelihood=np.column_stack([decisions.log_likelihood, np.zeros(count)]),
        basis=None,
    )
