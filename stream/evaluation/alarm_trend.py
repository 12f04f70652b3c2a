"""An alarm frame by frame: its score, its limit, whether it rings, and the channel most to blame."""

import numpy as np

from beltwise.detectors.arrays import Floats, Values
from beltwise.detectors.explain.blame import blamed
from beltwise.detectors.model import Model
from beltwise.stream.evaluation.runner import Runner
from beltwise.stream.log import Block
from beltwise.stream.outputs import Event
from beltwise.stream.pipeline.alarm_watch import ENDS_IN_THE_FRAMES
from beltwise.stream.pipeline.layout import ContextPlan

_NOT_JUDGED: dict[str, Values] = {
    "score": np.array([np.nan]),
    "limit": np.array([np.nan]),
    "ringing": np.array([0]),
    "channel": np.array([None]),
    "actual": np.array([np.nan]),
    "expected": np.array([np.nan]),
}
NO_ROWS = {"source": np.empty(0, object), "frame": np.empty(0, int)} | {n: c[:0] for n, c in _NOT_JUDGED.items()}


def scores_and_limit(plan: ContextPlan, model: Model, frames: Floats) -> tuple[Floats, float]:
    """Of frames as the segmenter gets them. One that cannot be judged has NaN."""
    evidence = model.assess(frames[:, : len(model.features)])
    score, limit = evidence.anomaly_score, model.novelty.limit
    if plan.rule.policy.target and (threshold := plan.rule.threshold):
        score, limit = plan.rule.alarm_scores(evidence), threshold.value
    return np.where(score > -np.inf, score, np.nan), limit


class AlarmTrend:
    """It listens to a runner's pipeline. With windows, a row has the values of the last one that was complete."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._latest: dict[str, dict[str, Values]] = {}
        """By source: its last row."""
        self._ends: list[Event] = []
        self._numbers = np.empty(0, int)
        """The raw frames that complete the judged ones of the present block."""
        self._judged: dict[str, Values] = {}
        runner.pipeline.tap(self._judge)
        runner.listeners.append(lambda event: self._ends.append(event) if event.event == "ended" else None)

    def of(self, block: Block) -> dict[str, Values]:
        """Process a block, and give a row for each of its frames."""
        self._ends.clear()
        raised = [last for batch in self._runner.process([block]) for last in batch.last.tolist()]
        cleared = [event.detail["last"] for event in self._ends if event.detail["reason"] in ENDS_IN_THE_FRAMES]
        latest = self._latest.get(block.source, _NOT_JUDGED)
        if len(cleared) < len(self._ends):  # a restart or a change of context, which comes before the block
            latest = _NOT_JUDGED
        changes = np.searchsorted(raised, self._numbers, "right") - np.searchsorted(cleared, self._numbers)
        judged = self._judged | {"ringing": latest["ringing"] + changes}
        stop = self._runner.pipeline.state.sources[block.source].expected or 0
        frames = np.arange(stop - len(block.x), stop)
        rows = self._numbers.searchsorted(frames, "right")
        columns = {name: np.concatenate([latest[name], judged[name]])[rows] for name in latest}
        self._latest[block.source] = {name: column[-1:].copy() for name, column in columns.items()}
        return {"source": np.array([block.source], object).repeat(len(frames)), "frame": frames} | columns

    def _judge(self, features: Block, plan: ContextPlan, model: Model) -> None:
        count = len(features.x)
        self._numbers = (features.seq or 0) + plan.stride * np.arange(1, count + 1) - 1
        score, limit = scores_and_limit(plan, model, features.x)
        blame = blamed(model, plan.front, features.x)
        is_named = blame.channel[:, 0] >= 0
        self._judged = {
            "score": score,
            "limit": np.full(count, limit),
            "channel": blame.channel_names[:, 0],
            "actual": np.where(is_named, blame.actual[:, 0], np.nan),
            "expected": np.where(is_named, blame.expected[:, 0], np.nan),
        }
