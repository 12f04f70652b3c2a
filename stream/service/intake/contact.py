"""Whether a plain input is in touch with its producers, and what the log says when it is not."""

import time
from typing import Any

from beltwise.configs.service import Input
from beltwise.stream.service.turn import Complaints
from beltwise.stream.service.vigil import LEAST_SILENCE, PAUSE_HALF_LIFE, TIMES_THE_LONGEST_PAUSE
from beltwise.stream.wire.links import Links

_PARTNERS = {"pull": "PUSH", "sub": "PUB", "rep": "REQ"}


class Contact:
    def __init__(self, settings: Input, endpoint: str, links: Links, complaints: Complaints) -> None:
        self._settings, self._endpoint, self._links, self._complaints = settings, endpoint, links, complaints
        self._dropped = self._strangers = 0
        self._tended = time.monotonic()
        self._pause = self._longest_pause = 0.0
        self._is_expected = bool(settings.connect)
        """A socket that binds may wait for its first producer for as long as it likes."""
        self._is_silent = False

    def status(self) -> dict[str, Any]:
        return {"producers": self._links.peers, "silence": self._pause, "silent": self._is_silent}

    def tend(self, heard: bool, admitting: bool) -> bool:
        """Returns whether a connection has ended since the last call."""
        self._time_the_pause(heard, admitting)
        dropped, strangers = self._links.dropped - self._dropped, self._links.strangers - self._strangers
        self._dropped += dropped
        self._strangers += strangers
        self._complaints.counts["disconnections"] += dropped
        if dropped and self._settings.connect:
            self._say("disconnections", "the connection is lost, and will be made again when the producer is back")
        if strangers:
            self._complaints.counts["handshakes_failed"] += strangers
            own = self._settings.socket
            others = " and ".join(f'{partner} needs "{kind}"' for kind, partner in _PARTNERS.items() if kind != own)
            cause = f"the other end is not a {_PARTNERS[own]} socket, or its keys differ"
            self._say("handshakes_failed", f'{cause}; this input has socket = "{own}", but {others}')
        return bool(dropped or strangers)

    def _time_the_pause(self, heard: bool, admitting: bool) -> None:
        now = time.monotonic()
        elapsed, self._tended = now - self._tended, now
        self._longest_pause *= 0.5 ** (elapsed / PAUSE_HALF_LIFE)
        if heard:
            if self._is_silent:
                self._say("input_resumed", f"messages are coming, after {self._pause:,.0f} s without any")
            self._longest_pause = max(self._longest_pause, self._pause)
            self._pause, self._is_silent, self._is_expected = 0.0, False, True
        elif admitting:
            self._pause += elapsed
            unusual = max(LEAST_SILENCE, TIMES_THE_LONGEST_PAUSE * self._longest_pause)
            if self._is_expected and not self._is_silent and self._pause > unusual:
                self._is_silent = True
                self._complaints.counts["silences"] += 1
                self._say("silences", f"it has been silent for {self._pause:,.0f} s; check the producer and its link")

    def _say(self, reason: str, message: str) -> None:
        self._complaints.log(reason, f"{self._endpoint}: {message}.", about=self._endpoint)
