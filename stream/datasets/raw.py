"""Raw feeds in passes. Each file is a recording, which a task holds whole and turns into rows of ready items."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from beltwise.configs.schema import Columns, Config
from beltwise.detectors.errors import InputError
from beltwise.detectors.feed import Feed
from beltwise.detectors.segmenters.key import ByKey
from beltwise.detectors.segmenters.kinds import EACH_FRAME
from beltwise.detectors.segmenters.settings import Segmenting
from beltwise.detectors.training.data.reading import read_frames
from beltwise.detectors.training.emissions import STRETCHES
from beltwise.stream.datasets.columns import Roles
from beltwise.stream.datasets.extractor import Raw, corrections_in
from beltwise.stream.datasets.parts import Batch, Part, head_of, naming
from beltwise.stream.datasets.recording import Corrections
from beltwise.stream.tables import Chunk
from beltwise.stream.tables.many import Mark, open_files

SAMPLES_A_RECORDING = 16
"""A recording cannot be thinned, so it may have this many times the rows of a sample."""
# The columns of the ready rows. Those of a table are trimmed, so none can have these names.
_LABEL, _ITEM, _GROUP, _TIME, _WEIGHT = " label", " item", " group", " time", " weight"


def corrections_of(config: Config) -> Corrections:
    return corrections_in(config.contexts, bool(config.data.context))


def is_raw_feed(config: Config) -> bool:
    """Whether an item's frames, or where it ends, depend on more than its own rows."""
    segmenter = config.segmenter or EACH_FRAME
    is_cut = segmenter.watched_channel or segmenter.kind == "hmm" or segmenter.leave_out
    return bool(config.front_end or is_cut or corrections_of(config))


def too_long(what: str, rows: int, remedy: str) -> InputError:
    return InputError(
        f"{what} is held in memory, and may have {rows:,} rows, which is {SAMPLES_A_RECORDING} times --sample; "
        f"{remedy}, or raise that if memory allows"
    )


@dataclass(frozen=True)
class RawFeed:
    roles: Roles
    """Of the files' own columns."""
    feed: Feed
    corrections: Corrections
    features: Sequence[str]
    """The model's, which are among the front end's outputs."""
    most_rows: int
    said: Sequence[str] = ()

    @classmethod
    def settled_on(
        cls, head: Chunk, roles: Roles, features: list[str], config: Config, segmenting: Segmenting, most_rows: int
    ) -> "RawFeed":
        feed, corrections = Feed(front_end=config.front_end, segmenter=segmenting), corrections_of(config)
        raw = _raw(head, roles, feed, corrections)
        features, said = raw.settle(features, roles.discrete)
        said += [f"That was settled on the first {len(head):,} rows."] * bool(said)
        return cls(roles, raw.feed, corrections, features, most_rows, said)

    @property
    def is_windowed(self) -> bool:
        return bool(self.feed.front_end and self.feed.front_end.window)

    @property
    def segmenting(self) -> Segmenting:
        """Of the ready rows."""
        own = self.feed.segmenter
        if own.kind in ("frame", "alarm"):
            return EACH_FRAME
        return ByKey(kind="key", **own.model_dump(include={"early_frames", "early_seconds", "early_confidence"}))

    def ready_roles(self, has_classes: bool) -> Roles:
        """Overlapping windows would give each other away, so stretches of them are held out whole."""
        own = self.roles.columns
        columns = Columns.model_construct(
            label=_LABEL,
            item=_ITEM if self.segmenting.kind == "key" else None,
            group=_GROUP if own.group or (self.is_windowed and has_classes and not own.time) else None,
            time=own.time and _TIME,
            weight=own.weight and _WEIGHT,
        )
        return Roles(columns, self.features, self.roles.discrete, self.roles.labelled)

    def batches(self, part: Part, chain: int) -> Iterator[tuple[Batch, list[str]]]:
        """The recording's ready rows, and lines on it for the report."""
        with open_files(part.files) as table:
            rows = head_of(table, self.roles.numbers, self.roles.texts, self.most_rows)
        with naming(table.name):
            if len(rows) > self.most_rows:
                raise too_long("a file of a raw feed", self.most_rows, "split it into shorter recordings")
            ready, said = self.ready(rows, chain) if len(rows) else (None, [])
        if ready is not None:
            yield Batch(Mark(), 0, ready), [f"{table.name}: {line}" for line in said]

    def ready(self, rows: Chunk, chain: int) -> tuple[Chunk, list[str]]:
        columns, (recording, found) = self.roles.columns, _raw(rows, self.roles, self.feed, self.corrections).items()
        frames, labels, item = found.examples()
        own = recording.rows[frames]
        made = dict(zip(self.features, recording.columns(self.features, "front_end.keep")[frames].T, strict=True))
        stretches = chain * STRETCHES + found.spans.start[item] * STRETCHES // len(recording.rows)
        texts = {_LABEL: labels, _ITEM: item, _GROUP: rows.texts[columns.group][own] if columns.group else stretches}
        texts |= {_TIME: rows.texts[columns.time][own]} if columns.time else {}
        for name in set(self.roles.discrete) & set(made):  # as text again, since each file numbered its own levels
            texts[name] = np.where(np.isnan(made.pop(name)), np.array(None), rows.texts[name][own])
        weights = [rows.numbers[own, self.roles.numbers.index(columns.weight)]] if columns.weight else []
        return Chunk(np.array([*made.values(), *weights]).reshape(-1, len(own)).T, texts), found.said


def _raw(rows: Chunk, roles: Roles, feed: Feed, corrections: Corrections) -> Raw:
    X, _, given = roles.arguments(rows)
    frames, names, _ = read_frames(X, None, roles.discrete)
    labels = {"y": rows.texts[roles.columns.label]} if roles.labelled else {}  # as text, as the ready rows have them
    return Raw(frames, names, given | labels, feed, corrections)
