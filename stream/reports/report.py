"""The report on a period, as plain values."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import pdtr, pdtrc

from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.metrics.confusion import Estimate
from beltwise.stream.outputs import Event
from beltwise.stream.pipeline.scorecard import Disposition, Scorecard
from beltwise.stream.pipeline.selection import Selection
from beltwise.stream.reports.gathering import LineHistory
from beltwise.stream.reports.period import shown
from beltwise.stream.service.journalling.downtime import NOT_RECORDED, outages_of
from beltwise.stream.service.journalling.totals import Cell

_ESTIMATES = ("cost", "outgoing_defects")
_LINE = "line"
_BY_CHANCE = 0.001
"""How often sources that are labelled equally readily are taken to differ."""
_NEGLIGIBLE_SHARE = 0.01
"""Of the items. So few may lack labels without making the whole unknown."""


def report_of(state: Path, since: float = -math.inf, until: float = math.inf) -> dict[str, Any]:
    """From `since` up to `until`, in seconds by the line's clock. The line may be running."""
    history = LineHistory.of(state)
    now = time.time()
    start, stop = map(history.on_a_step, (since, until))
    notes = []
    if (start, stop) != (since, until):
        notes.append("Totals this old are kept by the minute or the quarter of an hour, so the period was rounded.")
    notes += [_gap_note(*gap) for gap in history.gaps if gap[0] < stop and gap[1] > start]

    contexts = {}
    for context, counts in sorted(_split(history.counts(start, stop), "context").items()):
        costs = history.costs(context, start, stop)
        if any(each.loss != costs[-1].loss for each in costs):
            whose = f" of {context!r}" * bool(context)
            notes.append(f"The costs{whose} changed in this period. All its items are charged at the last ones.")
        contexts[context] = _context(counts, costs[-1].rule if costs else None)

    events, outages = history.events(stop), outages_of(state)
    recorded_from = max((each.until for each in outages if each.cause == NOT_RECORDED), default=0.0)
    outages = [each for each in outages if each.cause != NOT_RECORDED]
    began = min(
        [now, recorded_from or now, *(part.began for part in history.parts if part.counts.reaches(0, math.inf))]
    )
    start = start if math.isfinite(start) else min([began, stop, *(each.since for each in outages)])
    if max(start, began) < recorded_from:
        until_then = f" before {shown(recorded_from)}" if math.isfinite(recorded_from) else ""
        notes.append(f"Downtime was not recorded{until_then}.")
    stop = max(min(stop, now), start)
    downtime = [
        {"since": max(each.since, start), "until": min(each.until, stop), "cause": each.cause}
        for each in outages
        if each.since < stop and each.until > start
    ]
    return {
        "since": start,
        "until": stop,
        **_together(list(contexts.values())),
        "contexts": contexts,
        "alarms": alarms_in(events, start),
        "downtime_seconds": sum(each["until"] - each["since"] for each in downtime),  # type: ignore[operator]
        "downtime": downtime,
        "changes": [change for event in events if event.time >= start for change in _changes(event)],
        "notes": notes,
    }


def alarms_in(events: Iterable[Event], since: float) -> list[dict[str, Any]]:
    """Those that stood at any time since then, each as its last event leaves it."""
    latest = {event.detail["alarm"]["id"]: event.detail["alarm"] for event in events if event.event == "alarm"}
    return [alarm for alarm in latest.values() if alarm["active"] or (alarm["cleared"] or since) >= since]


def _gap_note(since: float, until: float) -> str:
    bounds = [f"{word} {shown(time)}" for word, time in (("after", since), ("before", until)) if math.isfinite(time)]
    return f"Some totals {' and '.join(bounds)} are lost or were never kept, and are not in these figures."


def _changes(event: Event) -> list[dict[str, Any]]:
    by = event.detail.get("by")
    if event.event == "alarm" and by == _LINE:
        return []
    by = by or (None if event.event == "configured" else _LINE)
    return [{"time": event.time, "by": by, "what": what} for what in event.detail.get("changes") or [event.message]]


