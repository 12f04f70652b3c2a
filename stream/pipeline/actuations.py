"""Actuators' reports: each finds its item, and moves it in the scorecard from what was decided to what happened."""

from collections import Counter
from itertools import product

import numpy as np

from beltwise.stream.log import EXPIRED, FIRED, Actuation, Labelling
from beltwise.stream.outputs import Event, Refused
from beltwise.stream.pipeline import pending as p
from beltwise.stream.pipeline.layout import Layout
from beltwise.stream.pipeline.model_state import ModelState
from beltwise.stream.pipeline.scorecard import Recount, RecountListener
from beltwise.stream.pipeline.state import State

_SECONDS_BETWEEN_EVENTS = 60.0
"""A dead valve fails on every item. The counts have them all."""
_CAUSES = {"too_late": "the actuator was too late", "failed": "the actuator failed", EXPIRED: "its decision expired"}


def take_report(
    report: Actuation, state: State, layout: Layout, counts: Counter[str], listener: RecountListener | None
) -> list[Event]:
    """The item keeps the action that was decided, by which alone the models are judged and taught."""
    source, last = state.sources.get(report.source), report.item + report.count - 1
    if source is None or not 0 <= report.item <= last < source.next_item:
        said = f"item {last} of {report.source!r} has not been decided; report the source and item of the decision"
        raise Refused("reports_for_unknown_items", said)
    found = [(each, _waiting(each.pending, source.slot, report)) for each in state.model_states.values()]
    if not (waiting := sum(len(serials) for _, serials in found)):
        counts["reports_too_late"] += report.count - 1  # the refusal counts one
        said = f"item {last} of {source.name!r} is no longer remembered; raise learning.wait_frames"
        raise Refused("reports_too_late", said)
    counts["reports_too_late"] += report.count - waiting
    diverted = [_note(each, serial, report, layout, counts, listener) for each, serials in found for serial in serials]
    if not any(diverted) or 0 <= state.clock - state.actuator_reported < _SECONDS_BETWEEN_EVENTS:
        return []
    state.actuator_reported = state.clock
    said = f"{source.name}: an item did not get its action, since {_CAUSES[report.outcome]}."
    return [Event("actuator", said, state.clock, source.name, {"outcome": report.outcome})]


def _waiting(pending: p.Pending, slot: int, report: Actuation) -> list[int]:
    if report.count == 1:
        return list(pending.find(slot, Labelling("", item=report.item)))
    slots, numbers = (pending.latest(column, pending.capacity) for column in (p.SLOT, p.NUMBER))
    is_named = (slots == slot) & (numbers >= report.item) & (numbers - report.item < report.count)
    return list((pending.oldest_serial + np.flatnonzero(is_named)).tolist())


def _note(
    model_state: ModelState,
    serial: int,
    report: Actuation,
    layout: Layout,
    counts: Counter[str],
    listener: RecountListener | None,
) -> bool:
    """Returns whether this is news that the item went another way than was decided."""
    card, item, outcome = model_state.card, model_state.pending.get(serial), report.outcome
    facts = item.facts
    before = card.outcomes[facts[p.OUTCOME]]
    # An expiry is only what one reader saw, and another may have acted in time.
    if before.report == outcome or (before.report and outcome == EXPIRED):
        counts["reports_repeated"] += 1
        return False
    counts["reports_corrected"] += bool(before.report)
    counts[f"decisions_{outcome}"] += 1
    instead = None if outcome == FIRED else layout.plan_of(before.context).idle_action
    after = before._replace(report=outcome, instead=None if instead == before.action else instead)
    label = None if facts[p.LABEL] == p.UNLABELLED else model_state.label_names[facts[p.LABEL]]
    facts[p.OUTCOME] = card.move(facts.item(p.OUTCOME), after, facts.item(p.DRAWN), label)
    for (fate, by), counted in product(((before, -1), (after, 1)), {None, label}):
        if listener:
            listener(Recount(facts.item(p.CLOCK), report.source, fate, counted, by, item))
    return after.instead is not None
