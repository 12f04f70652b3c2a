"""A real Ray head and two workers, each with a disk of its own. Run by `make test-cluster`."""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

ADDRESS = "127.0.0.1:6379"
MACHINES = ("north", "south")


def pytest_configure():
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
    if [link["ifname"] for link in links if link] != ["lo"]:
        pytest.exit(
            "Ray probes cloud addresses, so these tests need a network with only loopback: make test-cluster", 2
        )


class Cluster:
    """Every machine sees `shared` alike, and its own disk at `state`."""

    def __init__(self, shared):
        self.shared, self.state, self._nodes = shared, shared / "state", {}
        (shared / "ray_bootstrap_config.yaml").write_text("{}")
        self.state.mkdir()
        self._environment = os.environ | {
            "HOME": str(shared),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_TMPDIR": str(shared),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_health_check_initial_delay_ms": "1000",
            "RAY_health_check_period_ms": "1000",
        }

    def disk(self, machine):
        return self.shared / f"disk-{machine}"

    def start(self, machine):
        self.disk(machine).mkdir(exist_ok=True)
        mounted = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"']
        node = [sys.executable, "-P", Path(__file__).with_name("node.py"), machine, ADDRESS]
        with (log := self.shared / f"{machine}.log").open("w") as output:
            self._nodes[machine] = subprocess.Popen(
                [*mounted, self.disk(machine), self.state, *node],
                env=self._environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        until(lambda: "started\n" in log.read_text() or self._nodes[machine].poll() is not None)
        assert self._nodes[machine].poll() is None, log.read_text()

    def processes(self, machine):
        """All that were started on it, which share a session."""
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(ProcessLookupError):
                if os.getsid(int(path.name)) == self._nodes[machine].pid:
                    yield int(path.name)

    def cut_power(self, machine):
        for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none gets to see another die
            for pid in list(self.processes(machine)):
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
        self._nodes.pop(machine).wait()

    def close(self):
        for machine in list(self._nodes):
            self.cut_power(machine)

    def spawn(self, *arguments, **variables):
        command = [sys.executable, "-m", "beltwise", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.shared, env=self._environment | variables, **pipes)

    def beltwise(self, *arguments, expect=0):
        """What it printed, on standard error if it must fail."""
        with self.spawn(*arguments, f"--ray={ADDRESS}") as process:
            printed, complaint = process.communicate(timeout=300)
        assert expect in (process.returncode, None), complaint
        return complaint if expect else printed

    def listing(self):
        return json.loads(self.beltwise("status", "--json", expect=None))


def until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.05)
    return result


@pytest.fixture(scope="session")
def cluster():
    with TemporaryDirectory() as folder:  # the path of `tmp_path` is too long for Ray's sockets
        cluster = Cluster(Path(folder))
        try:
            for machine in ("head", *MACHINES):
                cluster.start(machine)
            yield cluster
        finally:
            cluster.close()
