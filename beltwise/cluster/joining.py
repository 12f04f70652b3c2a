"""Joining a Ray cluster that is already running."""

import logging
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.util import find_spec
from typing import Any

from beltwise.detectors.errors import InputError

_SECONDS_TO_CONNECT = 5.0


class _OwnOutput:
    """Ray's threads print their news, such as a lost machine, to standard output, where it would spoil a report."""

    def __init__(self) -> None:
        self._stdout, self._thread = sys.stdout, threading.current_thread()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stdout if threading.current_thread() is self._thread else sys.stderr, name)


@contextmanager
def joined(address: str) -> Iterator[None]:
    """Ray's own failures come out as `OSError`, in one line."""
    if find_spec("ray") is None:
        raise InputError("--ray needs Ray; install Beltwise with its `ray` extra")
    if address != "auto":
        _require_listener(address)
    import ray

    with redirect_stdout(_OwnOutput()):
        try:
            ray.init(address, namespace="beltwise", log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
            remedy = "run this on a machine of the cluster, with its token"
            raise InputError(f"--ray {address}: {error!s:.300}; {remedy}") from None
        try:
            yield
        except ray.exceptions.RayError as error:
            raise OSError(f"Ray failed: {str(error).strip().splitlines()[-1]:.300}") from None
        finally:
            ray.shutdown()


def result_of(promise: Any, seconds: float | None = None) -> Any:
    """A user's mistake that was found on another machine is raised here as it was there."""
    import ray

    try:
        return ray.get(promise, timeout=seconds)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError | OSError):
            raise error.cause from None
        raise


def _require_listener(address: str) -> None:
    """Ray would try for minutes or, given no host, start a cluster of its own."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536) or "/" in host:
        raise InputError(f"--ray {address!r} is not an address; give the head's HOST:PORT, or auto")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_CONNECT).close()
    except OSError as error:
        raise InputError(f"--ray {address}: {error.strerror or error}; start the head, or mend the address") from None
