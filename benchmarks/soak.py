"""Batters a line with faults, and accounts for every frame that was acknowledged: `python -m benchmarks.soak [KILLS]`.

The service and its clients are killed and restarted, the cable between them is cut, the disk is filled, and stored
files are damaged. It needs Linux, `unshare` and `ip`, and touches only a network and a disk of its own.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks._common import print_table

ISOLATED = ("unshare", "--map-root-user", "--net", "--mount", "--pid", "--kill-child", "--mount-proc")


def soak(kills, seed=0, damage=False, megabytes=1000, patience=60, sabotage=""):
    """Returns what was done, and the count of each kind of fault.

    The line gets `patience` seconds for anything. `sabotage` is code that runs first, to show that a bug is found.
    """
    given = {"kills": kills, "seed": seed, "damage": damage, "megabytes": megabytes, "patience": patience}
    program = f"{sabotage}\nfrom benchmarks._soak.faults import main\nmain()"
    with tempfile.TemporaryDirectory() as folder:
        command = [*ISOLATED, sys.executable, "-c", program, folder, json.dumps(given)]
        done = subprocess.run(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def run(kills=1000, seed=0):
    damaging = kills // 2
    for title, options in (
        ("Soak", {"kills": kills - damaging}),
        ("Soak, with damaged files and a small journal", {"kills": damaging, "damage": True, "megabytes": 1}),
    ):
        done, faults = soak(seed=seed, **options)
        print_table(title, ["", "Count"], [(name, f"{number:,}") for name, number in (done | faults).items()])
        if any(faults.values()):
            sys.exit("The soak found faults.")


if __name__ == "__main__":
    run(*map(int, sys.argv[1:]))
