"""Starting, listing and stopping the lines of a cluster that has been joined."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import ray

from beltwise.cluster.actor import LineActor
from beltwise.cluster.joining import result_of
from beltwise.cluster.machines import CORES_RESERVED, SECONDS_TO_PLACE, Machines
from beltwise.detectors.archive import pack
from beltwise.detectors.errors import InputError, suggestion
from beltwise.plant.launch import Launch

_SECONDS_TO_START, _SECONDS_TO_REPORT = 600.0, 10.0
"""A machine's first start compiles the kernels."""


def placed() -> dict[str, str]:
    """Each line's machine. It is in the actor's name, so it is known while the machine is lost."""
    names = (str(name).partition("/") for name in ray.util.list_named_actors())
    return dict(sorted((line, machine) for line, _, machine in names))


def _actor(line: str, machine: str) -> Any:
    return ray.get_actor(f"{line}/{machine}")


def run(launches: Mapping[str, Launch]) -> Iterator[tuple[str, str, str | Exception]]:
    """Each line, its machine, and what became of it. Lines that are not named are left alone."""
    machines, running = Machines(), placed()
    for line in launches.keys() & running.keys():
        if (machine := running[line]) not in machines.present:
            raise InputError(f"{line}: its machine {machine!r} is lost; it resumes when that returns, or stop it")
        if launches[line].service.machine not in (None, machine):
            raise InputError(f"{line}: it runs on {machine!r}, with its journal; stop it, and move its state folder")
    new = {line: launch.service for line, launch in launches.items() if line not in running}
    chosen = machines.choose({n: each.state for n, each in new.items()}, {n: each.machine for n, each in new.items()})
    actors = {line: _actor(line, running[line]) for line in launches if line in running}
    for line, machine in chosen.items():
        lasting: dict[str, Any] = {"name": f"{line}/{machine}", "lifetime": "detached", "max_restarts": -1}
        kind: Any = ray.remote(num_cpus=CORES_RESERVED, **lasting, **machines.pin(machine))(LineActor)
        actors[line] = kind.remote(str(new[line].state))
    promises = {line: actors[line].launch.remote(pack(each)) for line, each in launches.items()}
    for line, promise in promises.items():
        outcome: str | Exception
        try:
            outcome = result_of(promise, _SECONDS_TO_START)
        except (InputError, OSError, ray.exceptions.RayError) as error:
            outcome = error
            if line in new:
                ray.kill(actors[line])
        yield line, (running | chosen)[line], outcome


def reports() -> dict[str, dict[str, Any]]:
    """Each has `machine`, and a `status` or else the `trouble`."""
    lines, present = placed(), Machines().present
    asked = {line: _actor(line, machine).report.remote() for line, machine in lines.items() if machine in present}
    ray.wait(list(asked.values()), num_returns=len(asked), timeout=_SECONDS_TO_REPORT)
    found = {}
    for line, machine in lines.items():
        trouble = "it is starting" if line in asked else "its machine is lost, and it resumes when that returns"
        found[line] = {"machine": machine, "status": None, "trouble": trouble}
        try:
            found[line] |= ray.get(asked[line], timeout=0) if line in asked else {}
        except ray.exceptions.RayError:
            continue
    return found


def stop(names: Sequence[str]) -> None:
    """Each finishes what has arrived, as on SIGTERM. Its journal stays."""
    lines, present = placed(), Machines().present
    if unknown := [name for name in names if name not in lines]:
        raise InputError(f"no line is named {unknown[0]!r}; {suggestion(unknown[0], lines) if lines else 'none runs'}")
    actors = {line: _actor(line, lines[line]) for line in names}
    stopping = [actor.stop.remote() for line, actor in actors.items() if lines[line] in present]
    ray.wait(stopping, num_returns=len(stopping), timeout=SECONDS_TO_PLACE)
    try:
        ray.get(stopping, timeout=0)
    except ray.exceptions.RayError:
        raise OSError("a line did not stop cleanly, and was killed; its journal holds all it acknowledged") from None
    finally:
        for actor in actors.values():
            ray.kill(actor)
