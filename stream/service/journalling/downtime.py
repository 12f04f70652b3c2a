"""When a line was not taking input. A service that is killed cannot say so, so it notes each second that it works."""

import math
import struct
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

_PULSE_FILE, _OUTAGES_FILE = "pulse", "downtime.jsonl"
_PULSE = struct.Struct("<dB")
"""The time, and an index into the causes: what it will have been, if no later pulse follows."""
NOT_RECORDED = "not recorded"
"""The cause of the first outage, which stands for all the time before the first pulse."""
_CAUSES = ("crashed or stalled", "stopped", "input held back", NOT_RECORDED)
_CRASHED, _STOPPED, _HELD, _UNKNOWN = range(4)
_SECONDS_BETWEEN_PULSES, _SHORTEST_STALL = 1.0, 5.0


class Outage(Struct):
    since: float
    until: float
    cause: str


class Pulse:
    """A full disk must not stop the line here, so what cannot be written is tried again."""

    def __init__(self, state: Path) -> None:
        self._state = state
        self._time, self._cause = _last_pulse(state) or (0.0, _UNKNOWN)
        self._is_first = True
        self._has_stopped = False

    def beat(self, is_admitting: bool) -> None:
        now = time.time()
        if self._has_stopped:
            return
        if not is_admitting and self._cause != _HELD:
            self._write(self._time, _HELD)
        elif is_admitting and (self._is_first or abs(now - self._time) >= _SECONDS_BETWEEN_PULSES):
            with suppress(OSError):
                if now - self._time > (0 if self._is_first else _SHORTEST_STALL):
                    with (self._state / _OUTAGES_FILE).open("ab") as file:  # a line that was cut short spoils no other
                        file.write(b"\n" + msgspec.json.encode(Outage(self._time, now, _CAUSES[self._cause])))
                self._is_first = False
                self._write(now, _CRASHED)

    def stop(self) -> None:
        self._has_stopped = True
        self._write(self._time if self._cause == _HELD else time.time(), _STOPPED)

    def _write(self, clock: float, cause: int) -> None:
        self._time, self._cause = clock, cause
        path = self._state / _PULSE_FILE
        with suppress(OSError), path.open("r+b" if path.exists() else "wb") as file:
            file.write(_PULSE.pack(clock, cause))


def outages_of(state: Path) -> list[Outage]:
    """One that still lasts ends at infinity."""
    outages = []
    pulse = _last_pulse(state) or (0.0, _UNKNOWN)
    with suppress(FileNotFoundError):
        for line in (state / _OUTAGES_FILE).read_bytes().splitlines():
            with suppress(msgspec.MsgspecError):
                outages.append(msgspec.json.decode(line, type=Outage))
    if pulse[1] == _STOPPED or time.time() - pulse[0] > _SHORTEST_STALL:
        outages.append(Outage(pulse[0], math.inf, _CAUSES[pulse[1]]))
    # A crash between noting an outage and the next pulse notes it again, with a later end.
    return list({each.since: each for each in outages}.values())


def _last_pulse(state: Path) -> tuple[float, int] | None:
    with suppress(OSError, struct.error):
        clock, cause = _PULSE.unpack((state / _PULSE_FILE).read_bytes())
        if math.isfinite(clock) and cause < len(_CAUSES):
            return clock, cause
    return None
