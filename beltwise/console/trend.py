"""What a line's decisions have cost, stretch by stretch, so that a fault and its cure both show."""

import numpy as np

from beltwise.console.showing.charts import BLUE, Figure, figure, line
from beltwise.detectors.arrays import Floats
from beltwise.stream.evaluation.following import Follower
from beltwise.stream.evaluation.items import places

_MOST_STRETCHES, _SHORTEST_STRETCH = 40, 125


def cost_chart(follower: Follower) -> Figure:
    """By the losses now in force. It is empty while misses are unknown."""
    scored, rule, circumstances = follower.scored(), follower.rule, follower.circumstances
    # The last row and column are for an item without a label, and for an action that the policy no longer has.
    loss = np.full((len(rule.classes) + 1, len(rule.actions) + 1), np.nan)
    if scored.misses_known:
        loss[:-1, :-1] = [[rule.cost_of(name, action) for action in rule.actions] for name in rule.classes]
    costs = loss[scored.truth, places(circumstances.judged, rule.actions)]
    # Stretches begin at fixed items and lengthen by doubling, or every new item would shake the whole curve.
    length = _SHORTEST_STRETCH << (len(costs) // (_SHORTEST_STRETCH * _MOST_STRETCHES)).bit_length()
    starts = np.arange((len(costs) - follower.seen) % length, len(costs), length)
    means = [_mean(costs[start : start + length], circumstances.chance[start : start + length]) for start in starts]
    curve = line(None, starts - len(costs), means, BLUE, shape="hv") | {"mode": "lines+markers", "marker": {"size": 4}}
    return figure([curve], {"title": "Items, from the latest"}, {"title": "Cost an item", "rangemode": "tozero"})


def _mean(costs: Floats, chances: Floats) -> float:
    """A label stands for the items that had its chance of one. While some such have none, the mean is unknown."""
    stratum, known = np.unique(chances, return_inverse=True)[1], ~np.isnan(costs)
    labelled, totals = np.bincount(stratum, known), np.bincount(stratum, np.where(known, costs, 0))
    return float(np.average(totals / labelled, weights=np.bincount(stratum))) if labelled.all() else np.nan
