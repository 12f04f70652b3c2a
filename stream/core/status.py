"""A pipeline's condition, as plain values."""

from dataclasses import replace
from itertools import islice
from typing import Any

from beltwise.detectors.parts.channels import HEALTH
from beltwise.detectors.training.recovering import trained_with
from beltwise.stream.core.layout import MAIN, Layout, Station, feed_of
from beltwise.stream.core.state import State

_SOURCES_LISTED = 100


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
    priors = dict(zip(rule.classes, rule.priors.tolist(), strict=True))
    recent = product.card.recent(station.context, product.pending, product.label_names)
    whole, latest = (card.report(station.context, rule, fair) for card in (product.card, recent))
    lately = {"recent_cost": latest["cost"], "recent_items": sum(latest["actions"].values())}
    return {"model": product.learner.version, "priors": priors, **whole, **lately}


def _troubles(state: State, layout: Layout) -> Any:
    for source in state.sources.values():
        if (station := layout.stations.get(source.context)) is None:
            continue
        product = state.products[station.product]
        watcher, healths = product.watcher, source.front.watch[:, 3].astype(int) if source.front else ()
        channels = {name: HEALTH[health] for name, health in zip(station.inputs, healths, strict=False) if health}
        watched = watcher.has_moved and source.slot < len(watcher.windows.tally)
        shifts = watcher.shifts(source.slot, product.learner.model) if watched else {}
        if channels or shifts:
            yield source.name, {"channels": channels, "shifts": shifts}
