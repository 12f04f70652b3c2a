"""`train`, `evaluate` and `replay` as Ray tasks."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.cluster.conftest import ADDRESS, until

TRAIN = ("train", "shifts", "--sample=2000")


@pytest.fixture(scope="module")
def alone(cluster):
    """Runs a command on this machine's cores, once the files and their model are there."""
    (cluster.shared / "shifts").mkdir()
    rng = np.random.default_rng(0)
    for shift in range(8):
        y = rng.integers(3, size=20_000)
        X = rng.normal(size=(len(y), 4)) + y[:, None] + 3 * rng.integers(2, size=(len(y), 1))
        pl.DataFrame(X, list("abcd")).with_columns(label=y).write_csv(cluster.shared / f"shifts/{shift}.csv")

    def run(*arguments):
        with cluster.spawn(*arguments) as process:
            printed, complaint = process.communicate()
        assert process.returncode == 0, complaint
        return printed

    run(*TRAIN, "-o", "alone.model")
    return run


def is_at_work(cluster, machine):
    for pid in cluster.processes(machine):
        with suppress(OSError):
            if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"ray::_call"):
                return True
    return False


def test_training_gives_the_same_model_though_a_worker_is_lost_in_a_task(cluster, alone):
    with cluster.spawn(*TRAIN, "-o", "spread.model", f"--ray={ADDRESS}", PYTHONUNBUFFERED="1") as process:
        assert process.stdout.readline().startswith("Features")
        until(lambda: is_at_work(cluster, "south"))
        cluster.cut_power("south")
        try:
            printed, complaint = process.communicate(timeout=240)
        finally:
            process.kill()
    cluster.start("south")
    assert process.returncode == 0, complaint
    assert "marked dead" not in printed
    assert (cluster.shared / "spread.model").read_bytes() == (cluster.shared / "alone.model").read_bytes()


@pytest.mark.parametrize("command", [["evaluate"], ["replay", "--new-config=costs.toml"]])
def test_reports_are_those_of_one_machine(cluster, alone, command):
    (cluster.shared / "costs.toml").write_text('[policy]\ntarget = "2"\nmiss = 5\nfalse_alarm = 1')
    arguments = [*command, "alone.model", "shifts", "--json"]
    assert cluster.beltwise(*arguments) == alone(*arguments)


def test_a_fault_in_a_file_is_one_line(cluster, alone):
    (cluster.shared / "spoilt.csv").write_text("a,b,c,d,label\n" + "1,2,3,4,0\n" * 50_000 + "1,2,oops,4,0\n")
    complaint = cluster.beltwise(*TRAIN, "spoilt.csv", "-o", "none.model", expect=2)
    assert "spoilt.csv" in complaint.splitlines()[-1]
    assert "Traceback" not in complaint
