"""A line inside a Ray actor. The service has a thread of its own, so that the actor can still be asked."""

import logging
import os
import shutil
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import ray

from beltwise.detectors.archive import pack, unpack
from beltwise.detectors.errors import InputError
from beltwise.plant.folders import status_or_none
from beltwise.plant.launch import LAUNCH_FORMAT, Launch

_SECONDS_BEFORE_A_RESTART = 5.0
_log = logging.getLogger("beltwise")


class _Run:
    """It is made only once the service is ready, and raises whatever kept that from starting."""

    def __init__(self, launch: Launch) -> None:
        self.launch, self._stop = launch, threading.Event()
        self.ended: Future[None] = Future()
        settled = threading.Event()
        self.ended.add_done_callback(lambda _: settled.set())
        threading.Thread(target=self._serve, args=[settled], name="beltwise line", daemon=True).start()
        settled.wait()
        if self.ended.done():
            self.ended.result()

    def _serve(self, ready: threading.Event) -> None:
        try:
            self.launch.serve(self._stop.is_set, ready.set)
        except Exception as error:
            self.ended.set_exception(error)
        else:
            self.ended.set_result(None)

    def stop(self) -> None:
        self._stop.set()
        self.ended.result()


class LineActor:
    """Ray brings no state back, and a large argument dies with its driver. So the launch is kept with the journal."""

    def __init__(self, state: str) -> None:
        logging.basicConfig(format="%(asctime)s %(message)s")
        _log.setLevel(logging.INFO)
        self._file, self._trouble = Path(state, "launch"), "it has not been started; run it again"
        self._run: _Run | None = None
        self._restart: threading.Timer | None = None
        if ray.get_runtime_context().was_current_actor_reconstructed:
            self._resume()

    def launch(self, packed: bytes) -> str:
        """Start the line or restart it, if anything has changed. One that cannot start leaves the old one running."""
        launch = unpack(packed, Launch)
        if (state := launch.service.state) != self._file.parent:
            raise InputError(f"its journal is in {self._file.parent}, not in {state}; name that folder, or stop it")
        if self._run and pack(self._run.launch) == packed and not self._run.ended.done():
            return "unchanged"
        was_running = self._run is not None or self._restart is not None
        is_new = not self._file.parent.exists()
        self.stop()
        try:
            self._start(launch)
            is_new = False
            LAUNCH_FORMAT.write(self._file, packed)
        except Exception:
            self.stop()
            if is_new:  # an empty journal would tie the line to this machine
                shutil.rmtree(self._file.parent, ignore_errors=True)
            if was_running:
                self._resume()
            raise
        return "updated" if was_running else "started"

    def stop(self) -> None:
        run, self._run = self._run, None
        if run and not run.ended.done():
            run.stop()
        if self._restart:
            self._restart.cancel()
            self._restart = None

    def report(self) -> dict[str, Any]:
        status = status_or_none(self._file.parent)
        place = {"state": str(self._file.parent), "pid": os.getpid()}
        return place | {"status": status, "trouble": None if status else self._trouble}

    def _start(self, launch: Launch) -> None:
        self._run, self._trouble = _Run(launch), "it does not answer"
        self._run.ended.add_done_callback(lambda ended: self._fail(error) if (error := ended.exception()) else None)

    def _resume(self) -> None:
        """An error must not leave `__init__`, or Ray would give the actor up for good."""
        try:
            self._start(LAUNCH_FORMAT.read(self._file, Launch))
        except Exception as error:
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        """Until the process ends, and Ray starts another, the actor can say what went wrong."""
        _log.error("The line failed: %s", error, exc_info=None if isinstance(error, InputError | OSError) else error)
        self._trouble = str(error)
        self._restart = threading.Timer(_SECONDS_BEFORE_A_RESTART, os._exit, [1])
        self._restart.start()
