"""The trials of a model's challengers, and what they have saved against the frozen model."""

import math
from typing import Any

from msgspec import Struct, field

from beltwise.detectors.online.trial import Trial

FROZEN, CORRECTED, UPDATED, CHAMPION, LEARNT, TAKEN = range(6)
"""Those who choose an action for an item: the trained model on the frames as read, and with the source's correction;
that model with small updates; whichever of those two decides while the learnt model does not; the learnt model; and
the line itself."""
_ERRORS_REPORTED, _MOST_UNREPORTED = 0.25, 8.0
"""Labels are taken for echoes when they report under a quarter of the errors that the model itself expects, and
eight errors are missing even from that."""
_NOISE_HALF_LIFE = 2000
"""In labels, for the estimate of the share that is wrong."""
_LABELS_ASSUMED_RIGHT = 100
"""So that the first error does not count as a large share."""
_MOST_NOISE = 0.2
_NORMAL_95 = 1.96


class Changes(Struct):
    """Items that got another action than the frozen model's, and the savings on those that have a label."""

    items: int = 0
    labels: int = 0
    total: float = 0.0
    squares: float = 0.0

    def note(self, saving: float, before: float, is_new: bool) -> None:
        """Add a label's saving. If it corrects an earlier label, that one gave the saving `before`."""
        self.labels += is_new
        self.total += saving
        self.squares += (before + saving) ** 2 - before**2

    def estimate(self, largest_loss: float) -> tuple[float, float]:
        """The saving on them all, and its margin. That allows for a worst case that no label has shown yet."""
        if not self.labels:
            return 0.0, self.items * largest_loss
        mean = self.total / self.labels
        variance = max(self.squares / self.labels - mean**2, 0) + largest_loss**2 / (self.labels + 1)
        return self.items * mean, self.items * min(_NORMAL_95 * math.sqrt(variance / self.labels), 2 * largest_loss)


class Contest(Struct):
    updates: Trial = field(default_factory=Trial.trusted)
    """Small updates against the trained model."""
    learnt: Trial = field(default_factory=Trial)
    """The learnt model against the champion."""
    unreported: float = 0.0
    """A CUSUM of the errors that the deciding model expects, and that labels do not report."""
    undisputed_labels: float = 0.0
    """Lately, of items that every contestant passed."""
    surplus_errors: float = 0.0
    """Those that such labels have reported, beyond what the model expects."""
    follows_error: bool = False
    changes: tuple[Changes, Changes] = field(default_factory=lambda: (Changes(), Changes()))
    """Of rejected items and of passed ones, which have different chances of a label."""

    @property
    def labels_echo(self) -> bool:
        """Whether the labels seem only to repeat what the line did. They would then keep any model in."""
        return self.unreported >= _MOST_UNREPORTED

    def count_undisputed(self, was_expected_wrong: bool, was_wrong: bool) -> None:
        """Note the label of an item that every contestant passed. Errors in a row are a bad lot, and count once."""
        if not (was_wrong and self.follows_error):
            kept = 0.5 ** (1 / _NOISE_HALF_LIFE)
            self.undisputed_labels = kept * self.undisputed_labels + 1
            self.surplus_errors = kept * self.surplus_errors + was_wrong - was_expected_wrong
        self.follows_error = was_wrong

    @property
    def wrong_labels(self) -> float:
        """The estimated share of labels that are wrong, as a trial allows for it.

        The learner makes another, by EM, and neither can stand in for the other. That one needs scores which only an
        adaptive model keeps for its labels. This one stays at 0 when only rejects are labelled.
        """
        return min(max(self.surplus_errors, 0.0) / (self.undisputed_labels + _LABELS_ASSUMED_RIGHT), _MOST_NOISE)

    def count_errors(self, was_expected_wrong: bool, was_wrong: bool) -> None:
        unreported = self.unreported + _ERRORS_REPORTED * was_expected_wrong - was_wrong
        self.unreported = min(max(unreported, 0.0), 2 * _MOST_UNREPORTED)

    def savings(self, largest_loss: float) -> dict[str, Any]:
        savings, margins = zip(*(each.estimate(largest_loss) for each in self.changes), strict=True)
        saved, margin = sum(savings), math.hypot(*margins)
        changed, labelled = sum(each.items for each in self.changes), sum(each.labels for each in self.changes)
        return {"saved": saved, "low": saved - margin, "high": saved + margin, "changed": changed, "labelled": labelled}
