"""The memory of a service under a flood, and of `score` on growing files."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import polars as pl

import beltwise
from benchmarks import _line
from benchmarks._common import print_table


def _service_rows(model, total):
    with (
        _line.service(model, True, ["listen"]) as server,
        beltwise.Receiver(server.endpoints["listen"]) as receiver,
        _line.flood(server, 1024, "sender"),
    ):
        frames = 0
        for share in (0.01, 0.1, 0.25, 0.5, 0.75, 1):
            while frames < share * total:
                frames += len(receiver.receive(60))
            journal = _megabytes_of(server.state.glob("journal.*"))
            yield f"{frames:,}", _line.megabytes(server.pid), _line.megabytes(server.pid, "VmHWM"), journal


def _megabytes_of(paths):
    total = 0
    for path in paths:
        with suppress(FileNotFoundError):  # the service has just dropped it
            total += path.stat().st_size
    return total / 1e6


def _score_rows(model, sizes):
    table = pl.DataFrame(_line.rows()[0][:10_000], schema=list(model.features))
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/line.model")
        for size in sizes:
            path = Path(folder, "rows.csv")
            with path.open("wb") as file:
                for part in range(size // len(table)):
                    table.write_csv(file, include_header=not part)
            command = [sys.executable, "-m", "beltwise", "score", f"{folder}/line.model", path]
            peak = 0.0
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
                while process.poll() is None:  # getrusage would report this process's own peak, which a child inherits
                    peak = max(peak, _line.megabytes(process.pid, "VmHWM"))
                    time.sleep(0.02)
            assert process.returncode == 0
            yield f"{size:,}", path.stat().st_size / 1e6, peak


def run(frames=100_000_000, sizes=(500_000, 5_000_000)):
    model = _line.textbook_model()
    header = ["Frames", "Resident, MB", "Peak, MB", "Journal file, MB"]
    print_table("The service's memory, journal on", header, _service_rows(model, frames))
    print_table("The memory of `score`", ["Rows", "CSV file, MB", "Peak, MB"], _score_rows(model, sizes))
