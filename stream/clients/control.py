"""Reaching a service through the control socket in its state folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from beltwise.configs.line import LineSettings
from beltwise.detectors.archive import pack
from beltwise.stream.clients.connection import Connection
from beltwise.stream.clients.sender import Sender
from beltwise.stream.log import Configure, login_name
from beltwise.stream.wire.control_socket import control_access
from beltwise.stream.wire.protocol import Ask, Control

SECONDS_TO_ANSWER = 10.0


def ask_service(state: Path, request: Ask | Control, seconds: float = SECONDS_TO_ANSWER) -> dict[str, Any]:
    """The line's status, once the request has taken effect and is stored."""
    with control_access(state) as (endpoint, key), Connection(endpoint, key, key) as connection:
        return connection.ask(request, seconds)


def status_of(state: Path, seconds: float = SECONDS_TO_ANSWER) -> dict[str, Any]:
    return ask_service(state, Ask(), seconds)


@contextmanager
def control_sender(state: Path, source: str) -> Iterator[Sender]:
    """For labels from the service's own user, who needs neither its endpoint nor its keys."""
    with (
        control_access(state) as (endpoint, key),
        Sender(endpoint, source, timeout=SECONDS_TO_ANSWER, key=key, server_key=key) as sender,
    ):
        yield sender


def settings_in_force(state: Path) -> LineSettings:
    return LineSettings(**status_of(state)["settings"])


def configure_service(state: Path, change: Configure, revision: str | None = None) -> dict[str, Any]:
    """A change that was made from a status gives its `revision`, so that it undoes no other that came in between."""
    return ask_service(state, Control(pack(replace(change, by=change.by or login_name())), revision=revision))
