"""What a line did in each second, kept for longer than its journal. Older totals are merged to save room."""

import zlib
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from beltwise.detectors.archive import Format, pack, remove, unpack
from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import DamageError
from beltwise.stream.outputs import Event

TOTALS_FOLDER = "totals"
_FORMAT = Format("totals", 1, "reports go without it")
_COARSER = {1: 60, 60: 900}
"""Seconds. Shifts and time zones begin on a quarter of an hour."""
_MOST_FILES, _MOST_BYTES = 128, 32 << 20
"""Of one resolution. Beyond either, the older half is merged into one file of the next."""


class Cell(NamedTuple):
    """What is counted: the items that met this fate or, with a `label`, those of them that had it."""

    context: str
    source: str
    action: str
    audited: bool
    report: str | None = None
    instead: str | None = None
    label: str | None = None
    by_lab: bool = False


class Costs(Struct):
    """A context's classes and losses, as they stood until some time."""

    until: float
    context: str
    classes: list[str]
    priors: Floats
    loss: dict[str, dict[str, float]]

    @classmethod
    def of(cls, rule: Rule, context: str, until: float) -> Self:
        loss = {name: {action: rule.cost_of(name, action) for action in rule.priced_actions} for name in rule.costs}
        return cls(until, context, list(rule.classes), rule.priors, loss)

    @property
    def rule(self) -> Rule:
        return Rule(Policy(loss=self.loss), self.classes, self.priors)


class CellCounts(Struct):
    cells: list[Cell]
    rows: Ints
    """(3, rows): the time at which the second or longer step begins, an index into `cells`, and the count."""

    def summed(self, resolution: int) -> "CellCounts":
        """With one row for each cell and step."""
        time, cell, counts = self.rows
        width = max(len(self.cells), 1)
        codes, row = np.unique(time // resolution * width + cell, return_inverse=True)
        rows = [codes // width * resolution, codes % width, np.bincount(row, counts, len(codes))]
        return CellCounts(self.cells, np.array(rows, np.int64))

    def packed(self) -> "PackedCounts":
        time = self.rows[0]
        first, last = (int(time.min()), int(time.max())) if len(time) else (0, -1)
        return PackedCounts(first, last, zlib.compress(pack(self), 1))


class PackedCounts(Struct):
    """A report unpacks only those that reach into its period, and one at a time."""

    first: int
    last: int
    body: bytes

    def reaches(self, since: float, until: float) -> bool:
        return self.first <= self.last and self.first < until and self.last >= since

    def unpacked(self) -> CellCounts:
        return unpack(zlib.decompress(self.body), CellCounts)


class Totals(Struct):
    """Of one span of the log. A label that comes late is counted at its item's time, which may be earlier."""

    began: float
    ended: float
    resolution: int
    counts: PackedCounts
    events: list[Event]
    costs: list[Costs]


class Place(NamedTuple):
    """In the journal."""

    position: int
    outputs: int


class LogSpan(NamedTuple):
    """A file of totals is named after it."""

    start: Place
    stop: Place
    resolution: int = 1

    def path_in(self, state: Path) -> Path:
        return state / TOTALS_FOLDER / f"{'-'.join(map(str, (*self.start, *self.stop, self.resolution)))}.totals"


def spans_in(state: Path) -> list[LogSpan]:
    """In order. Files that a merge has replaced but not yet removed are left out."""
    whole: list[LogSpan] = []
    for each in sorted(_all_spans(state), key=lambda each: (each.start, -each.resolution)):
        if not whole or each.start.position >= whole[-1].stop.position:
            whole.append(each)
    return whole


def _all_spans(state: Path) -> list[LogSpan]:
    names = (list(map(int, path.stem.split("-"))) for path in (state / TOTALS_FOLDER).glob("[0-9]*-*-*-*-*.totals"))
    return [LogSpan(Place(*name[:2]), Place(*name[2:4]), name[4]) for name in names]


def read_totals(state: Path, span: LogSpan) -> Totals:
    return _FORMAT.load(span.path_in(state), lambda body: unpack(body, Totals))


def store_totals(state: Path, span: LogSpan, totals: Totals) -> None:
    (state / TOTALS_FOLDER).mkdir(exist_ok=True)
    _FORMAT.write(span.path_in(state), pack(totals))


def merge_old_totals(state: Path) -> None:
    for resolution, coarser in _COARSER.items():
        own = [each for each in spans_in(state) if each.resolution == resolution]
        if len(own) > _MOST_FILES or sum(each.path_in(state).stat().st_size for each in own) > _MOST_BYTES:
            for run in _unbroken(state, own[: len(own) // 2]):
                first, last = min(run), max(run)
                store_totals(state, LogSpan(first.start, last.stop, coarser), _merged(list(run.values()), coarser))
    for replaced in set(_all_spans(state)) - set(spans_in(state)):
        remove(replaced.path_in(state))


def set_totals_aside(state: Path) -> Path:
    aside = next(path for number in count(1) if not (path := state / f"{TOTALS_FOLDER}-{number}").exists())
    return (state / TOTALS_FOLDER).rename(aside)


def _unbroken(state: Path, spans: list[LogSpan]) -> list[dict[LogSpan, Totals]]:
    """A merge must not hide that something is missing."""
    runs: list[dict[LogSpan, Totals]] = []
    reached = None
    for each in spans:
        try:
            totals = read_totals(state, each)
        except DamageError:
            each.path_in(state).rename(each.path_in(state).with_suffix(".damaged"))
            continue
        if each.start != reached:
            runs.append({})
        runs[-1][each] = totals
        reached = each.stop
    return runs


def _merged(parts: Sequence[Totals], resolution: int) -> Totals:
    cells: dict[Cell, int] = {}
    rows = []
    for part in parts:
        own = part.counts.unpacked().summed(resolution)  # at once, since all the parts' rows may not fit in memory
        index = np.array([cells.setdefault(cell, len(cells)) for cell in own.cells], np.int64)
        time, cell, counts = own.rows
        rows.append(np.array([time, index[cell], counts]))
    merged = CellCounts(list(cells), np.concatenate(rows, axis=1)).summed(resolution).packed()
    events = [event for part in parts for event in part.events]
    return Totals(parts[0].began, parts[-1].ended, resolution, merged, events, _changes_of_costs(parts))


def _changes_of_costs(parts: Sequence[Totals]) -> list[Costs]:
    kept: list[Costs] = []
    later: dict[str, Costs] = {}
    for costs in reversed([costs for part in parts for costs in part.costs]):
        if costs.context not in later or costs.loss != later[costs.context].loss:
            kept.append(costs)
            later[costs.context] = costs
    return kept[::-1]
