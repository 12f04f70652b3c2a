"""What a pipeline gives: decisions as columns, events, and refusals."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import repeat
from typing import Any, TypeAlias

import msgspec
import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from beltwise.detectors.arrays import Bits, Bools, Floats, Ints
from beltwise.detectors.block import Stamp
from beltwise.detectors.flags import flag_names
from beltwise.stream.log import EXPIRED, Actuation

_OPTIONAL = ("key", "position", "last_position", "chance", "audit", "expires", "expires_position", "blame", "missing")
_PER_ITEM = (
    *("source", "item", "first", "last", "likeliest", "action", "flags", "log_likelihood", "posterior", "risk"),
    *("time", "expires_travel", *_OPTIONAL),
)


class Decisions(Struct, tag="decisions", omit_defaults=True, eq=False):
    """Decisions on consecutive items, one row each. Iterating gives each as a dict, like its JSON message."""

    sources: list[str]
    classes: list[str]
    actions: list[str]
    model: str
    """The version that decided."""
    clock: float
    source: NDArray[np.uint32]
    """Indices into `sources`; likewise `likeliest` into `classes`, and `action` into `actions`."""
    item: Ints
    first: Ints
    last: Ints
    likeliest: NDArray[np.uint16] = field(name="class")
    action: NDArray[np.uint16]
    flags: Bits
    log_likelihood: Floats
    """(items, classes)"""
    posterior: Floats
    """(items, classes)"""
    risk: Floats
    """(items, actions); the fallback `unknown` has none."""
    key: list[Stamp] | None = None
    time: list[Stamp] | None = None
    position: list[Stamp] | None = None
    context: str | None = None
    chance: Floats | None = None
    """With an audit: each item's chance of being labelled."""
    audit: Bools | None = None
    expires: Floats | None = None
    """With a deadline: the time after which acting would hit another item."""
    basis: Floats | None = None
    """The rule's, from which the journal gets the posteriors and risks back. It is not sent."""
    blame: list[list[dict[str, Any]]] | None = None
    """For alarms: each `channel` that is to blame, the worst first, with its `actual` and `expected` value."""
    last_position: list[Stamp] | None = None
    expires_position: Floats | None = None
    """With a deadline that is a distance: the encoder's last reading at which to act. NaN for want of a position."""
    expires_travel: Floats | None = None
    """The same, counted on where the encoder starts over."""
    wrap: float | None = None
    """The encoder's range."""
    missing: list[list[str]] | None = None
    """With a join: the sensors whose part the item lacks."""

    def __len__(self) -> int:
        return len(self.item)

    def __getitem__(self, rows: slice) -> "Decisions":
        if rows.indices(len(self)) == (0, len(self), 1):
            return self
        columns = {name: column[rows] for name in _PER_ITEM if (column := getattr(self, name)) is not None}
        return msgspec.structs.replace(self, **columns)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for record in msgspec.to_builtins(self.records()):
            record["flags"] = list(record["flags"])
            yield record

    @property
    def can_expire(self) -> bool:
        return self.expires is not None or self.expires_travel is not None

    def are_expired(self, now: float, travel: Mapping[str, float]) -> Bools:
        """`travel` is how far each source's belt is known to have run."""
        late = np.zeros(len(self), bool) if self.expires is None else self.expires < now
        if self.expires_travel is not None:
            late |= self.expires_travel < np.array([travel.get(name, np.nan) for name in self.sources])[self.source]
        return late

    def note_expiry(self, reports: list[Actuation]) -> None:
        """Add all these items to the reports, in as few as can be."""
        for index in np.unique(self.source).tolist():
            source, items = self.sources[index], self.item[self.source == index]
            if reports and (reports[-1].source, reports[-1].item + reports[-1].count) == (source, items[0]):
                reports[-1].count += len(items)
            else:
                reports.append(Actuation(EXPIRED, source, items.item(0), len(items)))

    def records(self) -> list[Any]:
        """One object for each item, which msgspec encodes several times faster than a dict."""
        times: Iterable[Stamp] = repeat(self.clock)
        if self.time is not None:
            times = [self.clock if time is None else time for time in self.time]
        by_class, by_action = _maker(tuple(self.classes)), _maker(tuple(self.actions[: self.risk.shape[1]]))
        columns = {
            "source": map(self.sources.__getitem__, self.source.tolist()),
            "item": self.item.tolist(),
            "class": map(self.classes.__getitem__, self.likeliest.tolist()),
            "action": map(self.actions.__getitem__, self.action.tolist()),
            "posterior": _by_row(by_class, self.posterior),
            "risk": _by_row(by_action, self.risk),
            "log_likelihood": _by_row(by_class, self.log_likelihood),
            "flags": map(flag_names, self.flags.tolist()),
            "first": self.first.tolist(),
            "last": self.last.tolist(),
            "time": times,
            "model": repeat(self.model),
        }
        for name in _OPTIONAL:
            if (column := getattr(self, name)) is not None:
                columns[name] = column if isinstance(column, list) else column.tolist()
        if self.context:
            columns["context"] = repeat(self.context)
        return list(map(_maker(tuple(columns)), *columns.values()))


def is_beyond(reading: float, limit: Any, wrap: float | None) -> Any:
    """Whether an encoder has passed a limit, or each of an array of them. If it wraps, the shorter way round counts."""
    return reading > limit if wrap is None else (limit - reading) % wrap > wrap / 2


def _by_row(make: Callable[..., Any], table: Floats) -> Iterator[Any]:
    """Each call takes a row's worth from one flat list, which spares a list for each row or column."""
    return map(make, *[iter(table.ravel().tolist())] * table.shape[1])


@lru_cache(maxsize=256)
def _maker(keys: tuple[str, ...]) -> Callable[..., Any]:
    """A constructor of objects with these keys."""
    fields = {f"field{index}": key for index, key in enumerate(keys)}
    try:
        return msgspec.defstruct("Record", list(fields), rename=fields, gc=False)
    except ValueError:  # a struct's keys cannot hold quotes or backslashes
        return lambda *values: dict(zip(keys, values, strict=True))


class Event(Struct, tag="event", omit_defaults=True):
    """Something that the people who run the line should know, such as drift or a stuck channel."""

    event: str
    message: str
    time: float
    source: str | None = None
    detail: dict[str, Any] = {}


class Refusal(Struct):
    """An entry that changed nothing but a count."""

    entry: int
    """Its index among the entries given."""
    reason: str
    """The name of the count."""
    message: str


class Refused(Exception):
    """Raised with a reason and a message, before the entry has changed anything."""


Output: TypeAlias = Decisions | Event | Refusal
EarlySend: TypeAlias = Callable[[Decisions], None] | None
