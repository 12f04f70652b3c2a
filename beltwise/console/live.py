"""The view of a running line, a policy in its shadow, and labels from whoever watches."""

import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from beltwise.console.changes import PolicyHistory
from beltwise.console.edits import differences
from beltwise.console.showing.charts import BLUE, VERMILION, Figure, figure, line
from beltwise.console.trend import cost_chart
from beltwise.detectors.arrays import Bools
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.errors import InputError
from beltwise.detectors.flags import flag_names
from beltwise.stream.clients.control import SECONDS_TO_ANSWER, ask_service
from beltwise.stream.clients.sender import Sender
from beltwise.stream.evaluation.following import LineFollower
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.wire.endpoints import control_endpoint
from beltwise.stream.wire.protocol import Ask

_SECONDS_TO_READ = 0.4
"""Of the journal, for each view. The page asks once a second, and must not freeze while a backlog is read."""
_SECONDS_DRAWN, _SECONDS_AVERAGED = 120, 10
_ITEMS_SHOWN, _FEATURES_SHOWN, _FRAMES_SHOWN, _CHANGES_SHOWN = 10, 3, 60, 10


class Live:
    def __init__(self, state: Path) -> None:
        self.state, self.follower, self.history = state, LineFollower(state), PolicyHistory(state)
        self.follower.advance()
        self._shadow: tuple[Policy, int] | None = None

    def shadow(self, policy: Policy | None) -> None:
        """From now on, also put each item through this policy, to no effect on the line."""
        self.follower.advance(_SECONDS_TO_READ)
        self._shadow = None if policy is None else (policy, self.follower.seen)

    def label(self, source: str, item: int, label: str) -> None:
        ask_service(self.state, Ask())  # a sender would wait for a service that is not there
        with control_endpoint(self.state) as endpoint, Sender(endpoint, source, timeout=SECONDS_TO_ANSWER) as sender:
            sender.label(item, label)
        if sender.refused:
            raise InputError(f"the line refused that label; item {item} of {source!r} may no longer be waiting for one")

    def view(self, rejects_only: bool) -> dict[str, Any]:
        follower = self.follower
        is_current = follower.advance(_SECONDS_TO_READ)
        try:
            status, is_running = ask_service(self.state, Ask()), True
        except (InputError, TimeoutError):
            status, is_running = follower.pipeline.status(), False
        clock, delay, judged, *_ = follower.circumstances
        rejected = judged != follower.rule.actions[follower.rule.routine]
        now = time.time()
        recent = clock > now - _SECONDS_AVERAGED
        delays = delay[recent & ~np.isnan(delay)]
        # A window that is full, or a line that has just begun, holds less than the whole period.
        period = np.clip(now - clock[0], 1, _SECONDS_AVERAGED) if len(clock) else 1
        return {
            "is_running": is_running,
            "is_current": is_current,
            "model": status["model"],
            "rate": recent.sum() / period,
            "rejected": rejected[recent].mean() if recent.any() else None,
            "turn": status.get("turn_seconds"),
            "latency": np.quantile(delays, [0.5, 0.99]) if len(delays) else None,
            "cost": status["contexts"][MAIN]["cost"],
            "items_decided": status["counts"].get("items", 0),
            "sources": status["sources"],
            "troubles": [{"source": source, **trouble} for source, trouble in status["troubled_sources"].items()],
            "events": [{"time": each.time, "kind": each.event, "message": each.message} for each in follower.events],
            "charts": {"rate": self._rate_chart(rejected, now), "trend": cost_chart(follower)},
            "classes": follower.rule.classes,
            "items": self._items(np.flatnonzero(rejected | (not rejects_only))[::-1][:_ITEMS_SHOWN].tolist()),
            "shadow": self._shadowed(),
            "changes": [
                {"time": change.time, "who": change.who, "is_undo": change.is_undo}
                | {"differences": differences(Policy(**change.before), Policy(**change.after))}
                for change in self.history.changes()[::-1][:_CHANGES_SHOWN]
            ],
            "can_undo": self.history.undoable() is not None,
        }

    def _rate_chart(self, rejected: Bools, now: float) -> Figure:
        clock, edges = self.follower.circumstances.clock, np.arange(-_SECONDS_DRAWN, 1, 2)
        held = edges[:-1] >= (clock[0] - now if len(clock) else 0)
        data = [
            line(name, edges[1:][held], np.histogram(own - now, edges)[0][held] / 2, colour, dash=dash)
            for name, own, colour, dash in (
                ("all", clock, BLUE, "solid"),
                ("rejected", clock[rejected], VERMILION, "dot"),
            )
        ]
        x = {"title": "Seconds", "range": [-_SECONDS_DRAWN, 0]}
        return figure(data, x, {"title": "Items per second", "rangemode": "tozero"})

    def _items(self, rows: list[int]) -> list[dict[str, Any]]:
        follower, decided, items = self.follower, self.follower.decided, []
        features = follower.pipeline.model_for(capped=False).features[:_FEATURES_SHOWN]
        for row in rows:
            source, item = decided.source[row], int(decided.item[row])
            frames = follower.pipeline.frames_of(source, item)
            shown = () if frames is None else frames[:: len(frames) // _FRAMES_SHOWN + 1].T
            items.append(
                {
                    "source": source,
                    "item": item,
                    "action": decided.action[row],
                    "label": follower.labels.get((source, item)),
                }
                | {"flags": flag_names(int(decided.flags[row])), "frames": list(zip(features, shown, strict=False))}
            )
        return items

    def _shadowed(self) -> dict[str, Any] | None:
        if self._shadow is None:
            return None
        (policy, start), follower = self._shadow, self.follower
        decided, changes = follower.decided, differences(follower.pipeline.settings.policy, policy)
        since = slice(max(len(decided) - (follower.seen - start), 0), None)
        try:
            rule = follower.pipeline.model_for(policy.is_capped).rule(policy)
        except InputError as error:  # the line's model has changed under it
            return {"differences": changes, "items": 0, "moves": [], "error": str(error)}
        actions = np.array(rule.actions, object)[rule.decide(decided[since].evidence).action]
        judged = follower.circumstances.judged[since]
        rows = np.flatnonzero(judged != actions)
        labels = follower.labelled(decided[since][rows]).label
        moves = Counter(zip(judged[rows], actions[rows], labels, strict=True)).most_common()
        listed = [{"before": old, "after": new, "label": label, "items": count} for (old, new, label), count in moves]
        return {"differences": changes, "items": len(judged), "moves": listed}
