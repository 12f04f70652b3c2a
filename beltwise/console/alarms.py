"""A machine's recorded scores, and the alarms that any sensitivity would have raised on them."""

from collections import defaultdict
from itertools import pairwise
from typing import Any

import numpy as np

from beltwise.console.rescoring import RawFrames
from beltwise.console.showing.alarms import Trace, alarm_view
from beltwise.detectors.arrays import Bools, Floats, Ints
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
        scores = [trace.score]
        limits = [limit]
        quiet = [monitor.quiet_score if monitor else -np.inf]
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
        view = alarm_view(trace._replace(score=scores[0]), limits, raised, focus)
        return view | {"previewed": 1.0, "sources": sources, "source": source}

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
            monitor = plan.front.monitor if plan.front else None
            blame = blamed(model, plan.front, x)
            frame = np.concatenate([(block.seq or 0) + plan.stride * np.arange(len(block.x)) for block in blocks])
            clock, time = np.repeat(clocks, lengths), np.concatenate(list(map(_times, blocks)))
            trace = Trace(
                frame,
                np.where(np.isnan(time), clock, time),
                clock,
                scores_and_limit(plan, model, x)[0],
                frame + np.repeat(offsets, lengths),
                blame.channel_names,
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
