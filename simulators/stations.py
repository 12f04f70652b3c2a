"""A line with several sensors along the belt, each of which sends its own features as a source of its own."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from beltwise.detectors.arrays import Values
from beltwise.detectors.errors import file_error
from beltwise.simulators.line import Stretch
from beltwise.simulators.scenario import Scenario
from beltwise.stream.clients.pacing import Pacer
from beltwise.stream.clients.sender import Sender
from beltwise.stream.log import Block


def seen_by(name: str, scenario: Scenario, stretch: Stretch) -> dict[str, Values]:
    """A station's frames, as columns: its features, the true item as `key`, the encoder's `position`, and `travel`,
    which is that without the wrap."""
    station, encoder = scenario.stations[name], scenario.encoder
    frames = stretch.frames[:, list(map(scenario.features.index, station.features))]
    rows = (stretch.item >= 0) & ~np.isnan(frames).all(axis=1)
    travel = stretch.seq[rows] * encoder.step + station.offset
    stamps = {
        "key": stretch.item[rows],
        "position": travel % encoder.wrap if encoder.wrap else travel,
        "travel": travel,
    }
    return dict(zip(station.features, frames[rows].T, strict=True)) | stamps


def station_blocks(scenario: Scenario, stretch: Stretch) -> Iterator[Block]:
    """A block for each part, in the order in which they end."""
    parts = []
    for name, station in scenario.stations.items():
        seen = seen_by(name, scenario, stretch)
        frames = np.column_stack([seen[feature] for feature in station.features])
        for rows in np.split(np.arange(len(frames)), np.flatnonzero(np.diff(seen["key"])) + 1) if len(frames) else ():
            key, positions = seen["key"].item(rows[0]), seen["position"][rows].tolist()
            parts.append(
                (seen["travel"].item(rows[-1]), Block(frames[rows], name, key=key, position=positions, end=True))
            )
    return (block for _, block in sorted(parts, key=lambda part: part[0]))


def write_stations(scenario: Scenario, stretches: Iterable[Stretch], folder: Path | None) -> None:
    """A table for each station, named after it."""
    from beltwise.stream.tables import open_writer

    assert folder
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise file_error(folder, error, "name a folder, for a table of each station") from None
    with ExitStack() as stack:
        writers = {name: stack.enter_context(open_writer(folder / f"{name}.csv")) for name in scenario.stations}
        for stretch in stretches:
            labels = np.array(scenario.classes, object)[stretch.items.truth]
            for name, writer in writers.items():
                seen = seen_by(name, scenario, stretch)
                del seen["travel"]
                writer.write(seen | {"label": labels[seen["key"] - stretch.items.number[0]]})


def send_stations(scenario: Scenario, stretches: Iterable[Stretch], sender: Sender, rate: float | None) -> None:
    """The labels of each stretch follow the next one, by key. `rate` counts all the stations' frames."""
    pacer = Pacer(sender, rate)
    due: list[tuple[int, int]] = []

    def send_labels() -> None:
        for item, k in due:
            sender.label(label=scenario.classes[k], key=item)

    for stretch in stretches:
        seen = set()
        for block in station_blocks(scenario, stretch):
            pacer.send(block, scenario.stations[block.source].features)
            sender.end(block.source)
            seen.add(block.key)
        send_labels()
        labels = zip(stretch.items.number.tolist(), stretch.items.label.tolist(), strict=True)
        due = [(item, k) for item, k in labels if k >= 0 and item in seen]
    sender.end()
    send_labels()
