"""Outputs as the journal stores them: without the columns that follow from the rest."""

import numpy as np
from msgspec.structs import asdict

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.risks import weighed
from beltwise.stream.outputs import Decisions, Event
from beltwise.stream.wire.columns import column_decoder, encode_arrays

_NUMBERING = ("source", "item", "first", "last")
_LEAST_ITEMS = 256
"""With fewer, to find the runs takes longer than to write the numbers."""


class _Stored(Decisions, tag="decisions"):
    runs: Ints | None = None
    """In place of the numbering. For each run of items: its length, then the step of each of those columns."""


_decode = column_decoder(_Stored | Event)


def compacted(output: Decisions | Event) -> bytes:
    if isinstance(output, Event):
        return encode_arrays(output)
    fields = asdict(output)
    dropped = [] if output.basis is None else ["posterior", "risk"]
    if len(output) >= _LEAST_ITEMS and len(runs := _runs(output)) < len(output) / 2:
        fields["runs"], dropped = runs, [*dropped, *_NUMBERING]
    fields.update(dict.fromkeys(dropped, b""))
    return encode_arrays(_Stored(**fields))


def expanded(content: bytes) -> Decisions | Event:
    stored = _decode(content)
    if isinstance(stored, Event):
        return stored
    fields = asdict(stored)
    if (runs := fields.pop("runs")) is not None:
        lengths, *steps = runs.reshape(-1, 1 + len(_NUMBERING)).T
        if lengths.min() < 1 or lengths.sum() != len(stored.action):
            raise ValueError("its numbering does not match its decisions")
        for name, step in zip(_NUMBERING, steps, strict=True):
            fields[name] = step.repeat(lengths).cumsum().astype(fields[name].dtype)
    items, classes = len(stored.action), len(stored.classes)
    scores = fields["log_likelihood"] = stored.log_likelihood.reshape(items, classes)
    tables = (stored.posterior, stored.risk) if stored.basis is None else _weighed(scores, stored.basis.copy())
    fields["posterior"], fields["risk"] = (table.reshape(items, -1) for table in tables)
    return Decisions(**fields)


def _runs(decisions: Decisions) -> Ints:
    columns = [getattr(decisions, name) for name in _NUMBERING]
    is_start = np.arange(len(decisions)) < 2  # the first item's steps are from 0
    for column in columns:
        steps = column[1:] - column[:-1]
        is_start[2:] |= steps[1:] != steps[:-1]
    starts = np.flatnonzero(is_start)
    first_steps = [column[starts].astype(np.int64) - column[starts - 1] * (starts > 0) for column in columns]
    return np.column_stack([np.diff(starts, append=len(decisions)), *first_steps])


def _weighed(scores: Floats, basis: Floats) -> tuple[Floats, Floats]:
    classes = scores.shape[1]
    return weighed(scores.copy(), basis[:classes], basis[classes:].reshape(classes, -1))
