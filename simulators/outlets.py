"""Where a simulated line's frames go: into a table with their truth, or into a service with delayed labels."""

from collections import deque
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np

from beltwise.simulators.line import Stretch
from beltwise.simulators.pump import CHANNELS, PumpStretch
from beltwise.simulators.pump_scenario import PumpScenario
from beltwise.simulators.scenario import Scenario
from beltwise.stream.clients.pacing import Pacer
from beltwise.stream.clients.sender import Sender
from beltwise.stream.log import Block

_ITEMS_A_BLOCK = 50


def write_frames(scenario: Scenario, stretches: Iterable[Stretch], path: Path | None) -> None:
    from beltwise.stream.tables import open_writer

    with open_writer(path) as writer:
        for stretch in stretches:
            items = stretch.items
            own = np.where(stretch.item >= 0, stretch.item - stretch.items.number[0], -1)
            truth = {
                "seq": stretch.seq,
                "item": np.array([*map(str, items.number), None], object)[own],
                "label": np.array([*(scenario.classes[k] for k in items.truth), None], object)[own],
            }
            writer.write(dict(zip(scenario.channels, stretch.frames.T, strict=True)) | truth)


def send_frames(scenario: Scenario, stretches: Iterable[Stretch], sender: Sender, rate: float | None) -> None:
    """Each frame's key is its true item, and labels name that key, so they find their items however those are cut."""
    pacer, unlabelled = Pacer(sender, rate, scenario.channels), deque[tuple[int, int]]()

    def label_up_to(number: float) -> None:
        while unlabelled and unlabelled[0][0] <= number:
            item, k = unlabelled.popleft()
            sender.label(label=scenario.classes[k], key=item)

    for stretch in stretches:
        items, keys = stretch.items, ["" if item < 0 else item for item in stretch.item.tolist()]
        unlabelled += [(item, k) for item, k in zip(items.number.tolist(), items.label.tolist(), strict=True) if k >= 0]
        holes = np.flatnonzero(np.diff(stretch.seq) != 1) + 1
        cuts = np.union1d(
            np.searchsorted(stretch.seq, items.first[:: 1 if rate else _ITEMS_A_BLOCK]), [0, *holes, len(keys)]
        )
        for start, stop in pairwise(cuts.tolist()):
            pacer.send(
                Block(stretch.frames[start:stop], sender.source, int(stretch.seq[start]), key=list(keys[start:stop]))
            )
            in_view = items.number[0] + np.searchsorted(items.first, stretch.seq[stop - 1], side="right") - 1
            label_up_to(in_view - max(scenario.labels.delay, 1))
    sender.end()
    label_up_to(np.inf)


def write_pump_frames(scenario: PumpScenario, stretches: Iterable[PumpStretch], path: Path | None) -> None:
    """A fault is an item, with its kind as the label. Healthy frames lie between the items."""
    from beltwise.stream.tables import open_writer

    items = np.array([*map(str, range(len(scenario.faults))), None], object)
    labels = np.array([*(fault.kind for fault in scenario.faults), None], object)
    with open_writer(path) as writer:
        for stretch in stretches:
            truth = {"seq": stretch.seq, "item": items[stretch.fault], "label": labels[stretch.fault]}
            writer.write(dict(zip(CHANNELS, stretch.frames.T, strict=True)) | truth)


def send_pump_frames(stretches: Iterable[PumpStretch], sender: Sender, rate: float | None) -> None:
    pacer = Pacer(sender, rate, CHANNELS)
    for stretch in stretches:
        pacer.send(Block(stretch.frames, sender.source, int(stretch.seq[0])))
    sender.end()
