"""Recordings of a join's sensors: as the blocks that a line would get, and as the table of items that it makes."""

import logging
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from beltwise.configs.schema import Columns
from beltwise.detectors.arrays import Floats, Values
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.join import Join
from beltwise.detectors.rows import Categories
from beltwise.detectors.segmenters.settings import TrainingItems
from beltwise.stream.datasets.blocks import table_blocks
from beltwise.stream.datasets.columns import numbers_in
from beltwise.stream.log import Block
from beltwise.stream.pipeline.assembly import Assembler
from beltwise.stream.pipeline.parts import JoinedItem, JoinState
from beltwise.stream.stamps import seconds_of
from beltwise.stream.tables import Table, Tables
from beltwise.stream.tables.many import File, open_files

log = logging.getLogger("beltwise")
KEY, POSITION, _SOURCE = "key", "position", "source"
_ROWS_A_TURN = 256
"""That one sensor gets ahead of the others."""
_ITEMS_AT_ONCE = 16_384
_LEFT_OUT = ("parts_late", "parts_repeated", "parts_without_key", "parts_without_position", "parts_damaged")
_WARNINGS = ("slip", "unmatched", "items_doubtful")


def holds_parts(table: Tables, join: Join, channels: Collection[str]) -> bool:
    """As against items that are joined already, for which every file has all these `channels`."""
    for file in table.files:
        with file.open() as own:
            if _names_sensors(own, join) or not all(map(own.find, channels)):
                return True
    return False


