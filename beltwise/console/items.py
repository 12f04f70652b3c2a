"""The items that deserve a look: those nearest to another action, and those that a draft would flip."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from beltwise.console.tuning import TuningSession
from beltwise.detectors.arrays import Floats, Ints, Values
from beltwise.detectors.decisions.rule import Verdicts
from beltwise.detectors.explain.attribution import explain_frames
from beltwise.detectors.flags import flag_names
from beltwise.stream.evaluation.decided import Fate
from beltwise.stream.evaluation.two_class import TwoClassReduction

_LISTED = 12
_FEATURES_SHOWN = 3


class Review:
    def __init__(self, tuning: TuningSession, reduction: TwoClassReduction) -> None:
        self._tuning, self._reduction, self._scored = tuning, reduction, tuning.scored
        self._verdicts = tuning.scored.decide(reduction.rule)
        self._ratios = tuning.sweep(reduction).ratios
        self._flips = np.flatnonzero(tuning.flipped(reduction, self._verdicts.action))

    def lists(self) -> dict[str, Any]:
        """The flips are spread evenly, from the nearest to the furthest."""
        margins = self._margins(self._verdicts)
        nearest = np.argpartition(margins, min(_LISTED, len(margins)) - 1)[:_LISTED] if len(margins) else self._flips
        flips = self._flips[np.argsort(margins[self._flips])]
        flips = flips[np.linspace(0, len(flips) - 1, min(_LISTED, len(flips))).astype(int)]
        return {
            "borderline": self._explained(nearest[np.argsort(margins[nearest])]),
            "flips": self._explained(flips),
            "flip_count": len(self._flips),
        }

    def flip_table(self) -> dict[str, Values]:
        return self._table(self._flips)

    def _margins(self, verdicts: Verdicts) -> Floats:
        if self._reduction.threshold is not None:
            margins = abs(self._ratios - self._reduction.threshold)
        else:
            margins = np.ptp(np.sort(verdicts.risk, axis=1)[:, :2], axis=1)
        return np.where((self._scored.evidence.flags != 0) | self._scored.having(Fate.MISSED), np.inf, margins)

    def _table(self, rows: Ints) -> dict[str, Values]:
        scored, truth = self._scored, self._scored.truth[rows]
        if not scored.misses_known:  # the commonest class is then only presumed
            truth = np.where(self._tuning.before.passing[self._tuning.actions_before[rows]], -1, truth)
        return {
            "source": scored.rows.source[rows],
            "item": scored.rows.item[rows],
            "label": np.array([*scored.classes, None], object)[truth],
            "score": (self._ratios if scored.raw_scores is None else scored.raw_scores)[rows],
            "before": np.array(self._tuning.before.rule.actions, object)[self._tuning.actions_before[rows]],
            "after": np.array(self._reduction.rule.actions, object)[self._verdicts.action[rows]],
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
