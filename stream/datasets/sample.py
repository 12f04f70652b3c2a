"""A bounded random sample of items that keeps rare kinds whole, with exact counts of all that it was drawn from.

Every item has a random key, and each stratum keeps its lowest. So samples merge, and the result is the same however
the items were divided among them.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.parts.items import spans
from beltwise.stream.draws import uniform_at
from beltwise.stream.tables import Chunk

_CELLS = 4_000_000
"""32 megabytes. Training makes several copies of the sample."""
_LEAST_ROWS = 20_000
_MOST_ROWS = 500_000
_LEAST_ITEMS = 20
"""Of each stratum, however long they are."""


def rows_to_hold(columns: int) -> int:
    """The size of a sample, unless the user says otherwise."""
    return min(max(_CELLS // max(columns, 1), _LEAST_ROWS), _MOST_ROWS)


def random_keys(seed: int, stream: int, places: Ints) -> Floats:
    """An item's key follows from its place, so any task can draw it again."""
    return uniform_at(places, np.random.SeedSequence([seed, stream]).generate_state(1, np.uint64))


class KeyedItems(NamedTuple):
    """Items as a sample takes them, each with its random key."""

    rows: Chunk
    lengths: Ints
    """(items,): each has so many of the rows, one after another."""
    stratum: Ints
    keys: Floats
    weights: Floats

    @property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    def take(self, chosen: Ints) -> "KeyedItems":
        rows, _ = spans(self.starts[chosen], self.lengths[chosen])
        return KeyedItems(
            self.rows[rows], self.lengths[chosen], self.stratum[chosen], self.keys[chosen], self.weights[chosen]
        )


class StratifiedSample:
    """The strata share the rows equally, and what a small one cannot use goes to the rest.

    Attributes:
        strata: Each one's place in the arrays below, and in `KeyedItems.stratum`.
        counts, weights: Of all the items that were offered.
        ceilings: A stratum holds every item whose key is lower.
    """

    def __init__(self, rows: int) -> None:
        self._most_rows = rows
        self._rows = 0
        self._pieces: list[KeyedItems] = []
        self.strata: dict[Any, int] = {}
        self.counts = np.zeros(0, np.int64)
        self.weights = np.zeros(0)
        self.ceilings = np.zeros(0)

    def add(self, strata: Sequence[Hashable], items: KeyedItems) -> None:
        """The items' `stratum` counts among `strata`."""
        size = len(strata)
        counts = np.bincount(items.stratum, minlength=size)
        weights = np.bincount(items.stratum, items.weights, size)
        self._take(strata, [items], counts, weights.astype(float), np.ones(size))

    def merge(self, other: "StratifiedSample") -> None:
        self._take(list(other.strata), other._pieces, other.counts, other.weights, other.ceilings)

    def change_rows(self, change: Callable[[Chunk], Chunk]) -> None:
        self._pieces = [piece._replace(rows=change(piece.rows)) for piece in self._pieces]

    def drawn(self) -> KeyedItems:
        """In the order in which they came. Some must have been offered."""
        self.trim()
        return self._pieces[0]

    def trim(self) -> None:
        """Let go of what is over the size."""
        if not self._pieces:
            return
        if self._rows > self._most_rows:
            lengths = np.concatenate([piece.lengths for piece in self._pieces])
            stratum = np.concatenate([piece.stratum for piece in self._pieces])
            keys = np.concatenate([piece.keys for piece in self._pieces])
            order = np.argsort(keys)  # and then by radix, which together is several times faster than `lexsort`
            order = order[np.argsort(stratum[order].astype(np.min_scalar_type(len(self.strata))), kind="stable")]
            lengths, stratum, keys = lengths[order], stratum[order], keys[order]
            sizes = np.bincount(stratum)
            first = np.repeat(np.cumsum(sizes) - sizes, sizes)
            before = np.cumsum(lengths) - lengths
            before -= before[first]  # the rows of its own stratum that an item has to wait for
            turns = np.argsort(before, kind="stable")
            quota = before[turns[np.searchsorted(np.cumsum(lengths[turns]), self._most_rows, side="right")]]
            over = (before >= quota) & (np.arange(len(keys)) - first >= _LEAST_ITEMS)
            np.minimum.at(self.ceilings, stratum[over], keys[over])
        rows, *by_item = zip(*map(self._under_the_ceilings, self._pieces), strict=True)
        self._pieces = [KeyedItems(Chunk.joined(rows), *map(np.concatenate, by_item))]
        self._rows = len(self._pieces[0].rows)

    def _take(
        self, strata: Sequence[Hashable], pieces: list[KeyedItems], counts: Ints, weights: Floats, ceilings: Floats
    ) -> None:
        places = np.array([self.strata.setdefault(name, len(self.strata)) for name in strata], np.int64)
        new = (0, len(self.strata) - len(self.counts))
        self.counts = np.pad(self.counts, new)
        self.weights = np.pad(self.weights, new)
        self.ceilings = np.pad(self.ceilings, new, constant_values=1)
        self.counts[places] += counts
        self.weights[places] += weights
        self.ceilings[places] = np.minimum(self.ceilings[places], ceilings)
        for piece in pieces:
            self._pieces.append(self._under_the_ceilings(piece._replace(stratum=places[piece.stratum])))
            self._rows += len(self._pieces[-1].rows)
        if self._rows > 1.5 * self._most_rows:  # with some slack, sorting is rare
            self.trim()

    def _under_the_ceilings(self, items: KeyedItems) -> KeyedItems:
        kept = items.keys < self.ceilings[items.stratum]
        return items if kept.all() else items.take(np.flatnonzero(kept))
