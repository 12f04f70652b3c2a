"""Scoring by event: how well decided items match the true ones, where neither's borders are given."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import copy
from itertools import count, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from beltwise.detectors.arrays import Bools, Ints, Values
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import InputError
from beltwise.detectors.parts.items import runs
from beltwise.detectors.parts.items import spans as ranges_of
from beltwise.stream.log import Block
from beltwise.stream.outputs import Decisions, Event, Output
from beltwise.stream.pipeline.layout import MAIN, ContextPlan

NO_FAULT = "0"


class Span(NamedTuple):
    """Frames from `first` to `last`, both included."""

    first: int
    last: int
    name: str
    """A true item's class, or a decided item's action."""
    decided: int = 0
    """The last frame that the decision rests on."""
    serial: int = 0
    """The decision's place among all those of a recording."""


class TrueSpans:
    """Gathers the runs of labelled frames. A frame with no label, or with one of `background`, is in no item."""

    def __init__(self, background: Collection[str | None]) -> None:
        self._background = {None, *background}
        self.spans: dict[str, list[Span]] = {}
        self.frames: Counter[str] = Counter()
        self._next: dict[str, int] = {}
        self._latest: dict[str, tuple[object, object]] = {}

    def add(self, source: str, first: int, labels: Values, ids: Values | None) -> None:
        """With `ids`, items of one class that touch are told apart."""
        spans, ids = self.spans.setdefault(source, []), labels if ids is None else ids
        if first < self._next.get(source, 0):
            raise InputError(f"{source}: the frame numbers start again at {first:,}; give each run its own group")
        self._next[source] = first + len(labels)
        self.frames[source] += len(labels)
        for start, stop in pairwise(np.union1d(runs(labels, len(labels)), runs(ids, len(ids))).tolist()):
            run = labels[start], ids[start]
            if run[0] is None and run[1] is not None and run[1] == self._latest.get(source, (None, None))[1]:
                continue  # only some of an item's frames need have its label
            if labels[start] not in self._background:
                begun = spans.pop().first if self._latest.get(source) == run else first + start
                spans.append(Span(begun, first + stop - 1, labels[start]))
            self._latest[source] = run

    def break_off(self, source: str) -> None:
        """What comes next is another item, whatever its label."""
        self._latest.pop(source, None)


class DecidedSpans:
    """Gathers a pipeline's decisions by source. An item that was decided early lasts until it ended."""

    def __init__(self, serials: Iterator[int]) -> None:
        self._serials = serials
        self.spans: dict[str, list[Span]] = {}

    def add(self, output: Output) -> None:
        if isinstance(output, Decisions):
            columns = (output.source, output.first, output.last, output.action)
            for source, first, last, action in zip(*(column.tolist() for column in columns), strict=True):
                span = Span(first, last, output.actions[action], last, next(self._serials))
                self.spans.setdefault(output.sources[source], []).append(span)
        elif isinstance(output, Event) and output.event == "ended" and output.source in self.spans:
            spans = self.spans[output.source]
            spans[-1] = spans[-1]._replace(last=output.detail["last"])


def _borders(spans: Sequence[Span]) -> tuple[Ints, Ints]:
    return np.array([span.first for span in spans], np.int64), np.array([span.last for span in spans], np.int64)


def _best_overlaps(spans: Sequence[Span], others: Sequence[Span]) -> tuple[Ints, int]:
    """For each span the other that it overlaps most, or -1; and all the frames that the two lists share."""
    (firsts, lasts), (other_firsts, other_lasts) = _borders(spans), _borders(others)
    starts = other_lasts.searchsorted(firsts)
    counts = other_firsts.searchsorted(lasts, side="right") - starts
    # One entry for each pair that overlaps.
    other, bounds = ranges_of(starts, counts)
    own = np.repeat(np.arange(len(spans)), counts)
    overlaps = np.minimum(lasts[own], other_lasts[other]) - np.maximum(firsts[own], other_firsts[other]) + 1
    best = np.full(len(spans), -1)
    best[counts > 0] = other[np.lexsort([-overlaps, own])[bounds[:-1][counts > 0]]]
    return best, int(overlaps.sum())


