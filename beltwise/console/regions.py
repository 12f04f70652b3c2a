"""What a policy does across any two features."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from beltwise.console.showing.charts import COLOURS, GREY, GROWING_MARGIN, Figure, figure, line, text
from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import InputError, suggestion
from beltwise.detectors.model import Model
from beltwise.detectors.parts.items import describe_items
from beltwise.stream.evaluation.scored import Scored

_GRID = 150  # cells along each axis
_POINTS = 1200  # drawn, of all classes together
_LATEST = 100_000  # of each class; a line no longer has the frames of older items
_RADIUS = np.sqrt(-2 * np.log(0.05))  # of the ellipse that holds 95% of a Gaussian
_NEIGHBOURS, _REACH = 5, 0.06  # whose actions shade a place, and how far from an item that goes, as a part of the axes
_MOST_SEARCHED, _PAIRED = 100, 10  # features; all pairs are tried of those that are best alone
_NEUTRALS = ("#1b2733", "#c8b273", "#6a51a3")  # for actions, and unlike any class's colour
_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "cross", "x", "star", "triangle-down")


def drawable(model: Model | None) -> list[str]:
    if model is None:
        return []
    discrete = set(model.discrete.columns.tolist()) if model.discrete else set()
    return [name for at, name in enumerate(model.features) if at not in discrete]


class Regions:
    """It draws a sample of each class, every item at the mean of its frames.

    With just two features, the shading is the rule itself. With more, two cannot tell what the model will do, so it is
    the action that most of the nearest items get.
    """

    def __init__(self, scored: Scored) -> None:
        if scored.model is None:
            raise InputError("these scores come with no features; give a model of several classes, and its data")
        self._scored, self._model, self.names = scored, scored.model, drawable(scored.model)
        self.is_exact = len(self._model.features) == 2
        rng, items = np.random.default_rng(0), {}
        for k in range(len(scored.classes)):
            own = np.flatnonzero(scored.truth == k)[-_LATEST:]
            chances = (
                None if scored.weights is None or not len(own) else scored.weights[own] / scored.weights[own].sum()
            )
            for row in rng.choice(own, min(len(own), _POINTS // len(scored.classes) + 1), replace=False, p=chances):
                if (frames := scored.frames(str(scored.rows.source[row]), int(scored.rows.item[row]))) is not None:
                    items[row] = frames
        means = [describe_items(frames, np.array([0, len(frames)]), ["mean"], None) for frames in items.values()]
        self._rows = np.array(list(items), int)
        self._means = np.reshape(means, (-1, len(self._model.features)))
        self._length = int(np.median([1, *map(len, items.values())]))

    @cached_property
    def best_pair(self) -> tuple[str, str]:
        """The two in which an item's nearest neighbours are most often of its class. Every class counts alike."""
        if len(self.names) < 2:
            raise InputError("the model has fewer than two features to draw")
        alone = sorted(self.names[:_MOST_SEARCHED], key=lambda name: -self._agreement([name]))
        pairs = [*combinations(alone[:_PAIRED], 2), *((alone[0], name) for name in alone[_PAIRED:])]
        return max(pairs, key=self._agreement)

    def draw(self, rule: Rule, x: str, y: str) -> Figure:
        for name in (x, y):
            if name not in self.names:
                raise InputError(f"{name!r} is not a feature; {suggestion(name, self.names)}")
        if x == y:
            raise InputError("both axes show one feature; choose two")
        rows, points = self._points([x, y])
        if not len(points):
            raise InputError("no labelled item with both features is at hand; choose others, or wait for labels")
        low, high = _bounds(points)
        grid = np.linspace(low, high, _GRID).T
        cells = np.stack(np.meshgrid(*grid), axis=-1).reshape(-1, 2)
        area = self._by_rule(rule, [x, y], cells) if self.is_exact else self._by_neighbours(rule, rows, points, cells)
        data = _areas(rule, area.reshape(_GRID, _GRID), grid)
        for k, name in enumerate(self._scored.classes):
            cloud = points[self._scored.truth[rows] == k]
            data += _cloud(text(name), cloud, COLOURS[k % len(COLOURS)], _SYMBOLS[k % len(_SYMBOLS)])
        axes = [{"title": text(name), "range": ticks[[0, -1]]} for name, ticks in zip((x, y), grid, strict=True)]
        return figure(data, *axes, margin=GROWING_MARGIN)

    def _points(self, names: Sequence[str]) -> tuple[Ints, Floats]:
        """The sampled rows that have these features, and their values."""
        points = self._means[:, list(map(self._model.features.index, names))]
        is_whole = np.isfinite(points).all(axis=1)
        return self._rows[is_whole], points[is_whole]

    def _agreement(self, names: Sequence[str]) -> float:
        rows, points = self._points(names)
        if len(rows) <= _NEIGHBOURS:
            return 0.0
        low, high = _bounds(points)
        # As the eye sees them: classes that only take turns in thin stripes are not told apart.
        seen = (points - low) / (high - low) + np.random.default_rng(0).normal(0, 0.04, points.shape)
        truth = self._scored.truth[rows]
        _, near = map(np.asarray, KDTree(seen).query(seen, _NEIGHBOURS + 1))
        agrees = (truth[near[:, 1:]] == truth[:, None]).mean(axis=1)
        return float((agrees / np.bincount(self._scored.truth[self._rows])[truth]).sum())

    def _by_rule(self, rule: Rule, names: Sequence[str], cells: Floats) -> Ints:
        model, means = self._model, cells[:, [names.index(name) for name in self._model.features]]
        if model.item_features:
            evidence = model.assess_rows(model.rows_like(means))
        else:  # the frames of an item add up, so one of the usual length
            length = min(self._length, 16)
            evidence = model.assess(np.repeat(means, length, axis=0), np.arange(len(means) + 1) * length)
        return np.where(evidence.flags, len(rule.actions), rule.decide(evidence).action)

    def _by_neighbours(self, rule: Rule, rows: Ints, points: Floats, cells: Floats) -> Ints:
        """-1 where no item is near. The nearer an item, the more its action counts."""
        actions, span = rule.decide(self._scored.rows[rows].evidence).action, np.ptp(cells, axis=0)
        distance, near = map(
            np.asarray, KDTree(points / span).query(cells / span, [*range(1, _NEIGHBOURS + 1)][: len(rows)])
        )
        votes = [((actions[near] == at) / (distance + 0.005)).sum(axis=1) for at in range(len(rule.actions))]
        return np.where(distance[:, 0] < _REACH, np.argmax(votes, axis=0), -1)


