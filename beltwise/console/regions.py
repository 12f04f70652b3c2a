"""What a policy does across any two features, with the others marginalised."""

from typing import Any

import numpy as np

from beltwise.console.showing.charts import COLOURS, GREY, Figure, figure, line, text
from beltwise.detectors.arrays import Floats
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import InputError, suggestion
from beltwise.detectors.model import Model
from beltwise.detectors.parts.items import describe_items
from beltwise.stream.evaluation.scored import Scored

_GRID = 150  # cells along each axis
_POINTS = 1200  # drawn, of all classes together
_LATEST = 100_000  # of each class; a line no longer has the frames of older items
_RADIUS = np.sqrt(-2 * np.log(0.05))  # of the ellipse that holds 95% of a Gaussian
_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "cross", "x", "star", "triangle-down")


def drawable(model: Model | None) -> list[str]:
    if model is None:
        return []
    discrete = set(model.discrete.columns.tolist()) if model.discrete else set()
    return [name for at, name in enumerate(model.features) if at not in discrete]


class Regions:
    """It draws a sample of each class, every item at the mean of its frames."""

    def __init__(self, scored: Scored) -> None:
        if scored.model is None:
            raise InputError("a file of scores has no features; give a model and its data")
        self._model, self._classes, self._names = scored.model, scored.classes, drawable(scored.model)
        self._means: list[Floats] = []
        lengths = [1]
        rng = np.random.default_rng(0)
        for k in range(len(scored.classes)):
            own = np.flatnonzero(scored.truth == k)[-_LATEST:]
            chances = (
                None if scored.weights is None or not len(own) else scored.weights[own] / scored.weights[own].sum()
            )
            rows = rng.choice(own, min(len(own), _POINTS // len(scored.classes) + 1), replace=False, p=chances)
            found = (scored.frames(scored.rows.source[row], int(scored.rows.item[row])) for row in rows.tolist())
            items = [frames for frames in found if frames is not None]
            means = [describe_items(frames, np.array([0, len(frames)]), ["mean"], None) for frames in items]
            self._means.append(np.reshape(means, (-1, len(self._model.features))))
            lengths += map(len, items)
        self._length = int(np.median(lengths))

    def draw(self, rule: Rule, x: str, y: str) -> Figure:
        for name in (x, y):
            if name not in self._names:
                raise InputError(f"{name!r} is not a feature; {suggestion(name, self._names)}")
        if x == y:
            raise InputError("both axes show one feature; choose two")
        columns = [self._model.features.index(name) for name in (x, y)]
        clouds = [means[:, columns][np.isfinite(means[:, columns]).all(axis=1)] for means in self._means]
        if not len(points := np.concatenate(clouds)):
            raise InputError("no labelled item with both features is at hand; choose others, or wait for labels")
        low, high = np.quantile(points, [0.002, 0.998], axis=0)
        margin = np.where(high > low, (high - low) * 0.1, 1)
        grid = np.linspace(low - margin, high + margin, _GRID).T
        data = self._areas(rule, columns, grid)
        for k, (name, cloud) in enumerate(zip(self._classes, clouds, strict=True)):
            data += _cloud(text(name), cloud, COLOURS[k % len(COLOURS)], _SYMBOLS[k % len(_SYMBOLS)])
        axes = [{"title": text(name), "range": ticks[[0, -1]]} for name, ticks in zip((x, y), grid, strict=True)]
        return figure(data, *axes, margin={"l": 58, "r": 14, "t": 22, "b": 38})  # it grows with the legend

    def _areas(self, rule: Rule, columns: list[int], grid: Floats) -> list[Figure]:
        model, means = self._model, np.full((_GRID**2, len(self._model.features)), np.nan)
        means[:, columns] = np.stack(np.meshgrid(*grid), axis=-1).reshape(-1, 2)
        if model.item_features:
            evidence = model.assess_rows(model.rows_like(means))
        else:  # the frames of an item add up, so one of the usual length
            length = min(self._length, 16)
            evidence = model.assess(np.repeat(means, length, axis=0), np.arange(len(means) + 1) * length)
        area = np.where(evidence.flags, len(rule.actions), rule.decide(evidence).action).reshape(_GRID, _GRID)
        names = [*rule.actions, f"novel: {rule.actions[rule.fallback]}"]
        suits = {action: k for k, action in reversed(list(enumerate(rule.loss.argmin(axis=1).tolist())))}
        areas = []
        for at in np.unique(area).tolist():
            colour = GREY if at == len(rule.actions) else COLOURS[suits.get(at, len(rule.classes) + at) % len(COLOURS)]
            areas.append(
                {"type": "contour", "x": grid[0], "y": grid[1], "z": (area == at).astype(int), "name": text(names[at])}
                | {"contours": {"type": "constraint", "operation": "<", "value": 0.5}, "fillcolor": f"{colour}24"}
                | {"line": {"color": f"{colour}88", "width": 1, "smoothing": 1.3}, "hoverinfo": "skip"}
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
