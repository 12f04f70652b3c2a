"""Plotly figures as plain values, for the console and the reports alike."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files
from typing import Any, TypeAlias

import numpy as np
from scipy.special import ndtri

from beltwise.detectors.arrays import Floats
from beltwise.detectors.metrics.detection import bayes_error, reliability
from beltwise.detectors.metrics.trials import Trials
from beltwise.stream.evaluation.figures import TwoWay

Figure: TypeAlias = dict[str, Any]

PLOTLY = files("plotly") / "package_data" / "plotly.min.js"
# Okabe and Ito's colours, which colour-blind people can tell apart.
COLOURS = BLUE, VERMILION, *_ = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a6f00"
INK, GREY = "#1b2733", "#7b8794"
GROWING_MARGIN = {"l": 58, "r": 14, "t": 22, "b": 38}
"""It grows with a long legend, or with long names."""
_BINS, _THRESHOLDS, _CURVE_POINTS = 56, 141, 240  # what a chart of half a screen can show
_WIDEST_RATIO = 35.0  # odds of 1e15, beyond any threshold that costs and priors are likely to give
_LOG_SPAN = 15  # costs that differ by more than this factor get a logarithmic axis
_DET_TICKS = np.array([1e-6, 1e-4, 1e-3, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95])


def text(name: str) -> str:
    """Plotly reads tags in its labels, and a user's name must stay text."""
    return escape(name, quote=False).replace("%{", "%&#123;")


