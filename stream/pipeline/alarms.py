"""How the decisions of a model that knows only a healthy machine, or only good items, read when they are faults."""

import numpy as np
from msgspec.structs import replace

from beltwise.detectors.decisions.policy import FAULTY
from beltwise.detectors.flags import Flag
from beltwise.stream.outputs import Decisions
from beltwise.stream.pipeline.layout import ContextPlan


def fault_class(plan: ContextPlan) -> str | None:
    """The class that such a plan's faults get. None for any other plan."""
    if not (plan.segmenting.items_are_faults or plan.rule.good_only) or len(plan.rule.classes) > 1:
        return None
    names = (plan.rule.policy.target, FAULTY, "fault")
    return next(name for name in names if name and name not in plan.rule.classes)


def as_faults(decisions: Decisions, plan: ContextPlan, name: str) -> Decisions:
    """Each alarm is one, and so is each novel item. A fault has no density, so its log-likelihood is given as 0."""
    is_fault = plan.segmenting.items_are_faults | (decisions.flags & Flag.NOVEL.value != 0)
    return replace(
        decisions,
        classes=[*decisions.classes, name],
        likeliest=is_fault.astype(np.uint16),
        posterior=np.column_stack([~is_fault, is_fault]).astype(float),
        risk=plan.rule.good_and_fault_losses.take(is_fault, axis=0),
        log_likelihood=np.column_stack([decisions.log_likelihood, np.zeros(len(decisions))]),
        basis=None,
    )