def _split(counts: Counter[Cell], field: str) -> dict[str, Counter[Cell]]:
    parts: defaultdict[str, Counter[Cell]] = defaultdict(Counter)
    for cell, count in counts.items():
        parts[getattr(cell, field)][cell] = count
    return parts


def _context(counts: Counter[Cell], rule: Rule | None) -> dict[str, Any]:
    by_source = _split(counts, "source")
    sources = {source: _figures(own, rule) for source, own in sorted(by_source.items())}
    groups = [list(by_source.values())]
    if all(each["items"] for each in sources.values()):  # or else a lab has counted for the whole line
        groups = _labelled_alike(groups[0], rule.actions[rule.routine] if rule else None)
    # No two sources have a cell in common.
    pooled = (Counter({cell: count for own in group for cell, count in own.items()}) for group in groups)
    return _together([_figures(each, rule) for each in pooled]) | {"sources": sources}


def _labelled_alike(sources: list[Counter[Cell]], routine: str | None) -> list[list[Counter[Cell]]]:
    """Groups of sources whose items are about as likely to get a label, so that one's labels speak for the others."""
    items, labels = table = np.zeros((2, len(sources), 2))
    for at, counts in enumerate(sources):
        for cell, count in counts.items():
            table[int(cell.label is not None), at, int(cell.audited or cell.action == routine)] += count
    expected = items * labels.sum(axis=0) / np.maximum(items.sum(axis=0), 1)
    rare = _BY_CHANCE / table.size
    has_more = (labels > expected) & (pdtrc(np.maximum(labels - 1, 0), expected) < rare)
    has_fewer = pdtr(np.maximum(labels, 0), expected) < rare
    groups = defaultdict(list)
    for counts, kind in zip(sources, np.c_[has_more, has_fewer], strict=True):
        groups[kind.tobytes()].append(counts)
    if len(groups) == 1:
        return [sources]
    return [each for group in groups.values() for each in _labelled_alike(group, routine)]


def _figures(counts: Counter[Cell], rule: Rule | None) -> dict[str, Any]:
    routine = rule.actions[rule.routine] if rule else None
    card = Scorecard(np.zeros((0, 1), np.int64))
    labelling = Selection()
    audited = 0
    for cell, count in counts.items():
        is_passed = cell.audited or cell.action == routine
        at = card.id_of(Disposition("", cell.action, is_passed, cell.audited, cell.report, cell.instead))
        if cell.label is None:
            card.decided[at] += count
            audited += count * cell.audited
        else:
            found = (card.sampled if cell.by_lab else card.labelled)[at]
            found[cell.label] = found.get(cell.label, 0) + count
        labelling.counts[int(cell.label is not None), int(is_passed)] += count * (not cell.by_lab)
    figures = card.report("", rule, labelling.is_fair(audited / max(labelling.counts[0, 1], 1)))
    kept = ("actions", "outcomes", "labels", *_ESTIMATES, *(f"{name}_interval" for name in _ESTIMATES))
    items = sum(figures["actions"].values())
    return {"items": items, "passed_items": figures["passed_items"], **{name: figures[name] for name in kept}}


def _together(parts: list[dict[str, Any]]) -> dict[str, Any]:
    """An estimate is unknown if it is for more than a negligible share of the items."""
    whole: dict[str, Any] = {name: sum(part[name] for part in parts) for name in ("items", "passed_items")}
    whole["actions"] = dict(sum((Counter(part["actions"]) for part in parts), Counter()))
    for name in ("outcomes", "labels"):
        tables: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for action, found in (row for part in parts for row in part[name].items()):
            tables[action].update(found)
        whole[name] = {action: dict(found) for action, found in tables.items()}
    for name, among in zip(_ESTIMATES, ("items", "passed_items"), strict=True):
        whole[name] = whole[f"{name}_interval"] = None
        own = [part for part in parts if part[among] and part[name] is not None]
        if own and (known := sum(part[among] for part in own)) >= (1 - _NEGLIGIBLE_SHARE) * whole[among]:
            shares = (Estimate(part[name], *part[f"{name}_interval"]).scaled(part[among] / known) for part in own)
            whole[name], *whole[f"{name}_interval"] = map(float, reduce(Estimate.plus, shares))
    return whole
