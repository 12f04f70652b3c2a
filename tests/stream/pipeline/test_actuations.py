"""Positions, deadlines by distance, and what the actuator did."""

import numpy as np
import pytest

from beltwise import InputError, Pipeline, fit
from beltwise.stream.log import Actuation, Block, Labelling, Stop
from beltwise.stream.outputs import Decisions
from tests import small_line

POLICY = {"target": "grenade", "miss": 100, "false_alarm": 1}
APPLE, GRENADE = [0.0, 0.0], [6.0, 6.0]


@pytest.fixture(scope="module")
def model():
    y = np.arange(400) % 2
    X = np.random.default_rng(0).normal(size=(400, 2)) + 6 * y[:, None]
    return fit(X, np.array(["apple", "grenade"])[y], covariance="full")


def card(pipeline):
    return pipeline.status()["contexts"][""]


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("early", [None, 3])
def test_positions_and_limits_follow_an_encoder_that_wraps_and_stops(model, size, early):
    travel = np.cumsum(np.random.default_rng(0).choice([0, 3, 11], 600))
    keys = [at // 10 if at % 10 < 6 else "" for at in range(600)]
    segmenter, deadline = {"kind": "key", "early_frames": early}, {"distance": 100, "wrap": 256}
    pipeline = Pipeline(model, segmenter=segmenter, deadline=deadline)
    cuts = [slice(at, at + size) for at in range(0, 600, size)]
    blocks = [Block(np.zeros((600, 2))[cut], key=keys[cut], position=(travel[cut] % 256).tolist()) for cut in cuts]
    batches = [each for block in [*blocks, Stop()] for each in pipeline.process([block]) if type(each) is Decisions]
    first, last = travel[::10], travel[(early or 6) - 1 :: 10]
    got = [(each["position"], each["last_position"], each["expires_position"]) for batch in batches for each in batch]
    assert got == list(zip(first % 256, last % 256, (first + 100) % 256, strict=True))
    late = np.concatenate([batch.are_expired(0, pipeline.travel(["default"])) for batch in batches])
    assert late.tolist() == (first + 100 < travel[-1]).tolist()


def test_a_reset_of_the_encoder_expires_what_came_before_and_a_roll_back_does_not(model):
    pipeline = Pipeline(model, deadline={"distance": 100})
    (batch,) = pipeline.process([Block(np.zeros((1, 2)), position=5000)])
    for position, is_expired in ((5050, False), (5040, False), (0, True)):
        pipeline.push(APPLE, position=position)
        assert batch.are_expired(0, pipeline.travel(["default"])).tolist() == [is_expired]


def test_an_item_without_a_position_is_reported(model):
    pipeline = Pipeline(model, deadline={"distance": 100})
    decisions = pipeline.push([APPLE] * 3, position=["7", None, "far"])
    np.testing.assert_equal([each["expires_position"] for each in decisions], [107, np.nan, np.nan])
    assert (pipeline.counts["items_without_position"], [each.event for each in pipeline.events]) == (2, ["no_position"])


@pytest.mark.parametrize("labels_first", [False, True])
def test_the_cost_is_of_what_happened_and_learning_is_as_without_reports(labels_first):
    X, y = small_line.items(1, 1500, share=0.2)
    reported, plain = (Pipeline(small_line.trained("full"), small_line.POLICY) for _ in range(2))
    decided = np.array([each["action"] for each in reported.push(X)])
    plain.push(X)
    fails = (decided == "eject") & (X[:, 0] > 106)  # the heavy ones
    reports = [
        Actuation("failed" if fails[at] else "fired", "default", at) for at in np.flatnonzero(decided == "eject")
    ]
    labels = [Labelling(label, item=item) for item, label in enumerate(y.tolist())]
    reported.process(labels + reports if labels_first else reports + labels)
    plain.process(labels)

    passed = (decided == "pass") | fails
    figures = card(Pipeline.restore(reported.save()))
    assert figures["actions"] == {"pass": passed.sum(), "eject": (~passed).sum()}
    assert figures["decided"] == card(plain)["actions"]
    assert figures["outcomes"] == {"eject": {"failed": fails.sum(), "fired": (~passed).sum()}}
    assert figures["labels"]["pass"]["grenade"] == (passed & (y == "grenade")).sum() > 100
    costs = np.where(y == "grenade", 100 * passed, ~passed)
    assert (figures["cost"], figures["recent_cost"]) == pytest.approx((costs.mean(), costs[-1000:].mean()))
    assert figures["passed"]["grenade"] == pytest.approx(passed[y == "grenade"].mean())
    assert figures["learning"] == card(plain)["learning"]
    later = small_line.items(2, 100)[0]
    assert reported.push(later) == plain.push(later)
    assert np.array_equal(reported.model.log_likelihood(later), plain.model.log_likelihood(later))


@pytest.mark.parametrize("complaints", [0, 2])
def test_items_that_never_reach_the_inspector_are_taken_to_be_like_those_that_do(model, complaints):
    pipeline = Pipeline(model, POLICY, learning={"enabled": False})
    pipeline.push([GRENADE] * 20)
    pipeline.process([Actuation("too_late", "default", 0, 10)])
    for item in [*range(complaints), *range(10, 20)]:
        pipeline.label(item, "grenade" if item < 15 else "apple")
    grenades = complaints + (10 - complaints) / 2
    assert card(pipeline)["cost"] == pytest.approx((100 * grenades + 5) / 20)


def test_repeats_corrections_and_strangers_are_counted(model):
    pipeline = Pipeline(model, POLICY, learning={"wait_frames": 3})
    pipeline.push([GRENADE] * 5)
    reports = [(2, "expired"), (2, "fired"), (2, "expired"), (3, "failed"), (3, "failed"), (5, "fired"), (0, "fired")]
    assert [pipeline.report(*each) for each in reports] == [True] * 5 + [False] * 2
    assert not pipeline.report(4, "fired", source="other")
    assert {name: count for name, count in (+pipeline.counts).items() if name.startswith("reports")} == {
        "reports_repeated": 2,
        "reports_corrected": 1,
        "reports_too_late": 1,
        "reports_for_unknown_items": 2,
    }
    assert card(pipeline)["outcomes"] == {"eject": {"fired": 1, "failed": 1}}
    assert card(pipeline)["actions"] == {"eject": 4, "pass": 1}
    assert [each.event for each in pipeline.events] == ["actuator"]
    with pytest.raises(InputError, match="not an outcome"):
        pipeline.report(4, "done")


def test_a_gate_that_rejects_unless_it_is_told_to_pass(model):
    pipeline = Pipeline(model, POLICY, actuator={"idle_action": "eject"})
    pipeline.push([APPLE, APPLE, GRENADE])
    pipeline.process([Actuation("expired", "default", 1, 2)])
    assert card(pipeline)["actions"] == {"pass": 1, "eject": 2}
    with pytest.raises(InputError, match="idle_action"):
        Pipeline(model, POLICY, actuator={"idle_action": "drop"})
