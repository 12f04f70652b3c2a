"""A line at a glance. It comes from the status alone, so it is up to date however fast the line runs."""

import json
import time
from collections import Counter, deque
from itertools import cycle
from typing import Any

import numpy as np

from beltwise.console.showing.charts import COLOURS, Figure, figure, line, text
from beltwise.plant.health import Status, health_of, is_frozen
from beltwise.stream.log import OUTCOMES
from beltwise.stream.pipeline.layout import MAIN

_SECONDS_DRAWN, _SAMPLES_AVERAGED, _ACTIONS_DRAWN = 120, 10, 4
_SLOW_RATE = 1.0


def health_view(status: Status | None) -> dict[str, Any]:
    health = health_of(status)
    return {"level": health.level, "title": health.title, "troubles": [each._asdict() for each in health.troubles]}


def actions_of(status: Status, latest: bool = False) -> Counter[str]:
    """Of all contexts, and as they were sent, so that an audited item counts as what was done with it."""
    total = Counter[str]()
    for context in status["contexts"].values():
        total.update((context["latest"] or {}).get("actions") if latest else context.get("decided", context["actions"]))
    return total


def is_alarm(status: Status) -> bool:
    return status["contexts"][MAIN]["latest"] is None


def items_per_second(status: Status) -> float | None:
    """Over the last minute. An alarm's are its frames."""
    count = status["recent_counts"].get("frames" if is_alarm(status) else "items", 0)
    return count / status["recent_seconds"] if status["recent_seconds"] else None


def costs_by_context(status: Status) -> list[dict[str, Any]]:
    """Of those that have had items. A recent cost is None without labels to go by."""
    keys = ("cost", "recent_cost", "recent_cost_interval", "recent_items")
    contexts = {name: each for name, each in status["contexts"].items() if each["actions"]}
    return [{"context": name} | {key: each[key] for key in keys} for name, each in contexts.items()]


def recent_cost(status: Status) -> dict[str, Any] | None:
    """Over the latest items of all contexts, if it is known for each. The interval lets all err the same way."""
    costs = [each for each in costs_by_context(status) if each["recent_items"]]
    if not costs or any(each["recent_cost"] is None for each in costs):
        return None
    items = [each["recent_items"] for each in costs]
    cost, *interval = np.average([[each["recent_cost"], *each["recent_cost_interval"]] for each in costs], 0, items)
    return {"cost": cost, "interval": interval, "items": sum(items)}


def version_of(alarm: dict[str, Any]) -> str:
    """It changes when the alarm spreads, or somebody judges or names it. Clearing takes nothing from a verdict."""
    return json.dumps([alarm[key] for key in ("channels", "verdict", "name")])


def _with_version(alarm: dict[str, Any]) -> dict[str, Any]:
    return alarm | {"version": version_of(alarm)}


class Overview:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, Counter[str]]] = deque(maxlen=_SECONDS_DRAWN)

    def of(self, status: Status) -> dict[str, Any]:
        totals, latest = actions_of(status), actions_of(status, latest=True)
        counts, main = status["counts"], status["contexts"][MAIN]
        possible = dict.fromkeys(name for each in status["contexts"].values() for name in each["possible_actions"])
        listed = [name for name in possible | totals if totals[name] or name != "unknown"]
        flow = Counter(frames=counts.get("frames", 0)) if is_alarm(status) else totals
        if self._samples and time.monotonic() - self._samples[-1][0] > _SECONDS_DRAWN:  # no window was open
            self._samples.clear()
        if not self._samples or time.monotonic() - self._samples[-1][0] > 0.9:
            self._samples.append((time.monotonic(), flow))
        faults = sum(len(trouble["channels"]) for trouble in status["troubled_sources"].values())
        return {
            "is_alarm": is_alarm(status),
            "actions": [{"action": name, "latest": latest[name], "total": totals[name]} for name in listed],
            "outcomes": {name: counts.get(f"decisions_{name}", 0) for name in OUTCOMES},
            "audited": counts.get("items_audited", 0),
            "rate": self._rate(status),
            "count": flow.total(),
            "cost": recent_cost(status),
            "costs": costs_by_context(status),
            "undelivered": status["undelivered"],
            "sources": status["sources"],
            "silent": len(status["silent_sources"]),
            "failed_channels": faults,
            "decides": main["learning"]["decides"],
            "model": main["learning"]["deciding_model"],
            "is_frozen": is_frozen(status),
            "turn": status["turn_seconds"],
            "corrections": [
                {"source": source} | trouble
                for source, trouble in status["troubled_sources"].items()
                if trouble["proposal"] or trouble["grounds"]
            ],
            "alarms": list(map(_with_version, status["alarms"])),
            "closed_alarms": list(map(_with_version, status["closed_alarms"][::-1])),
            "chart": self._chart("Frames" if is_alarm(status) else "Items"),
        }

    def _rate(self, status: Status) -> float:
        """Over the last few seconds, unless the line is so slow that they often have nothing."""
        if (of_the_minute := items_per_second(status) or 0) < _SLOW_RATE or len(self._samples) <= 2:
            return of_the_minute
        (then, before), *_, (now, after) = list(self._samples)[-_SAMPLES_AVERAGED - 1 :]
        return max(after.total() - before.total(), 0) / (now - then)

    def _chart(self, of: str) -> Figure:
        times, flows = zip(*list(self._samples), strict=True)
        if len(flows[-1]) > _ACTIONS_DRAWN:
            flows = tuple(Counter(all=each.total()) for each in flows)
        ago, data = np.array(times) - time.monotonic(), []
        for name, colour in zip(sorted(flows[-1]), cycle(COLOURS), strict=False):
            rates = np.diff([each[name] for each in flows]).clip(0) / np.diff(times)
            data.append(line(text(name), ago[1:], rates, colour))
        x = {
            "title": "Seconds ago",
            "range": [-_SECONDS_DRAWN, 0],
            "tickvals": [-120, -60, 0],
            "ticktext": [120, 60, 0],
        }
        y = {"title": f"{of} per second", "rangemode": "nonnegative"}
        return figure(data, x, y)
