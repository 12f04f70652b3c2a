"""The small disk and the cable. Both exist only inside this process's own namespaces, and go with it."""

import ctypes
import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

ENDPOINT = "tcp://10.0.0.1:5555"
_DISK_BYTES = 2 << 30
_SLACK_BYTES = 32 << 20
"""More than the service can write while the disk is being shrunk."""


def _run(*commands):
    for command in commands:
        subprocess.run(command.split(), check=True)


class Site:
    """The service is on this side of the cable, and keeps its state on the disk."""

    def __init__(self, folder):
        if os.getpid() != 1:
            raise SystemExit("This changes mounts and networks. Run `python -m benchmarks.soak`, which isolates it.")
        self.disk = folder / "disk"
        self.disk.mkdir()
        _run(
            f"mount -t tmpfs -o size={_DISK_BYTES} soak {self.disk}",
            "mount -t tmpfs soak /run",  # where `ip netns` keeps its names
            "ip netns add clients",
            "ip link add line type veth peer name clients netns clients",
            "ip address add 10.0.0.1/24 dev line",
            "ip link set line up",
            "ip -n clients address add 10.0.0.2/24 dev clients",
            "ip -n clients link set clients up",
        )

    @contextmanager
    def full_disk(self):
        _run(f"mount -o remount,size={shutil.disk_usage(self.disk).used + _SLACK_BYTES} {self.disk}")
        with (self.disk / "ballast").open("wb", buffering=0) as ballast, suppress(OSError):
            while True:
                ballast.write(bytes(1 << 20))
        yield
        (self.disk / "ballast").unlink()
        _run(f"mount -o remount,size={_DISK_BYTES} {self.disk}")

    @contextmanager
    def cut_cable(self):
        _run("ip -n clients link set clients down")
        yield
        _run("ip -n clients link set clients up")


def cross_the_cable():
    """Move this process to the clients' side."""
    with Path("/run/netns/clients").open() as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
            raise OSError(ctypes.get_errno(), "setns failed")
