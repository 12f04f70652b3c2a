"""What a line's decisions have cost, stretch by stretch, so that a fault and its cure both show."""

import numpy as np

from beltwise.console.showing.charts import BLUE, Figure, figure, line
from beltwise.detectors.metrics.confusion import Confusion
from beltwise.stream.evaluation.decided import places
from beltwise.stream.evaluation.following import LineFollower, sampling_weights

_MOST_STRETCHES = 40
_SHORTEST_STRETCH = 125


def cost_chart(follower: LineFollower) -> Figure:
    """By the losses now in force. It is empty while misses are unknown."""
    axes = {"title": "Items, from the latest"}, {"title": "Cost per item", "rangemode": "tozero"}
    if len((rule := follower.rule).classes) < 2:
        return figure([], *axes)
    scored, circumstances = follower.scored(), follower.circumstances
    loss, items = rule.loss_matrix(), len(scored)
    actions = places(circumstances.judged, rule.actions)
    # An action that the policy no longer has is left out, like an item without a label.
    truth = np.where((actions >= 0) & scored.misses_known, scored.truth, -1)

    def cost(rows: slice) -> float:
        weights = sampling_weights(circumstances.chance[rows], truth[rows] >= 0)
        if not np.isclose(weights[truth[rows] >= 0].sum(), len(weights)):  # no label stands for some of the items
            return np.nan
        return Confusion.of(truth[rows], np.maximum(actions[rows], 0), loss.shape, weights).total(loss) / len(weights)

    # Stretches begin at fixed items and lengthen by doubling, or every new item would shake the whole curve.
    length = _SHORTEST_STRETCH << (items // (_SHORTEST_STRETCH * _MOST_STRETCHES)).bit_length()
    starts = np.arange((items - follower.seen) % length, items, length)
    means = [cost(slice(start, start + length)) for start in starts]
    curve = line(None, starts - items, means, BLUE, shape="hv") | {"mode": "lines+markers", "marker": {"size": 4}}
    return figure([curve], *axes)
