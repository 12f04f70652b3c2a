"""Scoring by event: how well decided items match the true ones, where neither's borders are given."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from beltwise.detectors.decisions.policy import GOOD
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.metrics.costs import total_cost
from beltwise.stream.evaluation.decided import Decided, Fate
from beltwise.stream.evaluation.faults import faulty_labels
from beltwise.stream.evaluation.matching import Extents, Match


@dataclass
class EventScore:
    """Adds up over matches, and over recordings."""

    counts: Counter[str] = field(default_factory=Counter)
    cost: float = 0.0
    delays: list[int] = field(default_factory=list)

    def __add__(self, other: "EventScore") -> "EventScore":
        return EventScore(self.counts + other.counts, self.cost + other.cost, self.delays + other.delays)

    def add(self, match: Match, rule: Rule, is_alarm: bool = False) -> None:
        """A spare decision costs what its action does for the commonest class.

        With an alarm or a single class, every decision is an alarm: a missed event costs `miss`, and a phantom
        `false_alarm`, or 1.
        """
        decisions, is_missed, is_phantom = match.decisions, match.cover < 0, match.owner < 0
        if is_alarm or len(rule.classes) == 1:
            is_false_alarm = is_phantom
            self.cost += (rule.policy.miss or 1.0) * is_missed.sum()
            self.cost += (rule.policy.false_alarm or 1.0) * is_phantom.sum()
        else:
            is_false_alarm = is_phantom & (decisions.action != rule.actions[rule.routine])
            rows = match.by_true_item(rule)
            rows.label[rows.fate == Fate.SPARE] = rule.classes[int(rule.priors.argmax())]
            self.cost += total_cost(rule, Counter(zip(rows.label.tolist(), rows.action.tolist(), strict=True)))
        items, earliest = np.unique(match.owner[~is_phantom], return_index=True)
        self.delays += (match.decided_at[~is_phantom][earliest] - match.true.first[items]).clip(0).tolist()
        # An alarm rings from its decision on, not from the frame that began its on delay.
        raised = Extents(match.decided_at, match.found.last) if is_alarm else match.found
        masks = {
            "found_once": match.owned == 1,
            "split": match.owned > 1,
            "merged": (match.owned == 0) & ~is_missed,
            "missed": is_missed,
            "phantoms": is_phantom,
            "false_alarms": is_false_alarm,
        }
        self.counts.update({name: int(mask.sum()) for name, mask in masks.items()})
        self.counts.update(items=len(match.labels), decisions=len(decisions))
        self.counts.update(
            true_frames=match.true.frames, raised_frames=raised.frames, hits=match.true.overlaps(raised)[1]
        )

    def summary(self, frames_per_second: float | None = None) -> dict[str, Any]:
        counts = self.counts
        hits, true, raised = counts["hits"], counts["true_frames"], counts["raised_frames"]
        hours = counts["frames"] / frames_per_second / 3600 if frames_per_second else None
        kinds = ("items", "decisions", "found_once", "missed", "split", "merged", "phantoms", "false_alarms")
        return {name: counts[name] for name in kinds} | {
            "false_alarms_an_hour": counts["false_alarms"] / hours if hours else None,
            "cost": float(self.cost),
            "cost_an_item": float(self.cost) / counts["items"] if counts["items"] else None,
            "median_delay_frames": float(np.median(self.delays)) if self.delays else None,
            "frame_errors": true + raised - 2 * hits,
            "frame_f1": 2 * hits / (true + raised) if true + raised else None,
            "frame_false_alarm_rate": (raised - hits) / max(counts["frames"] - true, 1),
        }


class ItemOutcomes:
    """What a model of good items did with each item. Which labels mean faulty shows only once all have been read."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._counts = Counter[tuple[str | None, str, int, int]]()

    @property
    def labels(self) -> set[str | None]:
        return {label for label, *_ in self._counts}

    def add(self, rows: Decided) -> None:
        columns = rows.label, rows.action, rows.fate, rows.last - rows.first + 1
        self._counts.update(zip(*(column.tolist() for column in columns), strict=True))

    def score(self) -> EventScore:
        """A faulty item that passes is missed, and any other item that does not is a false alarm."""
        rule, counts = self._rule, Counter[str]()
        faulty = faulty_labels(self.labels, rule.policy.target) if self.labels - {None} else set()
        for (label, action, fate, frames), count in self._counts.items():
            is_faulty, is_raised = label in faulty, action != rule.actions[rule.routine]
            counts.update(items=count * (fate != Fate.SPARE), decisions=count * (fate in (Fate.FOUND, Fate.SPARE)))
            counts.update(phantoms=count * (fate == Fate.SPARE), merged=count * (fate == Fate.MERGED))
            counts["found_once" if is_raised else "missed"] += count * is_faulty
            counts["false_alarms"] += count * (is_raised and not is_faulty)
            frames *= count
            counts.update(true_frames=frames * is_faulty, raised_frames=frames * is_raised)
            counts["hits"] += frames * (is_faulty and is_raised)
        miss = rule.cost_of(rule.fault, rule.actions[rule.routine]) or 1.0
        false_alarm = rule.cost_of(GOOD, rule.actions[rule.fallback]) or 1.0
        return EventScore(counts, miss * counts["missed"] + false_alarm * counts["false_alarms"])
