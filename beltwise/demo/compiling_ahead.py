"""On a new machine, a second process compiles the service's kernels while the demo compiles those for training."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba.core import event

from beltwise.detectors.training.defining import define
from beltwise.stream.pipeline.pipeline import Pipeline
from beltwise.stream.service.warming import warm_up


class _Starter(event.Listener):  # type: ignore[misc]
    process: subprocess.Popen[bytes] | None = None

    def on_start(self, compilation: Any) -> None:
        if self.process is None:
            self.process = subprocess.Popen([sys.executable, "-P", "-m", __name__], stderr=subprocess.DEVNULL)

    def on_end(self, compilation: Any) -> None:
        pass


@contextmanager
def compiling_ahead() -> Iterator[None]:
    """The process starts only if the block has to compile."""
    with event.install_listener("numba:compile", _Starter()) as starter:
        try:
            yield
        finally:
            if starter.process:
                starter.process.kill()
                starter.process.wait()


if __name__ == "__main__":
    stand_in = define({name: {"mean": [mean, 0], "covariance": np.eye(2)} for name, mean in (("good", 0), ("bad", 1))})
    warm_up(Pipeline(stand_in, learning={"adaptive": True}))