def figure(data: list[Figure], x: Figure, y: Figure, **layout: Any) -> Figure:
    def axis(own: Figure) -> Figure:
        style = {"gridcolor": "#e9edf1", "zeroline": False, "fixedrange": True, "linecolor": "#c9d1d9"}
        return style | own | {"title": {"text": own["title"], "standoff": 6, "font": {"size": 11.5}}}

    style = {
        "margin": GROWING_MARGIN | {"autoexpand": False},
        "font": {"family": "system-ui, sans-serif", "size": 11, "color": "#46535f"},
        "legend": {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom", "itemclick": False},
    }
    return {"data": data, "layout": style | {"xaxis": axis(x), "yaxis": axis(y)} | layout}


def line(name: str | None, x: Any, y: Any, colour: str, **style: Any) -> Figure:
    stroke = {"color": colour, "width": 2} | style
    return {"x": x, "y": y, "mode": "lines", "line": stroke, "name": name or "", "showlegend": name is not None}


def _dot(name: str, x: Any, y: Any, colour: str, symbol: str) -> Figure:
    marker = {"color": colour, "size": 11, "symbol": symbol, "line": {"color": "white", "width": 1.5}}
    return {"x": [x], "y": [y], "mode": "markers", "marker": marker, "name": name, "cliponaxis": False}


def _mark(threshold: float | None) -> list[Figure]:
    """The console places this, and a `_point`, by the axes' ranges and the margins, so those must be fixed."""
    stroke = {"color": INK, "width": 1.5, "dash": "dash"}
    shape = {"type": "line", "x0": threshold, "x1": threshold, "yref": "paper", "y0": 0, "y1": 1, "line": stroke}
    return [] if threshold is None or not np.isfinite(threshold) else [shape]


def _point(x: float, y: float) -> list[Figure]:
    place = {
        "xanchor": x,
        "yanchor": y,
        "xsizemode": "pixel",
        "ysizemode": "pixel",
        "x0": -6,
        "x1": 6,
        "y0": -6,
        "y1": 6,
    }
    look = {"type": "circle", "fillcolor": VERMILION, "line": {"color": "white", "width": 1.5}}
    return [place | look] if np.isfinite([x, y]).all() else []


def cost_by_class(classes: Sequence[str], costs: dict[str, Floats]) -> Figure:
    """For a policy that no one threshold describes. The last of the `costs` is the one that counts."""
    names, colours = list(map(text, classes)), (GREY, BLUE)[-len(costs) :]
    bars = [
        {"type": "bar", "x": names, "y": values, "name": name, "marker": {"color": colour}}
        for (name, values), colour in zip(costs.items(), colours, strict=True)
    ]
    x = {"title": "", "type": "category", "automargin": True}
    return figure(bars, x, {"title": "Cost per item", "rangemode": "tozero"}, margin=GROWING_MARGIN)


class ScoreCharts:
    """Whatever does not depend on the policy is worked out once. `names` are of the others and the target."""

    def __init__(self, trials: Trials, names: Sequence[str], are_ratios: bool = True) -> None:
        self._trials, self._names = trials, list(map(text, names))
        self._axis = {"title": f"Score for {self._names[1]} (log-likelihood ratio)" if are_ratios else "Score"}
        low, high = _span(trials)
        if are_ratios:  # long tails would squeeze the part where thresholds lie
            medians = [
                abs(side.scores[len(side.scores) // 2]) for side in (trials.targets, trials.others) if side.total
            ]
            reach = max(_WIDEST_RATIO, 2 * min(medians, default=0))
            low, high = max(low, -reach), min(high, reach)
        self._edges, self._thresholds = np.linspace(low, high, _BINS + 1), np.linspace(low, high, _THRESHOLDS)
        self._confusion, self._curve = trials.confusion(self._thresholds), trials.curve(_CURVE_POINTS)

    def histogram(self, threshold: float | None) -> Figure:
        """The end bins hold all that lies beyond, but for infinite scores, which stand for flagged items."""
        centres, bars = (self._edges[1:] + self._edges[:-1]) / 2, []
        for name, side, colour in zip(self._names, (self._trials.others, self._trials.targets), COLOURS, strict=False):
            counts = np.diff(side.below([np.finfo(float).min, *self._edges[1:-1], np.inf]))
            bars.append({"type": "bar", "x": centres, "y": counts, "name": name, "marker": {"color": colour}})
        y = {"title": "Items", "type": "log", "dtick": 1}
        bars = [bar | {"opacity": 0.72} for bar in bars]
        return figure(bars, self._along(threshold), y, barmode="overlay", bargap=0.08, shapes=_mark(threshold))

    def cost(self, choice: TwoWay, threshold: float | None, best: float | None) -> Figure:
        value, low, high = self._confusion.mean(choice.loss, choice.priors)
        is_log = bool(0 < _LOG_SPAN * value.min() < value.max())
        x, low = self._thresholds, np.maximum(low, value.min() / 4) if is_log else low
        band = line("95% interval", np.append(x, x[::-1]), np.append(high, low[::-1]), BLUE, width=0)
        data = [band | {"fill": "toself", "fillcolor": "#0072b229", "hoverinfo": "skip"}, line(None, x, value, BLUE)]
        if best is not None and x[0] <= best <= x[-1]:
            _, miss, false_alarm = self._trials.at(best)
            least = choice.priors @ (choice.loss * [[1 - false_alarm, false_alarm], [miss, 1 - miss]]).sum(axis=1)
            data.append(_dot("best on these items", best, least, VERMILION, "diamond"))
        y = {"title": "Cost per item"} | ({"type": "log", "dtick": 1} if is_log else {"rangemode": "tozero"})
        return figure(data, self._along(threshold), y, shapes=_mark(threshold))

    def det(self, miss: float, false_alarm: float) -> Figure:
        """A rate of 0 has no place on these axes, and is drawn at their edge."""
        curve, places, axes = self._curve, [], []
        for title, rates, point in (("False alarms", curve.false_alarm, false_alarm), ("Misses", curve.miss, miss)):
            floor = min(max(rates[rates > 0].min(initial=1) / 2, 3e-5), 0.005, point if point > 0 else 1)
            places.append(ndtri(np.clip(np.append(rates, point), floor, 0.99)))
            ticks = {"tickvals": ndtri(_DET_TICKS), "ticktext": [f"{100 * tick:g}%" for tick in _DET_TICKS]}
            axes.append(
                {
                    "title": title,
                    "tickangle": 0,
                    "range": [ndtri(floor) - 0.1, np.fmax(0.6, places[-1][-1] + 0.2)],
                    **ticks,
                }
            )
        (x, y), pairs = places, zip(curve.false_alarm, curve.miss, strict=True)
        said = {"text": [f"{pair[0]:.3%} false alarms, {pair[1]:.3%} misses" for pair in pairs], "hoverinfo": "text"}
        # The point is a shape, which the console can move without drawing the curve again.
        shapes = _point(x[-1], y[-1])
        keys = [_dot("this policy", None, None, VERMILION, "circle")] if shapes else []
        return figure([line(None, x[:-1], y[:-1], BLUE) | said, *keys], axes[0], axes[1], shapes=shapes)

    def roc(self) -> Figure:
        curve, hull = self._curve, self._trials.hull
        data = [
            line("ROC", curve.false_alarm, 1 - curve.miss, BLUE),
            line("convex hull", hull.false_alarm, 1 - hull.miss, VERMILION, dash="dot"),
        ]
        return figure(data, {"title": "False alarms", "tickformat": ".0%"}, {"title": "Detected", "tickformat": ".0%"})

    def bayes_error(self) -> Figure:
        log_odds = np.linspace(-8, 8, 161)
        actual, least = bayes_error(self._trials, log_odds)
        data = [line("actual", log_odds, actual, BLUE), line("minimum", log_odds, least, VERMILION, dash="dot")]
        return figure(data, {"title": "Prior log odds"}, {"title": "Normalised DCF", "range": [0, 1.2]})

    def reliability(self) -> Figure:
        bins = reliability(self._trials)
        found = line(None, bins.predicted, bins.observed, BLUE) | {"mode": "lines+markers"}
        ideal = line("calibrated", [0, 1], [0, 1], GREY, dash="dot")
        return figure([ideal, found], {"title": "Posterior of the target"}, {"title": "Share that were targets"})

    def _along(self, threshold: float | None) -> Figure:
        """The axis of scores, made wider if the threshold lies beyond them."""
        low, high = self._edges[[0, -1]]
        if threshold is not None and np.isfinite(threshold):
            margin = (high - low) / 50
            low, high = min(low, threshold - margin), max(high, threshold + margin)
        return self._axis | {"range": [low, high]}


def _span(trials: Trials) -> tuple[float, float]:
    ends: list[Floats] = [
        np.quantile(finite, [0.001, 0.999], method="nearest")
        for side in (trials.targets, trials.others)
        if len(finite := side.scores[abs(side.scores) < 1e100])
    ]
    low, high = (np.min(ends), np.max(ends)) if ends else (0.0, 0.0)
    margin = (high - low) / 50 or max(abs(high), 1.0)
    return float(low - margin), float(high + margin)
