import numpy as np

from beltwise import Policy
from beltwise.detectors.decisions.rule import Rule
from beltwise.stream.evaluation.two_class import TwoClassReduction


def test_the_class_to_catch_is_the_one_with_most_at_stake():
    misses = {"bean": 0, "nail": 20, "pea": 1, "stone": 4}
    loss = {name: {"pass": miss, "eject": int(miss == 0)} for name, miss in misses.items()}
    rule = Rule(Policy(loss=loss), list(misses), np.array([0.869, 0.001, 0.08, 0.05]))
    assert TwoClassReduction(rule).name == "stone"
