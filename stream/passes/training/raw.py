"""Raw feeds in passes. Each file is a recording, which a task holds whole and turns into rows of ready items."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from beltwise.configs.feed import Feed, Segmenting
from beltwise.configs.schema import Columns, Config
from beltwise.detectors.arrays import Values
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.detectors.parts.items import spans
from beltwise.detectors.training.data.reading import read_frames
from beltwise.detectors.training.emissions import STRETCHES
from beltwise.stream.passes.columns import Roles
from beltwise.stream.passes.parts import Batch, Part, head_of, naming
from beltwise.stream.tables import Chunk
from beltwise.stream.tables.many import Mark, open_files
from beltwise.stream.teaching.fitting import prepared
from beltwise.stream.teaching.labelling import by_labels, judged, kept_rows
from beltwise.stream.teaching.recording import Corrections, Recording

SAMPLES_A_RECORDING = 16
"""A recording cannot be thinned, so it may have this many times the rows of a sample."""
# The columns of the ready rows. Those of a table are trimmed, so none can have these names.
_LABEL, _ITEM, _GROUP, _TIME, _WEIGHT = " label", " item", " group", " time", " weight"


def corrections_of(config: Config) -> Corrections:
    corrections = {name: context.channels for name, context in config.contexts.items()}
    return corrections if config.data.context and any(corrections.values()) else {}


def is_raw_feed(config: Config) -> bool:
    """Whether an item's frames, or where it ends, depend on more than its own rows."""
    segmenter = config.segmenter or Segmenting()
    is_cut = segmenter.channel or segmenter.kind == "hmm" or segmenter.leave_out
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
        raw = cls(
            roles, Feed(front_end=config.front_end, segmenter=segmenting), corrections_of(config), features, most_rows
        )
        if not (config.front_end or raw.corrections):
            return raw
        recording, given = raw._recording(head)
        feed, _, features, said = prepared(raw.feed, recording, features, roles.discrete, given, raw.corrections)
        said += [f"That was settled on the first {len(head):,} rows."] * bool(said)
        return replace(raw, feed=feed, features=features, said=said)

    @property
    def is_windowed(self) -> bool:
        return bool(self.feed.front_end and self.feed.front_end.window)

    @property
    def segmenting(self) -> Segmenting:
        """Of the ready rows."""
        own = self.feed.segmenter
        if own.kind in ("frame", "alarm"):
            return Segmenting()
        return Segmenting(kind="key", **own.model_dump(include={"early_frames", "early_seconds", "early_confidence"}))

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
        columns, (recording, given) = self.roles.columns, self._recording(rows)
        if self.feed.front_end:
            recording = recording.through(self.feed.front_end, given.get("context"), self.corrections)
        y = rows.texts[columns.label] if self.roles.labelled else None
        found = by_labels(recording, self.feed.segmenter, y, given.get("items"))
        (start, stop, truth), labels, said = judged(found, recording.holes, self.feed.segmenter)
        frames, lengths = spans(start, stop - start)[0], stop - start
        own = recording.rows[frames]
        made = dict(zip(self.features, recording.columns(self.features, "front_end.keep")[frames].T, strict=True))
        stretches = chain * STRETCHES + start * STRETCHES // len(recording.rows)
        texts = {
            _LABEL: np.repeat(np.array(labels, object)[truth], lengths),
            _ITEM: np.repeat(np.arange(len(lengths)), lengths),
            _GROUP: rows.texts[columns.group][own] if columns.group else np.repeat(stretches, lengths),
        }
        texts |= {_TIME: rows.texts[columns.time][own]} if columns.time else {}
        for name in set(self.roles.discrete) & set(made):  # as text again, since each file numbered its own levels
            texts[name] = np.where(np.isnan(made.pop(name)), np.array(None), rows.texts[name][own])
        numbers = [*made.values(), *([given["weights"][own]] if columns.weight else [])]
        return Chunk(np.array(numbers).reshape(-1, len(own)).T, texts), said

    def remembered_by(self, model: Model) -> Model:
        """A model of the ready items becomes one of the feed."""
        feed = self.feed.model_dump(mode="json", exclude_unset=True)
        return replace(model, feed=feed, report=(*self.said, *model.report)).identified()

    def _recording(self, rows: Chunk) -> tuple[Recording, dict[str, Values]]:
        X, y, given = self.roles.arguments(rows)
        frames, names, _ = read_frames(X, None, self.roles.discrete)
        given = {role: column for role, column in given.items() if role != "context" or self.corrections}
        kept = kept_rows(y, self.feed.segmenter)
        return Recording.of(frames, names, given.get("groups"), given.get("seq"), kept), given
