"""All the lines of a plant side by side, and a console for each that is opened."""

import time
from functools import lru_cache
from pathlib import Path
from typing import Any

from beltwise.console.api import ConsoleApi, Request
from beltwise.console.live import Live
from beltwise.detectors.errors import InputError, suggestion
from beltwise.plant.folders import lines_in, statuses
from beltwise.stream.pipeline.layout import MAIN

_CONSOLES_KEPT = 4


class Plant:
    REQUESTS = ("lines",)

    def __init__(self, state: Path) -> None:
        self._state = state
        self._counted: dict[str, tuple[float, int]] = {}
        self.console_of = lru_cache(_CONSOLES_KEPT)(self._open)

    def lines(self, request: Request) -> list[dict[str, Any]]:
        found = statuses(lines_in(self._state))
        return [{"name": name} | (self._row(name, status) if status else {}) for name, status in found.items()]

    def _row(self, name: str, status: dict[str, Any]) -> dict[str, Any]:
        now, items = time.monotonic(), status["counts"].get("items", 0)
        then, before = self._counted.get(name, (None, items))
        self._counted[name] = now, items
        missed = [peer for peer, each in status["peers"].items() if each["condition"] not in ("pooling", "itself")]
        return {
            "model": status["model"],
            "items": items,
            "rate": None if then is None else max(items - before, 0) / (now - then),
            "labels": status["counts"].get("labels", 0),
            "pooled": sum(peer["frames"] for peer in status["peers"].values()) if status["peers"] else None,
            "cost": status["contexts"][MAIN]["cost"],
            "recent_cost": status["contexts"][MAIN]["recent_cost"],
            "undelivered": status["undelivered"],
            "troubles": ["input is held back"] * (not status["admitting"])
            + [f"sensor {source}" for source in status["troubled_sources"]]
            + [f"peer {peer}: {status['peers'][peer]['condition']}" for peer in missed],
        }

    def _open(self, name: str) -> ConsoleApi:
        if name not in (folders := lines_in(self._state)):
            raise InputError(f"no line is named {name!r}; {suggestion(name, folders)}")
        return ConsoleApi(f"Line {name}", Live(folders[name]))
