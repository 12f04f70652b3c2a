"""What to label next.

Audited items and rejects come in an order that owes nothing to their readings, so their labels count in the rates. All
others are `chosen`: the model learns from them, and no rate counts them.
"""

from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.errors import InputError
from beltwise.detectors.flags import Flag, flag_names
from beltwise.detectors.names import name_of
from beltwise.stream.clients.control import control_sender
from beltwise.stream.evaluation.following import LineFollower
from beltwise.stream.log import Labelling
from beltwise.stream.pipeline.layout import ContextPlan

_LISTED, _REJECTS_LISTED, _CANDIDATES = 10, 3, 1000
_LEAST_CANDIDATES = 100
"""Of a context that has few of the items."""
_FEATURES_SHOWN, _FRAMES_SHOWN = 4, 60
_NOT_LEARNT = 0xFF & ~Flag.NOVEL.value
_FAIR = ("audited", "rejected")


class LabelQueue:
    """Of the items that the follower holds now. A row is a place among those."""

    def __init__(self, follower: LineFollower) -> None:
        self._follower, self._pipeline = follower, follower.pipeline
        self._decided, self._circumstances = follower.held()
        self._models = follower.pipeline.models

    def next_items(self) -> dict[str, Any]:
        sent, chance = self._circumstances.sent, self._circumstances.chance
        audited = self._unlabelled(np.flatnonzero(sent & (chance < 1)), _CANDIDATES)
        # With labels for rejects alone, no rate could be known, and the classes would seem to be all defects.
        has_audit = self._pipeline.settings.learning.audit > 0
        rejects = self._unlabelled(np.flatnonzero(sent & (chance == 1) & has_audit), _REJECTS_LISTED)
        reasons = dict.fromkeys(audited[: _LISTED - len(rejects)], "audited") | dict.fromkeys(rejects, "rejected")
        for row, reason in self._instructive() if len(reasons) < _LISTED else ():
            if len(reasons) < _LISTED:
                reasons.setdefault(row, reason)
        return {
            "items": [self._shown(*each) for each in reasons.items()],
            "audited": len(audited),
            "has_more": len(audited) == _CANDIDATES,
        }

    def found(self, wanted: str) -> dict[str, Any]:
        """By key or, if no item has that key, by number. The latest first."""
        wanted, keys = wanted.strip(), self._decided.key.tolist()
        rows = [row for row, key in enumerate(keys) if key is not None and name_of(key) == wanted]
        if not rows and wanted.isdecimal():
            rows = [row for row, item in enumerate(self._decided.item.tolist()) if item == int(wanted)]
        if not rows:
            raise InputError(f"none of the latest {len(keys):,} items has the key or the number {wanted!r}")
        is_audited = self._circumstances.sent & (self._circumstances.chance < 1)
        return {"items": [self._shown(row, "audited" if is_audited[row] else "found") for row in rows[::-1][:_LISTED]]}

    def _name(self, row: int) -> tuple[str, int]:
        return self._decided.source[row], int(self._decided.item[row])

    def _waits(self, row: int) -> bool:
        return bool(self._pipeline.items_named_by(Labelling("", *self._name(row))))

    def _unlabelled(self, rows: Ints, most: int, not_even_chosen: bool = False) -> list[int]:
        """The latest of them that still wait for a label, the latest first."""
        found: list[int] = []
        for row in rows[::-1].tolist():
            name = self._name(row)
            if name in self._follower.labels or (not_even_chosen and name in self._follower.chosen):
                continue
            if len(found) == most or not self._waits(row):
                break
            found.append(row)
        return found

    def _instructive(self) -> list[tuple[int, str]]:
        """The contexts take turns, each with its own model and policy."""
        is_learnt = self._decided.flags & _NOT_LEARNT == 0
        return _by_turns(
            self._instructive_of(plan, np.flatnonzero(is_learnt & (self._decided.context == name)))
            for name, plan in self._pipeline.layout.plans.items()
        )

    def _instructive_of(self, plan: ContextPlan, own: Ints) -> list[tuple[int, str]]:
        """By turns: doubtful items, strange ones and, lest the classes be learnt from their edges alone, any."""
        most = max(_CANDIDATES * len(own) // max(len(self._decided), 1), _LEAST_CANDIDATES)
        found = {row: self._pipeline.frames_of(*self._name(row)) for row in self._unlabelled(own, most, True)}
        if not (items := {row: frames for row, frames in found.items() if frames is not None}):
            return []
        rows = np.array(list(items))
        model = self._models[plan.model_name]
        started_blank = self._started_blank(plan)
        ranked = {"random": np.random.default_rng(self._follower.position).permutation(rows)}
        if len(model.labels) < 2 and started_blank:
            ranked = {"strange": rows[_far_apart(np.array([frames[0] for frames in items.values()]))]} | ranked
        else:
            evidence = model.assess(np.concatenate(list(items.values())), np.cumsum([0, *map(len, items.values())]))
            if len(model.labels) == 1:
                doubt = -abs(evidence.anomaly_score - model.novelty.limit)
                novel = np.flatnonzero(evidence.flags)
            else:
                risk = np.sort(plan.rule.decide(evidence).risk, axis=1)
                doubt = (risk[:, 0] - risk[:, min(1, risk.shape[1] - 1)]) / (abs(risk[:, :2]).sum(axis=1) + 1e-300)
                is_strange = evidence.flags.astype(bool) | started_blank
                novel = np.flatnonzero(is_strange)[np.argsort(-evidence.anomaly_score[is_strange])]
            ranked = {"doubtful": rows[np.argsort(-doubt, kind="stable")], "strange": rows[novel]} | ranked
        return _by_turns([(row, reason) for row in best[:_LISTED].tolist()] for reason, best in ranked.items())

    def _started_blank(self, plan: ContextPlan) -> bool:
        return self._pipeline.state.model_states[plan.model_name].learner.baseline is None

    def _shown(self, row: int, reason: str) -> dict[str, Any]:
        source, item = name = self._name(row)
        plan = self._pipeline.layout.plan_of(self._decided.context[row])
        frames = self._pipeline.frames_of(source, item)
        is_blank = self._models[plan.model_name].is_blank
        named = self._pipeline.settings.policy.named_classes
        readings = () if frames is None else frames[:: len(frames) // _FRAMES_SHOWN + 1].T
        allows_new = self._pipeline.settings.learning.new_classes
        return {
            "source": source,
            "item": item,
            "key": None if (key := self._decided.key[row]) in (None, "") else name_of(key),
            "context": self._decided.context[row],
            "time": self._circumstances.clock[row],
            "action": self._decided.action[row],
            "flags": flag_names(int(self._decided.flags[row])),
            "reason": reason,
            "is_fair": reason in _FAIR,
            "label": self._follower.labels.get(name) or self._follower.chosen.get(name),
            "waits": self._waits(row),
            "classes": list(dict.fromkeys(named if is_blank else [*plan.rule.classes, *plan.rule.untrained])),
            "takes_new_classes": self._started_blank(plan) if allows_new is None else allows_new,
            "frames": list(zip(plan.features[:_FEATURES_SHOWN], readings, strict=False)),
        }


def give_label(state: Path, follower: LineFollower, labelling: Labelling, was: str | None) -> None:
    """`was` is the label that the user saw on the item."""
    name = labelling.source, int(labelling.item or 0)
    if (now := follower.labels.get(name) or follower.chosen.get(name)) not in (None, was, labelling.label):
        raise InputError(f"somebody has labelled this item {now!r} meanwhile; find it again to correct that")
    with control_sender(state, labelling.source) as sender:
        sender.label(labelling.item, labelling.label, chosen=labelling.chosen)
    if sender.refused:
        raise InputError("the line refused the label; the item no longer waits for one, or the class is unknown")


def _by_turns(lists: Iterable[list[tuple[int, str]]]) -> list[tuple[int, str]]:
    return [each for turn in zip_longest(*lists) for each in turn if each]


def _far_apart(points: Floats) -> list[int]:
    """Each is as far as can be from those before it, so that a few labels are likely to meet every class."""
    known = np.isfinite(points)
    points = np.where(known, points, 0.0)
    points = np.where(known, points - points.sum(axis=0) / np.maximum(known.sum(axis=0), 1), 0.0)
    points /= points.std(axis=0) + 1e-300
    distance, order = (points**2).sum(axis=1), list[int]()
    for _ in range(min(_LISTED, len(points))):
        order.append(int(distance.argmax()))
        distance = np.minimum(distance, ((points - points[order[-1]]) ** 2).sum(axis=1))
    return order
