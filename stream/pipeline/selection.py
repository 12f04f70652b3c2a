"""Which items get labels, and the weights that undo that choice."""

import numpy as np
from msgspec import Struct, field

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.kernels.compiling import bare_kernel
from beltwise.stream.draws import uniform_at
from beltwise.stream.pipeline.pending import OUTCOME, Pending, key_code

_HALF_LIFE = 20_000
"""In items, so that a 1% audit shows as some hundreds of labels."""
_KEPT = 0.5 ** (1 / _HALF_LIFE)
_STANDARD_ERRORS = 3.5
"""By which rejected and passed items must differ in their labels, to be weighted apart."""
_MATERIAL_SHARE = 0.05
"""A smaller part of a class may go without labels, and hardly bias its statistics."""
_MOST_WEIGHT = 3.0
"""Of one label, so that one audited item cannot move a class far."""
Chances = tuple[float, float]
"""Of a label, for a rejected item and for a passed one."""
EQUAL_CHANCES = (1.0, 1.0)


def draws(seed: int, sources: list[str], source: Ints, item: Ints) -> Floats:
    """A uniform number for each item that depends on nothing but the seed, its source and its number."""
    keys = np.array([key_code(f"{seed} {name}") for name in sources]).view(np.uint64)
    return uniform_at(item, keys[source])


@bare_kernel
def _count(ledger: Ints, start: int, labelled: int, is_routine: Bools, counts: Floats) -> None:
    """Count the items from `start` up to the one that is labelled, and then its label."""
    outcomes = ledger[OUTCOME]
    for serial in range(start, labelled + 1):
        for passed in range(2):
            counts[0, passed] *= _KEPT
            counts[1, passed] *= _KEPT
        counts[0, int(is_routine[outcomes[serial % len(outcomes)]])] += 1
    counts[1, int(is_routine[outcomes[labelled % len(outcomes)]])] += 1


class Selection(Struct):
    counts: Floats = field(default_factory=lambda: np.zeros((2, 2)))
    """Recent items that are old enough for a label, and those that got one; each as rejected and passed."""
    matured: int = 0
    """The serial number after the newest labelled item."""

    def note(self, pending: Pending, serial: int, is_routine: Bools) -> None:
        _count(pending.ledger, max(self.matured, pending.oldest_serial), serial, is_routine, self.counts)
        self.matured = max(self.matured, serial + 1)

    def relies_on(self, audit: float) -> bool:
        """Whether the audit is how passed items get their labels, and not just a part of labelling them all."""
        return audit > 0 and self.counts.item(1, 1) <= max(0.5, 2 * audit) * self.counts.item(0, 1)

    def is_fair(self, audit: float) -> bool:
        """Whether passed items are labelled as readily as others."""
        return not self.relies_on(audit) and self.chances is None

    def chance_of(self, passed: bool, by_audit: float, audit: float) -> tuple[float, Chances]:
        """The chance that an item had of its label, and that of rejected and of passed items."""
        if self.relies_on(audit):
            return by_audit, (1.0, audit)
        chances = self.chances or EQUAL_CHANCES
        return chances[passed] or max(chances), chances

    @property
    def chances(self) -> Chances | None:
        """How likely a rejected and a passed item are to be labelled; None while they cannot be told apart."""
        (rejected, passed), (of_rejected, of_passed) = self.counts.tolist()
        items, labels = rejected + passed, of_rejected + of_passed
        if not (rejected and passed and labels):
            return None
        expected = labels * rejected / items
        if (of_rejected - expected) ** 2 <= _STANDARD_ERRORS**2 * expected * passed / items:
            return None
        return of_rejected / rejected, of_passed / passed


def label_weights(own: float, chances: Chances, passed_share: float) -> tuple[float, float]:
    """For a label that had the chance `own`, of a class of which `passed_share` is passed.

    Both are inverse to that chance. The first, for the class's statistics, is scaled so that weights add up to the
    effective sample size: nothing, if a part of the class is never labelled. The second compares classes.
    """
    parts = zip((1 - passed_share, passed_share), chances, strict=True)
    material = [(share, chance) for share, chance in parts if share >= _MATERIAL_SHARE]
    if any(chance == 0 for _, chance in material):
        return 0.0, 0.0
    scale = sum(share for share, _ in material) / sum(share / chance for share, chance in material)
    return min(scale / own, _MOST_WEIGHT), min(min(chances) / own, 1.0)
