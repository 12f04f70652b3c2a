"""Which machine a line belongs on. Ray gives a node a new id when it returns, so a machine goes by a lasting name."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ray
from ray.util.placement_group import placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from beltwise.cluster.joining import result_of
from beltwise.detectors.errors import InputError, listing, suggestion
from beltwise.plant.folders import holds_a_line

CORES_RESERVED = 0.1
"""For each line. Ray does not hold it to that; it only keeps a machine from being crowded."""
SECONDS_TO_PLACE = 60.0
_LABEL = "machine"


def _name(node: dict[str, Any]) -> str:
    return str(node["Labels"].get(_LABEL, node["NodeManagerAddress"]))


def _holds(folders: Sequence[str]) -> list[bool]:
    return [holds_a_line(Path(folder)) for folder in folders]


class Machines:
    def __init__(self) -> None:
        nodes = ray.nodes()  # type: ignore[no-untyped-call]
        self._names = {node["NodeID"]: _name(node) for node in nodes}
        self.present = {_name(node): node for node in nodes if node["Alive"]}
        for node in nodes:
            if node["Alive"] and node["NodeManagerAddress"] != self.present[_name(node)]["NodeManagerAddress"]:
                raise InputError(f"two machines have the label {_name(node)!r}; restart Ray on one, under another")

    def pin(self, machine: str) -> dict[str, Any]:
        """An actor's options."""
        if _LABEL in self.present[machine]["Labels"]:
            return {"label_selector": {_LABEL: machine}}
        return {"resources": {f"node:{machine}": 0.001}}

    def choose(self, folders: Mapping[str, Path], wanted: Mapping[str, str | None]) -> dict[str, str]:
        """For each line: the machine that is wanted, or else the one that holds its journal, or else Ray's choice."""
        chosen, holders = {}, self._holders(folders)
        for line, held in holders.items():
            if machine := wanted[line]:
                chosen[line] = self._checked(line, machine, held)
            elif len(held) == 1:
                chosen[line] = held[0]
            elif held:
                raise InputError(f"{line}: {listing(held)} all have {folders[line]}; name one in service.machine")
            elif lost := sorted(set(self._names.values()) - set(self.present)):
                raise InputError(
                    f"{line}: its journal may be on {listing(lost)}, which is lost; wait for that machine, "
                    "or name another in service.machine"
                )
        new = [line for line in folders if line not in chosen]
        return chosen | dict(zip(new, self._spread(len(new)), strict=True))

    def _checked(self, line: str, machine: str, held: list[str]) -> str:
        if machine not in self.present:
            raise InputError(f"{line}: no machine named {machine!r} is up; {suggestion(machine, self.present)}")
        if held and machine not in held:
            raise InputError(f"{line}: its journal is on {listing(held)}; copy its state folder to {machine!r} first")
        return machine

    def _holders(self, folders: Mapping[str, Path]) -> dict[str, list[str]]:
        look, paths = ray.remote(num_cpus=0)(_holds), list(map(str, folders.values()))
        asked = {
            name: look.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], False)).remote(paths)
            for name, node in self.present.items()
            if folders
        }
        holds = {name: result_of(promise, SECONDS_TO_PLACE) for name, promise in asked.items()}
        return {line: sorted(name for name in holds if holds[name][at]) for at, line in enumerate(folders)}

    def _spread(self, lines: int) -> list[str]:
        if not lines:
            return []
        group = placement_group([{"CPU": CORES_RESERVED}] * lines, "SPREAD")
        try:
            if not group.wait(SECONDS_TO_PLACE):
                raise InputError(f"the cluster has no room for {lines} more; free some cores, or add a machine")
            return [self._names[node] for node in placement_group_table(group)["bundles_to_node_id"].values()]
        finally:
            remove_placement_group(group)
