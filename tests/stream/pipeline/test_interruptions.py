"""An object gets one decision, whatever interrupts it, and no other object is taken for its rest."""

from collections import Counter

import numpy as np
import pytest

import beltwise
from beltwise.stream.log import Stop

SILENCE = None
A, B = {"key": "a"}, {"key": "b"}
GATE = {"kind": "gate", "channel": "x", "on": 3, "off": 2}


def play(pipeline, *steps):
    """A step is a silence, or values with the other arguments of `push`. Gives the items' spans, and the counts."""
    decisions = pipeline.tick(0)
    for at, step in enumerate(steps, 1):
        if step is SILENCE:
            decisions += pipeline.tick(10 * at)
        else:
            values, block = step if isinstance(step, tuple) else (step, {})
            frames = np.array(values, float).reshape(-1, len(pipeline.channels))
            decisions += pipeline.push(frames, **block)
        pipeline = beltwise.Pipeline.restore(pipeline.save())
    decisions += pipeline.end()
    return [(each["first"], each["last"], *each["flags"]) for each in decisions], pipeline.counts


ONE_OBJECT = {
    "a gate that has seen the empty belt": ("gate", [[0, 5, 5], SILENCE, [9, 9, 0]], [(1, 2, "gap")]),
    "a belt that stood still": (
        "gate",
        [([5, 5], {"position": [10, 11], "time": 1}), SILENCE, ([9, 9], {"position": [12, 13], "time": 60})],
        [(0, 1, "gap")],
    ),
    "a link that stalled": ("key", [([5, 5], A | {"time": 1}), SILENCE, ([9, 9], A | {"time": 1.1})], [(0, 1)]),
    "keys with ends": (
        "key",
        [([5], B | {"end": True}), ([5, 5], A | {"time": 1}), SILENCE, ([9, 9], A | {"time": 60})],
        [(0, 0), (1, 2, "gap")],
    ),
    "keys with blanks": ("key", [([0, 5], {"key": ["", "a"]}), SILENCE, ([9, 9], A)], [(1, 1, "gap")]),
    "a link that stalled, and a coarse encoder": (
        "gate",
        [([5, 5], {"position": [0, 1], "time": 1}), SILENCE, ([9, 9], {"position": 8, "time": 1.1})],
        [(0, 1, "gap")],
    ),
    "starts": ("trigger", [([5, 5], {"start": True}), SILENCE, [9, 9]], [(0, 1)]),
}


@pytest.mark.parametrize("case", ONE_OBJECT)
def test_the_rest_of_an_object_gets_no_second_decision(line, case):
    kind, steps, expected = ONE_OBJECT[case]
    decided, counts = play(line(kind), *steps)
    assert decided == expected
    assert [counts[name] for name in ("frames_after_decision", "items_resumed", "items_maybe_split")] == [2, 1, 0]


IN_DOUBT = {
    "a sender that never shows the belt": ("gate", [[5, 5], SILENCE, [9]], [(0, 1, "gap")]),
    "a key that may be used again": ("key", [([5, 5], A), SILENCE, ([9], A)], [(0, 1)]),
    "a sensor that was out": ("gate", [([0, 5], {"time": 1}), SILENCE, ([9], {"time": 60})], [(1, 1, "gap")]),
    "a belt that ran on": (
        "trigger",
        [([5, 5], {"start": True, "position": [10, 11]}), SILENCE, ([9], {"position": 90})],
        [(0, 1)],
    ),
    "stamps that never move": (
        "key",
        [([5, 5], A | {"position": 0, "time": 1}), SILENCE, ([9], A | {"position": 0, "time": 1})],
        [(0, 1)],
    ),
}


@pytest.mark.parametrize("case", IN_DOUBT)
def test_what_may_be_another_object_gets_the_fallback(line, case):
    kind, steps, first = IN_DOUBT[case]
    decided, counts = play(line(kind), *steps)
    assert (decided, counts["items_maybe_split"]) == ([*first, (2, 2, "gap")], 1)


@pytest.mark.parametrize(
    ("kind", "steps", "expected"),
    [
        ("key", [([5, 5], A), SILENCE, ([5], B), SILENCE], [(0, 1), (2, 2)]),
        ("key", [([5], A | {"end": True}), ([5, 5], {"key": ["b", "c"]}), SILENCE], [(0, 0), (1, 1), (2, 2)]),
        ("trigger", [([5, 5], {"start": True}), SILENCE, ([5], {"start": True}), SILENCE], [(0, 1), (2, 2)]),
        ("gate", [[0, 5], SILENCE] * 3, [(1, 1, "gap"), (3, 3), (5, 5)]),
        ("gate", [[0, 5], SILENCE, [0, 5, 0, 5], SILENCE], [(1, 1, "gap"), (3, 3), (5, 5)]),
        ("gate", [[0, 5], SILENCE, ([5, 0], {"seq": 90})], [(1, 1, "gap"), (90, 90, "gap")]),
    ],
)
def test_a_source_may_end_its_items_by_falling_silent(line, kind, steps, expected):
    assert play(line(kind), *steps)[0] == expected


@pytest.mark.parametrize(("kind", "border", "block"), [("gate", [0], {}), ("key", ([], {"end": True}), A)])
def test_a_source_that_showed_a_border_only_once_loses_no_object(line, kind, border, block):
    decided, _ = play(line(kind), border, *[([5, 5], block), SILENCE] * 4)
    assert [(last - first, flag) for first, last, flag in decided] == [(1, "gap")] * 4


@pytest.mark.parametrize("times", [(None, None), (1, 60)])
def test_an_object_that_follows_a_stop_is_not_taken_for_the_rest_of_the_last(line, times):
    pipeline = line()
    pipeline.push([[5], [5]], time=times[0])
    pipeline.process([Stop(resumes=True)])
    assert play(pipeline, ([5, 5], {"time": times[1]}), SILENCE)[0] == [(2, 3, "gap")]


