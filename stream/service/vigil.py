"""What only shows over time: silent sources, decisions that wait, and counts that rise. None of it is stored."""

import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from beltwise.stream.pipeline.source import SourceState

LEAST_SILENCE = 5.0
TIMES_THE_LONGEST_PAUSE = 3
"""A belt may stand still between items, so only a silence well beyond its own pauses is reported."""
PAUSE_HALF_LIFE = 3600.0
"""So that one long stop does not hide the next."""
_SOURCES_AT_ONCE = 100
"""Looked at between two turns, and listed."""
_RECENT_SECONDS = 60


class Vigil:
    def __init__(self) -> None:
        self._listening_since = time.time()
        self._round: Iterator[SourceState] = iter(())
        self._pauses: dict[str, tuple[float, float]] = {}
        """By source: when it was last seen to have sent, and its longest pause before that."""
        self._awaited = 0, 0.0
        """An output that was undelivered, and since when."""
        self._counts: deque[tuple[float, Counter[str]]] = deque(maxlen=_RECENT_SECONDS)

    def watch_sources(self, sources: Mapping[str, SourceState], is_listening: bool) -> None:
        """Time spent holding input back is not a source's silence."""
        if not is_listening:
            self._listening_since = time.time()
        if not (some := list(islice(self._round, _SOURCES_AT_ONCE))):
            if len(self._pauses) > 2 * len(sources):
                self._pauses = {name: each for name, each in self._pauses.items() if name in sources}
            self._round = iter(list(sources.values()))
        for source in some:
            if source.has_ended:  # the wait for its next run is no pause
                self._pauses.pop(source.name, None)
                continue
            seen, longest = self._pauses.get(source.name, (source.seen, 0.0))
            pause = max(source.seen - max(seen, self._listening_since), 0.0)
            self._pauses[source.name] = source.seen, max(longest * 0.5 ** (pause / PAUSE_HALF_LIFE), pause)

    def watch_delivery(self, needed: int, end: int) -> None:
        if needed >= self._awaited[0]:
            self._awaited = end, time.monotonic()

    def watch_counts(self, *counts: Mapping[str, int]) -> None:
        if not self._counts or time.monotonic() - self._counts[-1][0] >= 1:
            self._counts.append((time.monotonic(), sum(map(Counter, counts), Counter[str]())))

    def status(self, sources: Mapping[str, SourceState], counts: Mapping[str, int], needed: int) -> dict[str, Any]:
        now, (awaited, since) = time.monotonic(), self._awaited
        then, earlier = self._counts[0] if self._counts else (now, Counter(counts))
        return {
            "silent_sources": dict(islice(self._silences(sources), _SOURCES_AT_ONCE)),
            "undelivered_seconds": now - since if needed < awaited else 0.0,
            "recent_counts": dict(Counter(counts) - earlier),
            "recent_seconds": now - then,
        }

    def _silences(self, sources: Mapping[str, SourceState]) -> Iterator[tuple[str, float]]:
        now = time.time()
        for name, source in sources.items():
            if not source.has_ended and (silence := now - max(source.seen, self._listening_since)) > LEAST_SILENCE:
                _, longest = self._pauses.get(name, (0.0, 0.0))
                if silence > TIMES_THE_LONGEST_PAUSE * longest:
                    yield name, now - source.seen
