"""What decisions cost: the confusion table of some items, times the loss matrix of a rule."""

from collections.abc import Mapping

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.decisions.rule import Evidence, Rule
from beltwise.detectors.metrics.confusion import Confusion


def total_cost(rule: Rule, confusion: Mapping[tuple[str, str], int]) -> float:
    """Of items that are counted by label and action. Neither need be one that the rule knows."""
    return float(sum(count * rule.cost_of(label, action) for (label, action), count in confusion.items()))


def cost_per_item(rule: Rule, scores: Floats, truth: Ints, weights: Floats) -> float:
    """Of deciding on these scores, none flagged. Each class that is present counts by its prior."""
    actions = rule.decide(Evidence(scores, np.zeros(len(scores)), np.zeros(len(scores), np.uint8))).action
    loss = rule.loss_matrix()
    weights = weights * rule.priors[truth] / np.bincount(truth, weights)[truth]
    return Confusion.of(truth, actions, loss.shape, weights).total(loss) / float(weights.sum() or 1)