def test_an_empty_frame_at_an_objects_edge_does_not_show_that_the_sensor_watches_the_belt(line):
    decided, _ = play(line(), [5, 0], SILENCE, [5, 5], SILENCE, [9, 0])
    assert [first for first, *_ in decided] == [0, 2, 4]


@pytest.mark.parametrize("then", [[([], {"end": True})], [SILENCE], [([5], B)]])
@pytest.mark.parametrize(("rest", "recalled"), [([5, 5], []), ([12, 12], [(0, 2, "gap")])])
def test_an_object_that_passed_on_its_beginning_is_recalled_if_all_of_it_would_not(line, then, rest, recalled):
    pipeline = line("key", {"policy": {"target": "high", "prior": 0.3, "miss": 1, "false_alarm": 1}})
    decided, counts = play(pipeline, ([5], A | {"time": 1}), SILENCE, (rest, A | {"time": 1.1}), *then)
    assert [each for each in decided if each[0] == 0] == [(0, 0), *recalled]
    assert counts["items_recalled"] == len(recalled)


def test_an_object_that_passed_on_its_beginning_is_recalled_if_its_rest_loses_frames(line):
    pipeline = line("key", {"policy": {"target": "high", "prior": 0.3, "miss": 1, "false_alarm": 1}})
    decided, _ = play(pipeline, ([5], A | {"time": 1}), SILENCE, ([5], A | {"time": 1.1, "seq": 9}))
    assert decided == [(0, 0), (0, 9, "gap")]


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        (([9], {"end": True}), (4, 4, "blank", "gap")),
        (([], {"end": True}), (4, 4, "blank", "gap")),
        (([5], {"start": True, "end": True}), (6, 6)),
    ],
)
def test_an_end_after_a_gap_shows_an_object_whose_start_was_lost(line, then, expected):
    decided, _ = play(line("trigger"), ([5, 5], {"start": True, "end": True}), ([9, 9], {"seq": 4}), then)
    assert decided == [(0, 1), expected]


def test_a_paused_source_needs_no_ticks(line):
    pipeline = line()
    pipeline.tick(0), pipeline.push([[0], [5]]), pipeline.tick(9)
    assert (pipeline.is_waiting, pipeline.seconds_until_due) == (False, np.inf)
    pipeline.push([[5]])
    assert [(each.event, each.detail) for each in pipeline.events] == [("resumed", {"item": 0})]


@pytest.mark.parametrize("interruption", ["silence", "context", "context without frames"])
def test_an_hmm_gives_each_object_one_decision(belt, interruption):
    data = belt(60)
    model = beltwise.fit(data.X, data.y, segmenter={"kind": "hmm"}, covariance="full")
    pipeline, decisions = beltwise.Pipeline(model, contexts={"a": {}, "b": {}}), []
    cuts = [(first + last + 1) // 2 if at % 2 else last + 1 for at, (first, last) in enumerate(data.spans)]
    for turn, part in enumerate(np.split(data.frames, cuts)):
        context = None if interruption == "silence" else "ab"[turn % 2]
        if interruption == "context without frames":
            decisions += pipeline.push(part[:0], context=context)
            context = None
        decisions += pipeline.tick(10 * turn * (interruption == "silence")) + pipeline.push(part, context=context)
    decisions += pipeline.end()
    assert [each["first"] for each in decisions] == [first for first, _ in data.spans]
    if interruption != "silence":
        assert [each["last"] for each in decisions] == [last for _, last in data.spans]
        assert Counter(each["context"] for each in decisions) == {"a": 60}


@pytest.mark.parametrize(("then", "expected"), [([9, 0], (3, "b")), ([0], (2, "a"))])
def test_a_context_that_is_named_without_frames_waits_for_the_next(line, then, expected):
    pipeline = line(settings={"contexts": {"a": {}, "b": {}}})
    assert pipeline.push([[0], [5], [5]], context="a") + pipeline.push(np.empty((0, 1)), context="b") == []
    decisions = beltwise.Pipeline.restore(pipeline.save()).push(np.array([*then, 5, 0])[:, None])
    assert [(each["last"], each["context"]) for each in decisions] == [expected, (len(then) + 3, "b")]
    assert not any(each["flags"] for each in decisions)


NAN = np.nan


@pytest.mark.parametrize(
    ("segmenter", "then", "expected"),
    [
        (GATE, ([[5, 4], [0, 0]], {}), [(0, 2, "gap")]),
        (GATE, ([[0, 0]], {}), [(0, 1)]),
        (GATE | {"channel": "size"}, ([[5, 4]], {}), [(0, 2, "gap")]),
        (GATE | {"channel": "size"}, ([[0, 4]], {}), [(0, 1), (2, 2)]),
        (GATE | {"channel": "size"}, ([[NAN, 4]], {}), [(0, 1), (2, 2)]),
        ({"kind": "key"}, ([[5, 4]], A), [(0, 2, "gap")]),
        ({"kind": "key"}, ([[5, 4]], B), [(0, 1, "gap"), (2, 2)]),
    ],
)
def test_an_object_goes_on_in_a_context_with_other_features(line, segmenter, then, expected):
    pears = beltwise.define({"pear": {"mean": [4.0], "covariance": [[1.0]]}}, features=["size"])
    contexts = {"pears": {"segmenter": segmenter}}
    pipeline = beltwise.Pipeline(line.model, models={"pears": pears}, segmenter=GATE, contexts=contexts)
    assert play(pipeline, ([[5, NAN]] * 2, A), (then[0], then[1] | {"context": "pears"}))[0] == expected
