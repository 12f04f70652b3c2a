"""The segmenter for senders that give the frames of each item a key."""

from itertools import pairwise

from msgspec import field

from beltwise.detectors.block import Block, Stamp
from beltwise.detectors.segmenters.base import AnySegmenter, Segmenter
from beltwise.detectors.segmenters.interface import Notice, Segments, Setup
from beltwise.detectors.segmenters.settings import Segmenting, TrainingItems

_NO_KEY = Notice("no_key", "frames without a key are each an item; give the frames of one item the same key")
_LASTING_KEYS_OF_A_HABIT = 2
"""One key that comes again may be a reader's word for no code, or a lone carrier. Two in a row show a slow sensor."""


class ByKey(Segmenting):
    """A run of frames with the sender's same `key`."""

    items_are_given = True
    uses_item_column = True

    @property
    def training_items(self) -> TrainingItems:
        return TrainingItems.IDS

    def start(self) -> "KeySegmenter":
        return KeySegmenter()


class KeySegmenter(Segmenter[ByKey], tag="ByKey"):
    """A frame without a key is an item by itself, and one whose key is blank lies between items."""

    items_are_named = True

    unfinished: Stamp = None
    """The key of an item that had to be decided before it ended."""
    key_at_end: Stamp = None
    """If the source has sent nothing since its `end`: the key that this closed, or a blank."""
    lasting_keys: list[Stamp] = field(default_factory=list)
    """The latest that went on after a silence, since one that did not."""

    @property
    def shows_borders(self) -> bool:
        return super().shows_borders or len(self.lasting_keys) == _LASTING_KEYS_OF_A_HABIT

    def feed(self, block: Block, setup: Setup[ByKey]) -> Segments:
        keys = block.key if isinstance(block.key, list) else [block.key] * len(block.x)
        if not keys:
            return
        keys = [key if key == key else "" for key in keys]  # NaN is how an array holds a blank
        if None in keys:
            if not setup.counts["frames_without_key"]:
                yield _NO_KEY
            setup.counts["frames_without_key"] += keys.count(None)
        if self.unfinished is not None or (self.item and self.item.paused_at):
            self._follow_lasting_keys(self.item.head.key if self.item else self.unfinished, keys[0])  # type: ignore[arg-type]
        if self.item and self.item.head.key != keys[0]:
            yield from self.close_item(setup)
        self.lacks_beginning = keys[0] is not None and (self.lacks_beginning or keys[0] == self.unfinished)
        self.unfinished = self.key_at_end = None
        starts = [0, *(at for at, (before, key) in enumerate(pairwise(keys), 1) if key is None or key != before)]
        yield from self.take_runs(block, [*starts, len(keys)], [keys[at] != "" for at in starts], setup)
        if keys[-1] is None:
            yield from self.close_item(setup)

    def _follow_lasting_keys(self, before: Stamp, after: Stamp) -> None:
        """These are the keys on the two sides of a silence."""
        if before not in self.lasting_keys[-1:]:
            self.lasting_keys = [*self.lasting_keys, before][-_LASTING_KEYS_OF_A_HABIT:] if after == before else []

    def finish(self, setup: Setup[ByKey]) -> Segments:
        if self.item:
            self.unfinished = self.item.head.key  # type: ignore[assignment]
        return self.close_item(setup)

    def interrupt(self, lost: int | None, setup: Setup[ByKey]) -> Segments:
        """A run that follows an `end` cuts no item, unless it has the same key: closing a sender also sends `end`."""
        if lost is None and self.key_at_end is not None:
            self.unfinished = self.key_at_end
            return ()
        return super().interrupt(lost, setup)

    def after_end(self, fresh: AnySegmenter) -> AnySegmenter:
        assert isinstance(fresh, KeySegmenter)
        fresh.key_at_end = next(key for key in (self.unfinished, self.key_at_end, "") if key is not None)
        return super().after_end(fresh)

    def bridges(self, lost: int, settings: ByKey) -> bool:
        return True
