"""All the lines of a plant side by side, and a console for each that is opened."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from beltwise.console.api import ConsoleApi, Request
from beltwise.console.live import Live
from beltwise.console.overview import actions_of, health_view, is_alarm, items_per_second, recent_cost
from beltwise.detectors.errors import InputError, suggestion
from beltwise.plant.folders import lines_in, statuses
from beltwise.plant.health import Status, is_frozen

_CONSOLES_KEPT = 4


class Plant:
    REQUESTS = ("lines",)

    def __init__(self, state: Path) -> None:
        self._state = state
        self.console_of = lru_cache(_CONSOLES_KEPT)(self._open)

    def lines(self, request: Request) -> list[dict[str, Any]]:
        found = statuses(lines_in(self._state))
        return [
            {"name": name, "health": health_view(each), "figures": each and _figures(each)}
            for name, each in found.items()
        ]

    def _open(self, name: str) -> ConsoleApi:
        if name not in (folders := lines_in(self._state)):
            raise InputError(f"no line is named {name!r}; {suggestion(name, folders)}")
        return ConsoleApi(f"Line {name}", Live(folders[name]))


def _figures(status: Status) -> dict[str, Any]:
    return {
        "model": status["model"],
        "is_alarm": is_alarm(status),
        "is_frozen": is_frozen(status),
        "rate": items_per_second(status),
        "items": status["counts"].get("items", 0),
        "actions": actions_of(status, latest=True).most_common(),
        "labels": status["counts"].get("labels", 0),
        "pooled": sum(peer["frames"] for peer in status["peers"].values()) if status["peers"] else None,
        "recent_cost": (cost := recent_cost(status)) and cost["cost"],
        "undelivered": status["undelivered"],
    }