class SensorRecordings:
    """Files of one sensor each, or files whose column `source` names each row's sensor. It is read once.

    Args:
        categories: The levels of a model's discrete features.
        carried: Further columns of text, such as the label, and discrete features whose levels are not known yet.

    Attributes:
        counts: As the line would count them.
    """

    def __init__(
        self, table: Tables, join: Join, columns: Columns, categories: Categories, carried: Sequence[str] = ()
    ) -> None:
        if taken := [name for name in (KEY, POSITION, columns.time, columns.label) if name in join.channels]:
            raise InputError(f"join: a channel is named {taken[0]!r}, as a column of the joined items is; rename it")
        self._table, self._join, self._columns, self._categories = table, join, columns, dict(categories)
        self._carried = [name for name in carried if name not in join.channels]
        self._levels: dict[str, dict[str, int]] = {name: {} for name in carried}
        self.counts: Counter[str] = Counter()
        # A carried column travels as one more discrete channel of each sensor.
        sensors: Any = {
            name: sensor.given
            | {"channels": [*sensor.channels, *(_own(name, each) for each in self._carried)]}
            | {"segmenter": sensor.segmenter.for_table()}
            for name, sensor in join.sensors.items()
        }
        wider = Join(**join.given | {"sensors": sensors})
        discrete = {*categories, *carried, *(_own(name, each) for name in sensors for each in self._carried)}
        self._assembler = Assembler(JoinState(), wider, discrete, self.counts)
        self._ready: list[JoinedItem] = []
        self._warnings: dict[tuple[str, str], str] = {}

    def blocks(self) -> Iterator[Block]:
        """In an order in which no sensor gets far ahead."""
        for block in self._played():
            self._ready.clear()
            yield block

    def items(self) -> Iterator[dict[str, Values]]:
        """Columns with a row for each item, a piece at a time."""
        for _ in self._played():
            if len(self._ready) >= _ITEMS_AT_ONCE:
                yield self._rows()
        yield self._rows()
        self._report()

    def _played(self) -> Iterator[Block]:
        with ExitStack() as stack:
            tables = {name: stack.enter_context(open_files(files)) for name, files in self._files().items()}
            for block in self._merged([self._read(table, name) for name, table in tables.items()]):
                self._assembler.take(block, 0.0)
                self._keep()
                yield block
        self._assembler.finish()
        self._keep()
        if self.counts["parts_ambiguous"] or self._assembler.aligner.have_lost_the_lap():
            raise InputError(
                f"{self._table.name}: a sensor has missed half a lap or more, and nothing shows when, so parts may "
                "join another lap's; give each file a column 'time', or keep just a stretch in which all sensors ran"
            )

    def _keep(self) -> None:
        for each in self._assembler.ready:
            if isinstance(each, JoinedItem):
                self._ready.append(each)
            elif each.reason in _WARNINGS:
                self._warnings.setdefault((each.sensor, each.reason), each.message)
        self._assembler.ready.clear()

    def _files(self) -> dict[str | None, list[File]]:
        """By sensor; under None, those that hold several."""
        found: dict[str | None, list[File]] = {}
        for file in self._table.files:
            with file.open() as table:
                sensor = None if _names_sensors(table, self._join) else _sensor_of(file, table, self._join)
            found.setdefault(sensor, []).append(file)
        if None not in found and (absent := [name for name in self._join.sensors if name not in found]):
            raise InputError(
                f"{self._table.name}: no file is of {listing(absent)}; give each sensor's, or their folder"
            )
        return found

    def _read(self, table: Table, sensor: str | None) -> Iterator[Block]:
        join, given = self._assembler.join, self._columns
        names = [sensor] if sensor else list(join.sensors)
        columns = Columns(
            item=table.find(given.item or KEY) or table.find("item"),
            position=table.find(given.position or POSITION),
            time=table.find(given.time or "time"),
            context=given.context and table.find(given.context),
            group=None if sensor else table.require(_SOURCE),
        )
        is_cut_by_key = any(join.sensors[name].segmenter.training_items is TrainingItems.IDS for name in names)
        if not columns.item and (join.by == "key" or is_cut_by_key):
            raise InputError(f"{table.name} has no column {given.item or KEY!r}; name that of the keys as --item")
        if not columns.position and join.by == "position":
            raise InputError(f"{table.name} has no column {given.position or POSITION!r}; name it in data.position")
        meanings = {name: self._meanings(name) for name in names}
        is_text = {
            own: meaning in self._levels or meaning in self._categories
            for each in meanings.values()
            for own, meaning in each
        }
        numbers = [own for own, text in is_text.items() if not text]
        texts = [own for own, text in is_text.items() if text and (own not in self._carried or table.find(own))]
        numbered = sensor is not None and not join.sensors[sensor].segmenter.frames_are_items
        for block, text in table_blocks(
            table, numbers, {}, columns, numbered=numbered, source=sensor or "", also=texts
        ):
            if block.source not in meanings:
                raise InputError(f"{table.name}: the source {block.source!r} is none of the sensors {listing(names)}")
            block.x = np.column_stack(
                [
                    self._codes(text.get(own), meaning, len(block.x))
                    if is_text[own]
                    else block.x[:, numbers.index(own)]
                    for own, meaning in meanings[block.source]
                ]
            )
            for start in range(0, len(block.x), _ROWS_A_TURN):
                yield _rows_of(block, start, start + _ROWS_A_TURN)

    def _meanings(self, sensor: str) -> list[tuple[str, str]]:
        """For each of its inputs, the recording's column and the joined table's."""
        settings = self._join.sensors[sensor]
        others = [*self._carried, *settings.inputs[len(settings.channels) :]]
        return [*zip(settings.channels, self._join.features[sensor], strict=True), *zip(others, others, strict=True)]

    def _codes(self, texts: Values | None, column: str, rows: int) -> Floats:
        if texts is None:
            return np.full(rows, np.nan)
        if column in self._categories:
            return numbers_in(texts, self._categories[column])
        levels = self._levels[column]
        return np.array([np.nan if text is None else levels.setdefault(text, len(levels)) for text in texts.tolist()])

    def _merged(self, streams: list[Iterator[Block]]) -> Iterator[Block]:
        """By their times if they all have some, and otherwise by which sensor the others wait for."""
        heads = {at: block for at, stream in enumerate(streams) if (block := next(stream, None))}
        while heads:
            times = {at: _seconds(block, 0) for at, block in heads.items()}
            is_timed = len(heads) > 1 and all(map(math.isfinite, times.values()))
            at = min(heads, key=lambda at: times[at] if is_timed else self._lead(heads[at].source))
            block = heads[at]
            rows = len(block.x)
            if is_timed:
                until = min(time for other, time in times.items() if other != at)
                rows = next((row for row in range(1, rows) if _seconds(block, row) > until), rows)
            yield _rows_of(block, 0, rows)
            if following := _rows_of(block, rows, len(block.x)) if rows < len(block.x) else next(streams[at], None):
                heads[at] = following
            else:
                del heads[at]

    def _lead(self, name: str) -> float:
        """How many parts it has sent since its latest pair."""
        state, place = self._assembler.state, list(self._join.features).index(name)
        paired = max(part.number for link in state.links for part in link.anchor if part.sensor == place)
        return state.sensors[name].sent - paired

    def _rows(self) -> dict[str, Values]:
        assembler, items, self._ready = self._assembler, self._ready, []
        read = dict(zip(assembler.join.channels, assembler.frames(items).T, strict=True))
        self.counts["items"] += len(items)
        for at, name in enumerate(self._join.features):
            self.counts[f"without {name}"] += sum(not item.parts[at] for item in items)
        rows: dict[str, Values] = {name: read[name] for name in self._join.channels}
        for column in self._carried:
            rows[column] = np.full(len(items), np.nan)
            for own in (read[_own(name, column)] for name in self._join.features):
                self.counts[f"clashes of {column}"] += int(np.count_nonzero(abs(own - rows[column]) > 0))
                rows[column] = np.where(np.isnan(rows[column]), own, rows[column])
        for column, levels in (self._categories | self._levels).items():
            rows[column] = np.array([*levels, None], object)[np.nan_to_num(rows[column], nan=-1).astype(int)]
        stamps = {KEY: "key", self._columns.time: "time", self._columns.context: "context"}
        for title, name in stamps.items():
            if title:
                rows[title] = _texts(assembler.stamps(items, name))
        return rows | {POSITION: _texts(assembler.places(items)[0])}

    def _report(self) -> None:
        counts, join = self.counts, self._join
        lacking = {name: counts[f"without {name}"] for name in join.features if counts[f"without {name}"]}
        said = "".join(f" {count:,} lack the part of {name!r}." for name, count in lacking.items())
        log.info("Joined %s parts into %s items.%s", f"{counts['parts']:,}", f"{counts['items']:,}", said)
        if max(lacking.values(), default=0) > counts["items"] / 4:
            causes = "keys" if join.by == "key" else "offsets, the tolerance, the wrap"
            log.warning("Many parts found no other; check the %s and each sensor's segmenter.", causes)
        for (sensor, _), message in self._warnings.items():
            log.warning("%s: %s.", sensor, message)
        for name in filter(counts.get, _LEFT_OUT):
            log.warning("%s: %s, which are left out.", name.replace("_", " ").capitalize(), f"{counts[name]:,}")
        if clashes := counts[f"clashes of {self._columns.label}"]:
            log.warning("The sensors' labels differ for %s items, which get the first sensor's.", f"{clashes:,}")