class Match(NamedTuple):
    """How the true items and the decisions of one source overlap."""

    cover: Ints
    """For each true item, the decision that covers most of it, or -1."""
    owner: Ints
    """For each decision, the true item that it overlaps most, or -1."""

    @classmethod
    def of(cls, truths: Sequence[Span], decisions: Sequence[Span]) -> "Match":
        return cls(_best_overlaps(truths, decisions)[0], _best_overlaps(decisions, truths)[0])

    @property
    def owned(self) -> Ints:
        """For each true item, how many decisions it owns."""
        return np.bincount(self.owner[self.owner >= 0], minlength=len(self.cover))

    @property
    def is_spare(self) -> Bools:
        """For each decision, whether it has no item, or only one that another decision covers better."""
        is_spare: Bools = np.append(self.cover, -1)[self.owner] != np.arange(len(self.owner))
        return is_spare


def spare_cost(rule: Rule, action: str) -> float:
    """A decision without an item of its own costs what its action does for the commonest class."""
    return rule.cost_of(rule.classes[int(rule.priors.argmax())], action)


class EventScore:
    """Adds up over recordings.

    A true item gets the action of the decision that covers most of it, and one that nothing covers passes by.
    Where the model has a single class, every decision is an alarm: a missed event costs `miss`, and a phantom
    `false_alarm`, or 1.
    `cost_of(name, action)` replaces the rule's costs for the true items, as a simulator's expected losses do.
    """

    def __init__(self, rule: Rule, is_alarm: bool = False, cost_of: Callable[[str, str], float] | None = None) -> None:
        self._rule, self._is_alarm, self._cost_of = rule, is_alarm, cost_of or rule.cost_of
        self._counts: Counter[str] = Counter()
        self._cost = 0.0
        self._delays: list[int] = []

    def __add__(self, other: "EventScore") -> "EventScore":
        """The pooled score, as of recordings that each had their own model."""
        both = copy(self)
        both._counts, both._cost = self._counts + other._counts, self._cost + other._cost
        both._delays = self._delays + other._delays
        return both

    def add(self, truths: Sequence[Span], decisions: Sequence[Span], frames: int) -> None:
        rule, counts = self._rule, self._counts
        match = Match.of(truths, decisions)
        only_alarms, routine = self._is_alarm or len(rule.classes) == 1, rule.actions[rule.routine]
        for truth, own, covering in zip(truths, match.owned, match.cover, strict=True):
            counts["found_once" if own == 1 else "split" if own else "merged" if covering >= 0 else "missed"] += 1
            if only_alarms:
                self._cost += (rule.policy.miss or 1.0) * (covering < 0)
            else:
                self._cost += self._cost_of(truth.name, decisions[covering].name if covering >= 0 else routine)
        earliest: dict[int, int] = {}
        for decision, item, is_spare in zip(decisions, match.owner.tolist(), match.is_spare, strict=True):
            if item >= 0:
                earliest.setdefault(item, max(decision.decided - truths[item].first, 0))
            counts["phantoms"] += item < 0
            counts["false_alarms"] += item < 0 and (only_alarms or decision.name != routine)
            if only_alarms:
                self._cost += (rule.policy.false_alarm or 1.0) * (item < 0)
            elif is_spare:
                self._cost += spare_cost(rule, decision.name)
        self._delays += earliest.values()
        # An alarm rings from its decision on, not from the frame that began its on delay.
        raised = [span._replace(first=span.decided) for span in decisions] if self._is_alarm else decisions
        counts.update(
            items=len(truths), decisions=len(decisions), frames=frames, hits=_best_overlaps(truths, raised)[1]
        )
        counts.update(true_frames=_length(truths), raised_frames=_length(raised))

    def summary(self, frames_a_second: float | None = None) -> dict[str, Any]:
        counts = self._counts
        hits, true, raised = counts["hits"], counts["true_frames"], counts["raised_frames"]
        hours = counts["frames"] / frames_a_second / 3600 if frames_a_second else None
        kinds = ("items", "decisions", "found_once", "missed", "split", "merged", "phantoms", "false_alarms")
        return {name: int(counts[name]) for name in kinds} | {
            "false_alarms_an_hour": counts["false_alarms"] / hours if hours else None,
            "cost": float(self._cost),
            "cost_an_item": float(self._cost) / counts["items"] if counts["items"] else None,
            "median_delay_frames": float(np.median(self._delays)) if self._delays else None,
            "frame_errors": true + raised - 2 * hits,
            "frame_f1": 2 * hits / (true + raised) if true + raised else None,
            "frame_false_alarm_rate": (raised - hits) / max(counts["frames"] - true, 1),
        }