def _bounds(points: Floats) -> tuple[Floats, Floats]:
    low, high = np.quantile(points, [0.002, 0.998], axis=0)
    margin = np.where(high > low, (high - low) * 0.1, 1)
    return low - margin, high + margin


def _areas(rule: Rule, area: Ints, grid: Floats) -> list[Figure]:
    """An action has a class's colour only if it suits that class alone."""
    names = [*rule.actions, f"novel: {rule.actions[rule.fallback]}"]
    suited = rule.loss.argmin(axis=1)
    areas = []
    for at in np.unique(area[area >= 0]).tolist():
        own = np.flatnonzero(suited == at)
        colour = COLOURS[own[0] % len(COLOURS)] if len(own) == 1 else _NEUTRALS[at % len(_NEUTRALS)]
        colour = GREY if at == len(rule.actions) else colour
        areas.append(
            {"type": "contour", "x": grid[0], "y": grid[1], "z": (area == at).astype(int), "name": text(names[at])}
            | {"contours": {"type": "constraint", "operation": "<", "value": 0.5}, "fillcolor": f"{colour}24"}
            | {"line": {"color": f"{colour}88", "width": 1, "smoothing": 1.3}, "hoverinfo": "skip"}
            | {"showlegend": names[at] not in rule.classes}
        )
    return areas


def _cloud(name: str, points: Floats, colour: str, symbol: str) -> list[Figure]:
    marker: dict[str, Any] = {"color": colour, "symbol": symbol, "size": 5, "opacity": 0.65}
    traces = [{"x": points[:, 0], "y": points[:, 1], "mode": "markers", "marker": marker, "name": name}]
    if len(points) > 2:
        variances, axes = np.linalg.eigh(np.cov(points.T))
        turn = np.linspace(0, 2 * np.pi, 80)
        rim = axes @ (_RADIUS * np.sqrt(abs(variances))[:, None] * [np.cos(turn), np.sin(turn)])
        x, y = rim + points.mean(axis=0)[:, None]
        traces.append(line(None, x, y, colour) | {"hoverinfo": "skip"})
    return traces