def _own(sensor: str, column: str) -> str:
    return f"{column} of {sensor}"


def _texts(stamps: Sequence[object]) -> Values:
    return np.array([None if each is None else str(each) for each in stamps], object)


def _seconds(block: Block, row: int) -> float:
    return seconds_of(block.time[row]) if isinstance(block.time, list) else math.nan


def _rows_of(block: Block, start: int, stop: int) -> Block:
    rows = block.reframed(block.x[start:stop], 0, slice(start, stop))
    rows.seq = None if block.seq is None else block.seq + start
    return rows


def _names_sensors(table: Table, join: Join) -> bool:
    """Whether it has all the sensors' rows, as `export frames` writes them."""
    has_all = all(table.find(name) for sensor in join.sensors.values() for name in sensor.inputs)
    column = table.find(_SOURCE) if has_all else None
    return bool(column and table.first_cells([column])[column].cells.is_in(list(join.sensors)).any())


def _sensor_of(file: File, table: Table, join: Join) -> str:
    """By its columns or, where those fit several, by its name or its folder's."""
    fitting = [name for name, sensor in join.sensors.items() if all(map(table.find, sensor.inputs))]
    for part in reversed(Path(file.name).parts) if len(fitting) > 1 else ():
        if len(named := [name for name in fitting if _is_word_in(name, part)]) == 1:
            return named[0]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        raise InputError(f"{file.name} could be of {listing(fitting)}; put its sensor's name in the file's")
    wanted = "; ".join(f"{name!r} needs {listing(sensor.inputs)}" for name, sensor in join.sensors.items())
    raise InputError(f"{file.name} has the channels of no sensor; {wanted}")


def _is_word_in(name: str, text: str) -> bool:
    return bool(re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text, re.IGNORECASE))