class Tally:
    """Takes a labelled recording and what a pipeline makes of it. Each context is charged by its own policy."""

    def __init__(self, plans: Mapping[str, ContextPlan]) -> None:
        self._plans = plans
        self._truth = {name: TrueSpans(_background(plan)) for name, plan in plans.items()}
        serials = count()
        self._found = {name: DecidedSpans(serials) for name in plans}
        self._context: dict[str, str] = {}
        self._decided_in: dict[str | None, str] = {}
        self._next: Counter[str] = Counter()

    def admit(self, block: Block, labels: Values, ids: Values | None) -> list[tuple[Block, slice]]:
        """Note the true items. Returns the parts of the block whose label is not to be left out, and their rows."""
        source, before = block.source, self._context.get(block.source, MAIN)
        is_named = block.context is not None and block.context in self._plans
        context = self._context[source] = str(block.context) if is_named else before
        truth, first = self._truth[context], self._next[source] if block.seq is None else block.seq
        self._next[source], pieces = first + len(labels), []
        is_left_out = np.isin(labels, self._plans[context].segmenting.leave_out)
        for start, stop in pairwise(runs(is_left_out, len(labels)).tolist()):
            if is_left_out[start] or (context != before and not start):
                truth.break_off(source)
            if not is_left_out[start]:
                truth.add(source, first + start, labels[start:stop], None if ids is None else ids[start:stop])
                rows = slice(start, stop)
                pieces.append((block.reframed(block.x[rows], first + start, rows), rows))
        return pieces

    def add(self, outputs: Sequence[Output]) -> None:
        for output in outputs:
            if isinstance(output, Decisions):
                self._decided_in |= dict.fromkeys(output.sources, output.context or MAIN)
                self._found[output.context or MAIN].add(output)
            elif isinstance(output, Event):
                self._found[self._decided_in.get(output.source, MAIN)].add(output)

    def settled(self, is_over: bool = False) -> Iterator[tuple[str, str, list[Span], list[Span]]]:
        """Takes out the true items and the decisions that nothing later can overlap, by context and source."""
        for context, truth in self._truth.items():
            for source, truths in truth.spans.items():
                decisions = self._found[context].spans.get(source, [])
                known, made = (len(truths), len(decisions)) if is_over else _before_a_clean_border(truths, decisions)
                if known or made:
                    yield context, source, truths[:known], decisions[:made]
                    del truths[:known], decisions[:made]

    def score(self, rules: Mapping[str, Rule] | None = None) -> EventScore:
        """With `rules`, of just their contexts, and charged by them."""
        scores = []
        for context, rule in (rules or {name: plan.rule for name, plan in self._plans.items()}).items():
            scores.append(EventScore(rule, self._plans[context].segmenting.kind == "alarm"))
            truth, found = self._truth[context], self._found[context]
            for source, spans in truth.spans.items():
                scores[-1].add(spans, found.spans.get(source, []), truth.frames[source])
        return sum(scores[1:], scores[0])


def can_miss_items(plan: ContextPlan) -> bool:
    """Whether a true item might get no decision of its own."""
    segmenting = plan.segmenting
    if segmenting.kind == "key":
        return segmenting.min_frames > 1 or bool(plan.front and plan.front.settings.window)
    return segmenting.kind != "frame"


def _before_a_clean_border(truths: list[Span], decisions: list[Span]) -> tuple[int, int]:
    """How many of each lie before the latest frame that no span reaches across. The last of each may yet grow."""
    for made in range(len(decisions) - 1, -1, -1):
        border = decisions[made].first
        known = bisect_left(truths, border, hi=max(len(truths) - 1, 0), key=attrgetter("last"))
        if truths:
            border = min(border, truths[known].first)
        if not made or decisions[made - 1].last < border:
            return known, made
    return 0, 0


def _background(plan: ContextPlan) -> set[str | None]:
    if plan.segmenting.kind == "alarm":
        return {NO_FAULT, plan.rule.classes[int(plan.rule.priors.argmax())]}
    return {plan.segmenting.background_label}


def _length(spans: Sequence[Span]) -> int:
    return sum(span.last - span.first + 1 for span in spans)
