"""A machine's recorded scores, and the alarms that any sensitivity would have raised on them."""

from collections import defaultdict
from datetime import datetime
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from beltwise.console.rescoring import RawFrames
from beltwise.console.showing.charts import BLUE, GREY, INK, VERMILION, Figure, figure, line, text
from beltwise.detectors.arrays import Bools, Floats, Ints, Values
from beltwise.detectors.explain.blame import blamed
from beltwise.detectors.model import Model
from beltwise.detectors.parts.items import runs
from beltwise.detectors.segmenters.alarm import ByAlarm
from beltwise.stream.evaluation.alarm_trend import scores_and_limit
from beltwise.stream.log import Block
from beltwise.stream.pipeline.layout import ContextPlan
from beltwise.stream.pipeline.pipeline import Pipeline
from beltwise.stream.stamps import seconds_of

_FRAMES_KEPT, _LEAST_KEPT = 500_000, 2000
"""Of all sources together, and of each."""
_NUMBERS_KEPT = 8_000_000
"""Of raw readings. A machine of many channels keeps fewer frames for the preview."""
_BLOCKS_UNJUDGED, _NUMBERS_UNJUDGED = 2000, 1 << 20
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


class ScoreHistory:
    """It listens to a pipeline's tap. With `keeps_all` it forgets nothing, as suits a recording."""

    def __init__(self, keeps_all: bool = False) -> None:
        self._keeps_all = keeps_all
        self._traces: dict[str, list[Trace]] = {}
        self._setups: dict[str, tuple[ContextPlan, Model]] = {}
        self._unjudged: dict[str, list[tuple[Block, float, int]]] = {}
        self._blocks = self._numbers = 0
        self._raw: defaultdict[str, RawFrames] = defaultdict(RawFrames)

    def listen_to(self, pipeline: Pipeline) -> None:
        came: list[Block] = []

        def hear(features: Block, plan: ContextPlan, model: Model) -> None:
            block, offset = came.pop(), 0
            if plan.front and plan.front.monitor:
                most = min(_FRAMES_KEPT, _NUMBERS_KEPT // block.x.shape[1])
                raw = self._raw[block.source]
                offset = raw.add(block, None if self._keeps_all else max(most // len(self._raw), _LEAST_KEPT))
            self._hear(features, plan, model, pipeline.state.clock, offset)

        pipeline.tap(hear, came.append)

    def _hear(self, features: Block, plan: ContextPlan, model: Model, clock: float, offset: int) -> None:
        if not (plan.segmenting.items_are_faults and len(features.x)):
            return
        if self._setups.get(features.source, (plan, model)) != (plan, model):
            self._judge()
            if features.source in self._raw:
                self._raw[features.source].end_runs()
        self._setups[features.source] = plan, model
        self._unjudged.setdefault(features.source, []).append((features, clock, offset))
        self._blocks, self._numbers = self._blocks + 1, self._numbers + features.x.size
        if self._blocks > _BLOCKS_UNJUDGED or self._numbers > _NUMBERS_UNJUDGED:
            self._judge()

    def view(self, source: str | None, rates: list[float], focus: tuple[int, float | None] | None) -> dict[str, Any]:
        """Until a preview is done, it gives only the share that is `previewed`, and should soon be asked again.

        Args:
            rates: The sensitivity in force, then any that a draft has. None at all, without a monitor.
            focus: An alarm to look at closely, by its first frame and the clock when it was raised.
        """
        self._judge()
        if not (sources := list(self._traces)):
            return {"sources": [], "previewed": 1.0}
        source = source if source in sources else sources[0]
        trace, (plan, model) = self._trace(source), self._setups[source]
        monitor = plan.front.monitor if plan.front else None
        _, limit = scores_and_limit(plan, model, np.empty((0, len(model.features))))
        scores, limits, quiet = [trace.score], [limit], [monitor.quiet_score if monitor else -np.inf]
        if monitor and rates:
            if self._keeps_all and rates[0] != monitor.settings.false_alarm_rate:  # saved since it was played
                scores = []
            raw = self._raw[source]
            rescorings = [raw.rescoring(plan, model, rate) for rate in rates[len(scores) :]]
            if (previewed := min(map(raw.share_done, rescorings), default=1.0)) < 1:
                return {"previewed": previewed}
            scores += [each.at(trace.place, trace.score) for each in rescorings]
            limits += [limit * monitor.limit_for(rate) / monitor.limit_for(rates[0]) for rate in rates[1:]]
            quiet = list(map(monitor.settings.quiet_at, rates))
        assert isinstance(plan.segmenting, ByAlarm)
        raised = [alarms_of(each > limit, each < own, plan.segmenting) for each, own in zip(scores, quiet, strict=True)]
        trace = trace._replace(score=scores[0])
        shown, chosen = _in_focus(trace, raised, focus)
        axis = _Axis(trace)
        return {
            "previewed": 1.0,
            "sources": sources,
            "source": source,
            "frames": len(trace.frame),
            "counts": [len(each) for each in raised],
            "ringing": [np.diff(each).sum() / max(len(trace.frame), 1) for each in raised],
            "alarms": _listed(trace, raised, axis),
            "chart": _score_chart(trace, shown, limits, raised, axis),
            "channels": [_channel_chart(trace, shown, name, axis) for name in _culprits(trace, chosen)],
        }

    def _trace(self, source: str) -> Trace:
        most = None if self._keeps_all else -max(_FRAMES_KEPT // len(self._traces), _LEAST_KEPT)
        if len(parts := self._traces[source]) > 1:
            parts[:] = [Trace._make(np.concatenate(column)[most:] for column in zip(*parts, strict=True))]
        return parts[0]

    def _judge(self) -> None:
        """Many small blocks at once."""
        for source, heard in self._unjudged.items():
            plan, model = self._setups[source]
            blocks, clocks, offsets = zip(*heard, strict=True)
            x, lengths = np.concatenate([block.x for block in blocks]), [len(block.x) for block in blocks]
            monitor, blame = plan.front.monitor if plan.front else None, blamed(model, plan.front, x)
            frame = np.concatenate([(block.seq or 0) + plan.stride * np.arange(len(block.x)) for block in blocks])
            clock, time = np.repeat(clocks, lengths), np.concatenate(list(map(_times, blocks)))
            trace = Trace(
                frame,
                np.where(np.isnan(time), clock, time),
                clock,
                scores_and_limit(plan, model, x)[0],
                frame + np.repeat(offsets, lengths),
                np.array([*blame.names, None], object)[blame.channel],
                blame.actual,
                blame.expected,
            )
            is_judged = blame.channel[:, 0] >= 0 if monitor else ~np.isnan(trace.score)
            if is_judged.any():
                self._traces.setdefault(source, []).append(Trace._make(column[is_judged] for column in trace))
            if not self._keeps_all and len(self._traces.get(source, ())) > 16:
                self._trace(source)
        self._unjudged, self._blocks, self._numbers = {}, 0, 0


def alarms_of(is_abnormal: Bools, is_quiet: Bools, settings: ByAlarm) -> Ints:
    """(alarms, 2): each one's first row, and the row after its last abnormal one."""
    segmenter, alarms, is_ringing = settings.start(), list[list[int]](), False
    for start, stop in pairwise(runs(is_abnormal, len(is_abnormal)).tolist()):
        if not is_abnormal[start]:
            segmenter.note_normal(is_quiet[start:stop], settings)
            is_ringing &= segmenter.calm < segmenter.off_delay(settings)
            continue
        segmenter.note_abnormal(settings)
        if is_ringing:
            alarms[-1][1] = stop
        elif is_ringing := stop - start >= settings.min_frames:
            alarms.append([start, stop])
    return np.array(alarms, np.int64).reshape(-1, 2)


def _times(block: Block) -> Floats:
    times = block.time if isinstance(block.time, list) else [block.time]
    return np.broadcast_to(np.array(list(map(seconds_of, times)), float), len(block.x))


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
            "peak": trace.score[start:stop].max(),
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
