"""Reaching a service through the control socket in its state folder."""

from pathlib import Path
from typing import Any

from beltwise.configs.line import LineSettings
from beltwise.detectors.archive import pack
from beltwise.detectors.errors import InputError
from beltwise.stream.clients.connection import Connection
from beltwise.stream.log import Configure
from beltwise.stream.wire.endpoints import control_endpoint, is_bound
from beltwise.stream.wire.protocol import Ask, Control

SECONDS_TO_ANSWER = 10.0


def ask_service(state: Path, request: Ask | Control, seconds: float = SECONDS_TO_ANSWER) -> dict[str, Any]:
    """The line's status, once the request has taken effect and is stored."""
    with control_endpoint(state) as endpoint:
        if not is_bound(endpoint):
            raise InputError(f"{state}: no service that you may reach is running there; start it, or name its --state")
        with Connection(endpoint) as connection:
            return connection.ask(request, seconds)


def settings_in_force(state: Path) -> LineSettings:
    return LineSettings(**ask_service(state, Ask())["settings"])


def configure_service(state: Path, change: Configure) -> dict[str, Any]:
    return ask_service(state, Control(pack(change)))
