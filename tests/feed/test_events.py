"""Scoring by event, on cases worked out by counting."""

import numpy as np
import pytest

from beltwise import InputError, Policy
from beltwise.detectors.decisions.rule import Rule
from beltwise.stream.events import EventScore, Span, TrueSpans

LOSS = {"apple": {"jam": 1, "squad": 10}, "grenade": {"jam": 1000, "squad": 100}}
RULE = Rule(Policy(loss=LOSS), ["apple", "grenade"], np.array([0.9, 0.1]))


@pytest.mark.parametrize(
    ("truths", "decisions", "expected"),
    [
        ([(0, 4, "grenade")], [(1, 5, "squad", 3)], {"found_once": 1, "cost": 100, "median_delay_frames": 3}),
        ([(0, 4, "grenade")], [], {"missed": 1, "cost": 1000, "frame_errors": 5}),
        ([(0, 9, "grenade")], [(0, 6, "squad"), (7, 9, "jam")], {"split": 1, "phantoms": 0, "cost": 101}),
        ([(0, 5, "apple"), (6, 9, "grenade")], [(0, 9, "jam")], {"found_once": 1, "merged": 1, "cost": 1001}),
        ([], [(0, 4, "squad"), (7, 9, "jam")], {"phantoms": 2, "false_alarms_an_hour": 36, "cost": 11}),
    ],
)
def test_each_kind_of_mistake_is_counted_and_charged(truths, decisions, expected):
    score = EventScore(RULE)
    score.add([Span(*each) for each in truths], [Span(*each) for each in decisions], 100)
    assert {name: score.summary(1)[name] for name in expected} == pytest.approx(expected)


def test_an_alarm_rings_from_its_decision_and_recordings_pool():
    one, other = EventScore(RULE, is_alarm=True), EventScore(RULE, is_alarm=True)
    one.add([Span(10, 29, "fault")], [Span(11, 34, "squad", 15), Span(60, 69, "squad", 65)], 100)
    other.add([Span(0, 9, "fault")], [], 50)
    total = (one + other).summary(1)
    assert (total["missed"], total["false_alarms"], total["cost"], total["median_delay_frames"]) == (1, 1, 2, 5)
    assert (total["frame_f1"], total["frame_false_alarm_rate"]) == pytest.approx((30 / 55, 10 / 120))


def test_true_items_join_across_blocks_and_split_by_id():
    truth = TrueSpans({"0"})
    truth.add("s", 0, np.array(["0", "a", "a"], object), np.array([None, 1, 1]))
    truth.add("s", 3, np.array(["a", "a", None], object), np.array([1, 2, None]))
    assert truth.spans == {"s": [Span(1, 3, "a"), Span(4, 4, "a")]}
    with pytest.raises(InputError, match="start again"):
        truth.add("s", 0, np.array(["a"], object), None)
