"""A pipeline's condition, as plain values."""

from dataclasses import replace
from itertools import islice
from typing import Any

from beltwise.detectors.training.recovering import trained_with
from beltwise.stream.pipeline.contest import CORRECTED, LEARNT, UPDATED
from beltwise.stream.pipeline.decider import Decider
from beltwise.stream.pipeline.latest import dials_of, latest_items
from beltwise.stream.pipeline.layout import MAIN, ContextPlan, Layout
from beltwise.stream.pipeline.model_state import ModelState
from beltwise.stream.pipeline.state import State

_SOURCES_LISTED = 100
_DECIDERS = {CORRECTED: "trained", UPDATED: "updated", LEARNT: "learnt"}


def status_of(state: State, layout: Layout) -> dict[str, Any]:
    learner = state.model_states[MAIN].learner
    return {
        "model": learner.version,
        "trained_with": trained_with(replace(learner.model, updates=learner.updates)),
        "channels": list(layout.channels),
        "categories": layout.categories,
        "tags": layout.tags.model_dump(exclude_defaults=True) if layout.timing else None,
        "item_column": learner.model.feed.item_column,
        "segmenter": layout.plans[MAIN].segmenting.kind,
        "is_sequential": layout.is_sequential,
        "settings": state.settings.model_dump(mode="json", exclude_unset=True),
        "sources": len(state.sources),
        "counts": {name: int(count) for name, count in sorted(state.counts.items()) if count},
        "contexts": {name: _context(state, plan) for name, plan in layout.plans.items()},
        "troubled_sources": dict(islice(_troubles(state, layout), _SOURCES_LISTED)),
        **state.alarms.status(),
    }


def _context(state: State, plan: ContextPlan) -> dict[str, Any]:
    model_state, rule = state.model_states[plan.model_name], plan.rule
    fair = model_state.selection.is_fair(state.settings.learning.audit)
    decider = model_state.deciders[plan.context]
    decider.panel.refresh()
    priors = dict(zip(decider.panel.rule.classes, decider.panel.rule.priors.tolist(), strict=True))
    recent = model_state.card.recent(plan.context, model_state.pending, model_state.label_names)
    whole, latest = (card.report(plan.context, rule, fair) for card in (model_state.card, recent))
    lately = {"recent_cost": latest["cost"], "recent_items": sum(latest["actions"].values())}
    lately["recent_cost_interval"] = latest["cost_interval"]
    learning = _learning(model_state, decider)
    unlabelled = {
        "is_blank": model_state.learner.model.is_blank,
        "dials": dials_of(plan, model_state.model_for(capped=True)),
        "latest": None if plan.segmenting.items_are_faults else latest_items(model_state, plan.context, rule),
    }
    model = model_state.learner.version
    return {"model": model, "priors": priors, **whole, **lately, **unlabelled, "learning": learning}


def _learning(model_state: ModelState, decider: Decider) -> dict[str, Any]:
    """Amounts are in the policy's own costs."""
    trial, unit = model_state.contest.learnt, decider.referee.largest_loss
    return {
        "decides": _DECIDERS[decider.panel.decider],
        "deciding_model": decider.panel.version,
        "lead": trial.lead * unit,
        "needed": trial.needed * unit,
        "at_risk": trial.at_risk * unit,
        "labels_echo": model_state.contest.labels_echo,
        "savings": model_state.contest.savings(unit) if decider.panel.trained else None,
    }


def _troubles(state: State, layout: Layout) -> Any:
    for source in state.sources.values():
        if (plan := layout.plans.get(source.context)) is None:
            continue
        model_state = state.model_states[plan.model_name]
        features, reference = model_state.learner.model.features, model_state.deciders[plan.context].panel.reference
        faults, sensor = model_state.health.faults.get(source.slot), model_state.monitor.sensors.get(source.slot)
        channels = {features[at]: "unrelated" for at in sensor.failed} if sensor else {}
        channels |= {features[at]: health for at, health in faults.health.items()} if faults else {}
        if source.presence and source.presence.health != "healthy":
            channels |= dict.fromkeys(plan.essential_channels, source.presence.health)
        channels |= plan.front.faults(source.front) if plan.front and source.front else {}
        channels |= dict.fromkeys(sorted(tags.stale), "stale") if (tags := state.tag_sources.get(source.name)) else {}
        drift = sensor.status(reference) if sensor and reference else {"shifts": {}, "grounds": None, "proposal": None}
        if channels or any(drift.values()):
            yield source.name, {"channels": channels, **drift}
