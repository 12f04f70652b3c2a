"""The kinds of segmenter, and what follows from that list: the table in a config, and the state in a snapshot."""

from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

import numpy as np
from pydantic import BeforeValidator, SerializeAsAny, create_model

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.block import Block
from beltwise.detectors.errors import suggestion
from beltwise.detectors.segmenters import alarm, frame, gate, hmm, key, trigger
from beltwise.detectors.segmenters.base import AnySegmenter, Segmenter
from beltwise.detectors.segmenters.interface import Item, Setup
from beltwise.detectors.segmenters.settings import Segmenting

KINDS: dict[str, type[Segmenting]] = {
    "frame": frame.ByFrame,
    "key": key.ByKey,
    "gate": gate.ByGate,
    "trigger": trigger.ByTrigger,
    "hmm": hmm.ByHMM,
    "alarm": alarm.ByAlarm,
}
"""By the value of `kind`. The docstring and the fields of each class go into docs/config.md."""

EACH_FRAME = frame.ByFrame()
"""The default."""
_NAMES: Any = Literal[tuple(KINDS)]
_KindName = create_model("_KindName", kind=(_NAMES, ...))


def _of_its_kind(table: Any) -> Any:
    if not isinstance(table, Mapping):
        return table
    kind = table.get("kind", EACH_FRAME.kind)
    _KindName.model_validate({"kind": kind})
    for name in table:
        owners = [other for other, settings in KINDS.items() if name in settings.model_fields]
        if not owners:
            known = dict.fromkeys(each for settings in KINDS.values() for each in settings.model_fields)
            raise ValueError(f"unknown key {name!r}; {suggestion(str(name), known)}")
        if kind not in owners:
            raise ValueError(f'{name} means nothing to the kind {kind!r}; set kind = "{owners[0]}"')
    return KINDS[kind].model_validate(dict(table))


SegmenterTable: TypeAlias = Annotated[SerializeAsAny[Segmenting], BeforeValidator(_of_its_kind)]
"""For a field of settings. It reads a table as the class of its `kind`."""


def _descendants(parent: type[Any]) -> Iterator[type[Any]]:
    for child in parent.__subclasses__():
        yield child
        yield from _descendants(child)


if TYPE_CHECKING:
    StoredSegmenter: TypeAlias = AnySegmenter
else:  # msgspec needs the union of all the classes, to pick one by its tag
    StoredSegmenter = reduce(or_, _descendants(Segmenter))


def suited_to_ids(segmenting: Segmenting | None, has_ids: bool) -> Segmenting:
    """For a table whose items are given: its ids are keys, and without ids each row is an item. None is the default."""
    if segmenting and not segmenting.items_are_given:
        return segmenting
    kind = "key" if has_ids else "frame"
    return KINDS[kind].model_validate((segmenting.given if segmenting else {}) | {"kind": kind})


def items_in(frames: Floats, recordings: Iterable[slice], segmenting: Segmenting) -> tuple[Ints, Ints]:
    """The rows at which the unflagged items start and stop, for `TrainingItems.SEGMENTER`.

    If the segmenter watches a channel, that is the first column of `frames`. Each recording is a source of its own.
    """
    setup = Setup(segmenting)
    spans = []
    for rows in recordings:
        segmenter = segmenting.start()
        segments = [*segmenter.feed(Block(frames[rows], seq=rows.start), setup), *segmenter.finish(setup)]
        items = (each for each in segments if isinstance(each, Item) and not each.flags)
        spans += [(item.block.seq, item.last + 1) for item in items]
    start, stop = np.array(spans, np.int64).reshape(-1, 2).T
    return start, stop
