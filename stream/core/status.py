"""A pipeline's condition, as plain values."""

from dataclasses import replace
from itertools import islice
from typing import Any

from beltwise.detectors.parts.channels import HEALTH
from beltwise.detectors.training.recovering import trained_with
from beltwise.stream.core.decider import Decider
from beltwise.stream.core.layout import MAIN, Layout, Station, feed_of
from beltwise.stream.core.product import Product
from beltwise.stream.core.state import State
from beltwise.stream.feedback.contest import CORRECTED, LEARNT, UPDATED

_SOURCES_LISTED = 100
_DECIDERS = {CORRECTED: "trained", UPDATED: "updated", LEARNT: "learnt"}


def status_of(state: State, layout: Layout) -> dict[str, Any]:
    learner = state.products[MAIN].learner
    return {
        "model": learner.version,
        "trained_with": trained_with(replace(learner.model, updates=learner.updates)),
        "channels": list(layout.channels),
        "categories": layout.categories,
        "item_column": feed_of(learner.model).item_column,
        "segmenter": layout.stations[MAIN].segmenting.kind,
        "is_sequential": layout.is_sequential,
        "settings": state.settings.model_dump(mode="json", exclude_unset=True),
        "sources": len(state.sources),
        "counts": {name: int(count) for name, count in sorted(state.counts.items()) if count},
        "contexts": {name: _context(state, station) for name, station in layout.stations.items()},
        "troubled_sources": dict(islice(_troubles(state, layout), _SOURCES_LISTED)),
    }


def _context(state: State, station: Station) -> dict[str, Any]:
    product, rule = state.products[station.product], station.rule
    fair = not product.selection.relies_on(state.settings.learning.audit) and product.selection.chances is None
    decider = product.deciders[station.context]
    decider.panel.refresh()
    priors = dict(zip(decider.panel.rule.classes, decider.panel.rule.priors.tolist(), strict=True))
    recent = product.card.recent(station.context, product.pending, product.label_names)
    whole, latest = (card.report(station.context, rule, fair) for card in (product.card, recent))
    lately = {"recent_cost": latest["cost"], "recent_items": sum(latest["actions"].values())}
    lately["recent_cost_interval"] = latest["cost_interval"]
    learning = _learning(product, decider)
    return {"model": product.learner.version, "priors": priors, **whole, **lately, "learning": learning}


def _learning(product: Product, decider: Decider) -> dict[str, Any]:
    """Amounts are in the policy's own costs."""
    trial, unit = product.contest.learnt, decider.referee.largest_loss
    return {
        "decides": _DECIDERS[decider.panel.decider],
        "deciding_model": decider.panel.version,
        "lead": trial.lead * unit,
        "needed": trial.needed * unit,
        "at_risk": trial.at_risk * unit,
        "labels_echo": product.contest.labels_echo,
        "savings": product.contest.savings(unit) if decider.panel.trained else None,
    }


def _troubles(state: State, layout: Layout) -> Any:
    for source in state.sources.values():
        if (station := layout.stations.get(source.context)) is None:
            continue
        product = state.products[station.product]
        features, reference = product.learner.model.features, product.deciders[station.context].panel.reference
        faults, sensor = product.health.faults.get(source.slot), product.monitor.sensors.get(source.slot)
        healths = source.front.watch[:, 3].astype(int) if source.front else ()
        channels = {features[at]: health for at, health in faults.health.items()} if faults else {}
        channels |= {features[at]: "unrelated" for at in sensor.failed} if sensor else {}
        channels |= {name: HEALTH[health] for name, health in zip(station.inputs, healths, strict=False) if health}
        drift = sensor.status(reference) if sensor and reference else {"shifts": {}, "grounds": None, "proposal": None}
        if channels or any(drift.values()):
            yield source.name, {"channels": channels, **drift}
