"""A source's scores and alarms, as the charts and the list of the page."""

from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from beltwise.console.showing.charts import BLUE, GREY, INK, VERMILION, Figure, figure, line, text
from beltwise.detectors.arrays import Bools, Floats, Ints, Values

_POINTS, _CHANNELS_DRAWN, _ALARMS_LISTED = 600, 3, 100
_LEAST_CONTEXT = 60
"""Frames that are drawn on each side of one alarm."""


class Trace(NamedTuple):
    """A source's judged frames. The last three are (frames, places), the channel most to blame first."""

    frame: Ints
    time: Floats
    """The sender's own, or else the line's clock."""
    clock: Floats
    score: Floats
    place: Ints
    """Among the source's `RawFrames`."""
    channel: Values
    actual: Floats
    expected: Floats


def alarm_view(
    trace: Trace, limits: list[float], raised: list[Ints], focus: tuple[int, float | None] | None
) -> dict[str, Any]:
    """`limits` and `raised` are of the sensitivity in force, and then of any that a draft has."""
    shown, chosen = _in_focus(trace, raised, focus)
    axis = _Axis(trace)
    return {
        "frames": len(trace.frame),
        "counts": [len(each) for each in raised],
        "ringing": [np.diff(each).sum() / max(len(trace.frame), 1) for each in raised],
        "alarms": _listed(trace, raised, axis),
        "chart": _score_chart(trace, shown, limits, raised, axis),
        "channels": [_channel_chart(trace, shown, name, axis) for name in _culprits(trace, chosen)],
    }


class _Axis:
    """Dates, where the frames have times of their own that are such. Otherwise the frames are counted."""

    def __init__(self, trace: Trace) -> None:
        steps = np.diff(trace.time)
        is_spread = len(steps) > 0 and (steps >= 0).all() and (steps > 0).mean() > 0.01
        self.has_dates = bool(is_spread and trace.time[0] > 1e8 and trace.time[-1] < 1e10)
        is_numbered = (np.diff(trace.frame) > 0).all()
        self._places = trace.time if self.has_dates else trace.frame if is_numbered else np.arange(len(trace.frame))

    def at(self, rows: Any) -> list[Any]:
        places = self._places[rows].tolist()
        return (
            [datetime.fromtimestamp(each).isoformat(" ", "milliseconds") for each in places]
            if self.has_dates
            else places
        )

    def over(self, rows: range) -> Figure:
        return {"title": "" if self.has_dates else "Frame", "range": self.at([rows[0], rows[-1]])}


def _in_focus(trace: Trace, raised: list[Ints], focus: tuple[int, float | None] | None) -> tuple[range, range]:
    """The rows to draw, and those whose blame counts: of the alarm in focus, or else of the latest."""
    everything, spans = range(len(trace.frame)), np.concatenate(raised[::-1])
    if focus is not None:
        first, clock = focus
        if len(rows := np.flatnonzero((trace.frame == first) & ~(trace.clock > (clock or np.inf)))):
            start = rows[-1]
            stop = max(spans[(spans[:, 0] <= start) & (start < spans[:, 1]), 1], default=start + _LEAST_CONTEXT)
            around = max(stop - start, _LEAST_CONTEXT)
            return everything[max(start - around, 0) : stop + around], everything[start:stop]
    return everything, range(*raised[-1][-1]) if len(raised[-1]) else everything[:0]


def _culprits(trace: Trace, rows: range) -> list[str]:
    """Those that are blamed on a fair part of these rows, the most blamed first."""
    channels = trace.channel[rows.start : rows.stop : len(rows) // _POINTS + 1]
    votes: dict[str, float] = {}
    for place, names in enumerate(channels.T.tolist(), 1):
        for name in filter(None, names):
            votes[name] = votes.get(name, 0) + 1 / place
    ranked = sorted(votes, key=votes.__getitem__, reverse=True)[:_CHANNELS_DRAWN]
    return [name for name in ranked if votes[name] > votes[ranked[0]] / 3]


def _listed(trace: Trace, raised: list[Ints], axis: _Axis) -> list[dict[str, Any]]:
    """The latest first. With a draft, each says whether the draft adds it, keeps it or drops it."""

    def overlaps(own: Ints, others: Ints) -> Bools:
        return others[:, 0].searchsorted(own[:, 1]) > others[:, 1].searchsorted(own[:, 0], "right")

    now, draft = raised[0], raised[-1]
    spans = np.concatenate([draft, dropped := now[~overlaps(now, draft)]])
    fates = [*np.where(overlaps(draft, now), "kept", "added").tolist(), *["dropped"] * len(dropped)]
    return [
        {
            "first": trace.frame[start],
            "clock": trace.clock[start],
            "began": trace.time[start] if axis.has_dates else None,
            "frames": stop - start,
            "channels": _culprits(trace, range(start, stop)),
            "fate": fates[at],
        }
        for at in np.argsort(-spans[:, 0])[:_ALARMS_LISTED]
        for start, stop in [spans[at]]
    ]


def _score_chart(trace: Trace, shown: range, limits: list[float], raised: list[Ints], axis: _Axis) -> Figure:
    """Where frames are many, each point is the highest of several."""
    starts = np.arange(shown.start, shown.stop, len(shown) // _POINTS + 1)
    peaks, ends = np.maximum.reduceat(trace.score[: shown.stop], starts), axis.at([shown[0], shown[-1]])
    is_log = limits[0] > 0 and peaks.min() >= 0
    drawn = np.clip(peaks, min(limits) / 100, max(limits) * 1e4) if is_log else peaks
    data = [
        line(None, axis.at(starts), drawn, BLUE, width=1.3),
        line("limit", ends, limits[:1] * 2, INK, dash="dash"),
    ]
    data += [line("new limit", ends, [limit] * 2, VERMILION, dash="dash") for limit in limits[1:]]
    spans = raised[-1][(raised[-1][:, 1] > shown.start) & (raised[-1][:, 0] < shown.stop)][-_POINTS:]
    rings = [place for start, stop in spans for place in (*axis.at([start, stop - 1]), None)]
    height = max(drawn.max(), *limits) * 2 if is_log else max(drawn.max(), *limits)
    marks = line("alarm", rings, [height] * len(rings), VERMILION, width=7)
    data.append(marks | {"mode": "lines+markers", "marker": {"symbol": "square", "size": 7}})
    y = {"title": "Score"} | ({"type": "log", "dtick": 1} if is_log else {})
    return figure(data, axis.over(shown), y)


def _channel_chart(trace: Trace, shown: range, name: str, axis: _Axis) -> dict[str, Any]:
    """A channel's values are known for the frames in which it is among the most to blame.

    Where those are many, each point is the furthest of several from what was expected, so that no short fault is lost.
    """
    rows, places = np.nonzero(trace.channel[shown.start : shown.stop] == name)
    rows += shown.start
    gaps = np.nan_to_num(abs(trace.actual[rows, places] - trace.expected[rows, places]))
    step = len(rows) // _POINTS + 1
    furthest = [start + gaps[start : start + step].argmax() for start in range(0, len(rows), step)]
    rows, places = rows[furthest], places[furthest]
    dots = {"mode": "markers", "marker": {"size": 4}}
    data = [
        line(what, axis.at(rows), values[rows, places], colour) | dots
        for what, values, colour in (("actual", trace.actual, VERMILION), ("expected", trace.expected, GREY))
    ]
    return {"name": name, "chart": figure(data, axis.over(shown), {"title": text(name)})}
