"""Scoring by event, on cases worked out by counting."""

from collections import Counter

import numpy as np
import pytest

from beltwise import InputError, Policy
from beltwise.detectors.decisions.rule import Rule
from beltwise.stream.datasets.truth import TrueItem, TrueItems
from beltwise.stream.evaluation.decided import Decided
from beltwise.stream.evaluation.events import EventScore
from beltwise.stream.evaluation.matching import Match, MatchGroup
from beltwise.stream.log import Block

LOSS = {"apple": {"jam": 1, "squad": 10}, "grenade": {"jam": 1000, "squad": 100}}
RULE = Rule(Policy(loss=LOSS), ["apple", "grenade"], np.array([0.9, 0.1]))


def scored(truths, decisions, frames, is_alarm=False):
    """A decision is its first frame, its last, its action and, if it was made early, the frame at which it was."""
    first, end, action, last = np.array([(*each, each[1])[:4] for each in decisions], object).reshape(-1, 4).T
    decided = Decided.filled(RULE.classes, np.zeros((len(first), 2)), first=first, last=last, action=action)
    score = EventScore(Counter(frames=frames))
    score.add(
        Match("", [MatchGroup("s", [TrueItem(*each) for each in truths], decided, end.astype(int))]), RULE, is_alarm
    )
    return score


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
    score = scored(truths, decisions, 100)
    assert {name: score.summary(1)[name] for name in expected} == pytest.approx(expected)


def test_an_alarm_rings_from_its_decision_and_recordings_pool():
    one = scored([(10, 29, "fault")], [(11, 34, "squad", 15), (60, 69, "squad", 65)], 100, is_alarm=True)
    other = scored([(0, 9, "fault")], [], 50, is_alarm=True)
    total = (one + other).summary(1)
    assert (total["missed"], total["false_alarms"], total["cost"], total["median_delay_frames"]) == (1, 1, 2, 5)
    assert (total["frame_f1"], total["frame_false_alarm_rate"]) == pytest.approx((30 / 55, 10 / 120))


def test_true_items_join_across_blocks_and_split_by_id(line):
    truth, frames = TrueItems(line().layout.plans), np.zeros((3, 1))
    truth.add(Block(frames, "s", 0), np.array([None, "a", "a"]), np.array([None, 1, 1]))
    truth.add(Block(frames, "s", 3), np.array(["a", "a", None]), np.array([1, 2, None]))
    assert truth.items == {("", "s"): [(1, 3, "a"), (4, 4, "a")]}
    with pytest.raises(InputError, match="start again"):
        truth.add(Block(frames[:1], "s", 0), np.array(["a"], object), None)
