"""The items that deserve a look: those nearest to another action, and those that a draft would flip."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from beltwise.console.tuning import TuningSession
from beltwise.detectors.arrays import Floats, Ints, Values
from beltwise.detectors.explain.attribution import explain_frames
from beltwise.detectors.flags import flag_names
from beltwise.detectors.names import name_of
from beltwise.stream.evaluation.decided import Fate
from beltwise.stream.evaluation.two_class import TwoClassReduction

_LISTED, _FLIPS_ON_A_PAGE = 12, 25
_FEATURES_SHOWN = 3


class Review:
    def __init__(self, tuning: TuningSession, reduction: TwoClassReduction, limit: float | None = None) -> None:
        self._tuning, self._reduction, self._scored = tuning, reduction, tuning.scored
        self._limit, self._actions = limit, tuning.actions(reduction, limit)
        self._ratios = tuning.sweep(reduction).ratios
        self._flips = np.flatnonzero(tuning.flipped(reduction, self._actions))

    def lists(self, page: int = 0) -> dict[str, Any]:
        """The flips come a page at a time, in the order of the items."""
        margins = self._margins()
        nearest = np.argpartition(margins, min(_LISTED, len(margins)) - 1)[:_LISTED] if len(margins) else self._flips
        pages = max(-(-len(self._flips) // _FLIPS_ON_A_PAGE), 1)
        page = min(max(page, 0), pages - 1)
        return {
            "borderline": self._explained(nearest[np.argsort(margins[nearest])]),
            "flips": self._explained(self._flips[page * _FLIPS_ON_A_PAGE :][:_FLIPS_ON_A_PAGE]),
            "page": page,
            "pages": pages,
            "flip_count": len(self._flips),
        }

    def flip_table(self) -> dict[str, Values]:
        return self._table(self._flips)

    def _margins(self) -> Floats:
        if self._limit is not None and self._scored.raw_scores is not None:
            margins = abs(self._scored.raw_scores - self._limit)
        elif self._reduction.threshold is not None:
            margins = abs(self._ratios - self._reduction.threshold)
        else:
            margins = np.ptp(np.sort(self._scored.decide(self._reduction.rule).risk, axis=1)[:, :2], axis=1)
        return np.where((self._scored.evidence.flags != 0) | self._scored.having(Fate.MISSED), np.inf, margins)

    def _table(self, rows: Ints) -> dict[str, Values]:
        scored, truth = self._scored, self._scored.truth[rows]
        if not scored.misses_known:  # the commonest class is then only presumed
            truth = np.where(self._tuning.before.passing[self._tuning.actions_before[rows]], -1, truth)
        truth = truth if scored.rejects_known else np.full(len(rows), -1)
        keys = [None if key is None else name_of(key) for key in scored.rows.key[rows]]
        return ({"key": np.array(keys, object)} if any(keys) else {}) | {
            "source": scored.rows.source[rows],
            "item": scored.rows.item[rows],
            "label": np.array([*scored.classes, None], object)[truth],
            "score": (self._ratios if scored.raw_scores is None else scored.raw_scores)[rows],
            "before": np.array(self._tuning.before.rule.actions, object)[self._tuning.actions_before[rows]],
            "after": np.array(self._reduction.rule.actions, object)[self._actions[rows]],
        }

    def _explained(self, rows: Ints) -> list[dict[str, Any]]:
        table = self._table(rows)
        return [
            {name: column[at] for name, column in table.items()}
            | {"flags": flag_names(int(self._scored.evidence.flags[row])), "why": self._why(row)}
            for at, row in enumerate(rows)
        ]

    def _why(self, row: int) -> list[dict[str, Any]]:
        scored = self._scored
        if (
            scored.model is None
            or (frames := scored.frames(scored.rows.source[row], int(scored.rows.item[row]))) is None
        ):
            return []
        model = replace(scored.model, certificate=scored.certificate)
        found = explain_frames(model, frames, self._reduction.rule.policy)
        return [
            {"feature": name, "weight": abs(weight), "favours": found.likeliest if weight > 0 else found.rival}
            for name, weight in islice(found.evidence.items(), _FEATURES_SHOWN)
        ]
