"""A line as the console sees it: its status, its latest items from the journal, and a policy in its shadow."""

import time
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from beltwise.console.alarms import ScoreHistory
from beltwise.console.changes import LIMIT, PolicyHistory, Tunables
from beltwise.console.overview import Overview, health_view
from beltwise.console.trend import cost_chart
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.errors import InputError
from beltwise.plant.folders import status_or_none
from beltwise.plant.health import Status
from beltwise.stream.evaluation.faults import judges_items, limit_of
from beltwise.stream.evaluation.following import LineFollower
from beltwise.stream.evaluation.scored import Scored
from beltwise.stream.pipeline.layout import MAIN

_SLICE, _LONGEST_WAIT = 0.05, 20.0
"""Seconds spent on the journal: between two other requests, and when a user has asked for the latest items."""
_SECONDS_BETWEEN_CHARTS, _SECONDS_OF_LATENCY = 2.0, 10.0
_CHANGES_SHOWN = 10


class Live:
    """Attributes: status: The latest that was had. That of a stopped line comes from its journal."""

    def __init__(self, state: Path) -> None:
        self.state, self.scores = state, ScoreHistory()
        self.history = PolicyHistory(state, lambda: self.caught_up().pipeline.model_for(capped=True))
        self._overview = Overview()
        self._shadow: tuple[Policy, int] | None = None
        self._drawn: tuple[float, dict[str, Any]] = -np.inf, {}
        self.status: Status = status_or_none(state) or self.caught_up().pipeline.status()

    @cached_property
    def follower(self) -> LineFollower:
        return LineFollower(self.state, self.scores.listen_to)

    @property
    def has_journal(self) -> bool:
        return self.status.get("journal_bytes", 0) is not None

    def ask(self) -> Status | None:
        self.status = (status := status_or_none(self.state)) or self.status
        return status

    def read_some(self) -> bool:
        """Read a slice of the journal. Returns whether that reached its end."""
        return self.follower.advance(_SLICE)

    def caught_up(self) -> LineFollower:
        """As far as can be done while a user waits."""
        follower, deadline = self.follower, time.monotonic() + _LONGEST_WAIT
        while not follower.advance(_SLICE * 10) and not follower.is_outrun and time.monotonic() < deadline:
            pass
        return follower

    def in_force(self) -> tuple[Tunables, str]:
        """With its version."""
        return Tunables.in_force(self.status), self.history.version(self.status)

    def latest(self) -> tuple[Scored, float | None]:
        """The items to tune on and, for a detector of good items, its limit."""
        follower = self.caught_up()
        if not judges_items(follower.pipeline.layout.plans[MAIN]):
            return follower.scored(), None
        limit = limit_of(follower.pipeline.model, follower.rule)
        return follower.scored(), self.in_force()[0].dials.get(LIMIT, limit)

    def view(self) -> dict[str, Any]:
        """It asks the service, and does not touch the journal."""
        status = self.ask()
        changes = self.history.changes()[::-1][:_CHANGES_SHOWN]
        can_undo = self.history.undoable(self.status)
        return {
            "health": health_view(status),
            "overview": status and self._overview.of(status),
            "changes": [
                {"time": each.time, "who": each.who, "is_undo": each.is_undo, "note": each.note}
                | {"differences": Tunables.differences(*each.ends)}
                for each in changes
            ],
            "can_undo": bool(status and can_undo),
            "is_overridden": bool(self.history.standing()) and not can_undo,
        }

    def activity(self) -> dict[str, Any]:
        """Until it `is_current`, it should soon be asked again."""
        follower, is_current = self.follower, self.read_some()
        if time.monotonic() - self._drawn[0] > _SECONDS_BETWEEN_CHARTS:
            _, circumstances = follower.held()
            delays = circumstances.delay[circumstances.clock > time.time() - _SECONDS_OF_LATENCY]
            latency = np.nanquantile(delays, [0.5, 0.99]) if np.isfinite(delays).any() else None
            self._drawn = (
                time.monotonic(),
                {"chart": cost_chart(follower), "latency": latency, "shadow": self._shadowed()},
            )
        events = [
            {"time": each.time, "kind": each.event, "message": each.message} for each in reversed(follower.events)
        ]
        return self._drawn[1] | {"is_current": is_current, "clock": follower.pipeline.state.clock, "events": events}

    def shadow(self, policy: Policy | None) -> None:
        """From now on, also put each item through this policy, to no effect on the line."""
        self._shadow = None if policy is None else (policy, self.caught_up().seen)
        self._drawn = -np.inf, {}

    def _shadowed(self) -> dict[str, Any] | None:
        if self._shadow is None:
            return None
        policy, start = self._shadow
        follower = self.follower
        now, _ = self.in_force()
        decided = follower.decided
        changes = now.differences(now._replace(policy=policy))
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
