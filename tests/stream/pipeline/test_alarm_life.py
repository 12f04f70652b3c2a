"""The life of an alarm, on one channel `x` that is normal at 0 and abnormal at 9."""

import numpy as np
import pytest

import beltwise
from beltwise import InputError, Pipeline
from beltwise.stream.log import Block, Handling, Stop, Tick
from beltwise.stream.outputs import Event
from beltwise.stream.pipeline import alarm_list

NORMAL, FAULT, OTHER, BOTH, BLANK = [0, 0], [9, 0], [0, 9], [9, 9], [np.nan, 0]


def new_line(**settings):
    model = beltwise.define({"good": {"mean": [0, 0], "covariance": np.eye(2)}}, features=["x", "y"])
    return Pipeline(model, segmenter={"kind": "alarm", "min_frames": 3, "off_frames": 4, "silence": 900}, **settings)


@pytest.fixture
def line():
    (pipeline := new_line()).tick(1000)
    return pipeline


def changes(line):
    """Since the last call."""
    said = [(each.detail["alarm"]["id"], each.detail["change"]) for each in line.events if each.event == "alarm"]
    line.events.clear()
    return said


def states(line):
    return [(each["id"], each["state"]) for each in line.status()["alarms"]]


def test_an_alarm_leaves_the_list_once_it_is_both_acknowledged_and_cleared(line):
    line.push([FAULT] * 2 + [NORMAL])
    assert not changes(line)
    line.push([FAULT] * 3)
    assert states(line) == [(1, "unacknowledged")]
    line.handle("acknowledge", 1, by="ana", note="on my way")
    assert states(line) == [(1, "acknowledged")]
    assert [line.events[-1].detail[key] for key in ("by", "note")] == ["ana", "on my way"]
    line.push([NORMAL] * 3 + [FAULT] + [NORMAL] * 3)
    assert states(line) == [(1, "acknowledged")]
    line.tick(1060)
    line.push([NORMAL])
    assert changes(line) == [(1, "raised"), (1, "acknowledged"), (1, "cleared")]
    assert states(line) == []
    (alarm,) = line.status()["closed_alarms"]
    assert [alarm[key] for key in ("raised", "cleared", "reason", "first")] == [1000, 1060, "recovered", 3]
    assert alarm["blame"] == [{"channel": "x", "actual": 9, "expected": 0}]


def test_one_that_clears_unseen_stays_in_the_list(line):
    line.push(([FAULT] * 3 + [NORMAL] * 4) * 2)
    assert states(line) == [(1, "cleared"), (2, "cleared")]
    changes(line)
    line.handle("acknowledge")
    line.handle("acknowledge", 1)
    assert changes(line) == [(1, "acknowledged"), (2, "acknowledged")]
    assert states(line) == []


def test_a_shelf_keeps_a_chattering_alarm_quiet_and_ends_by_the_clock(line):
    line.push([FAULT] * 3)
    line.handle("shelve", 1, seconds=600)
    line.push(([NORMAL] * 4 + [FAULT] * 3) * 2)
    line.tick(1599)
    assert states(line) == [(1, "shelved")]
    assert changes(line) == [(1, "raised"), (1, "shelved"), *[(1, "cleared"), (1, "returned")] * 2]
    line.tick(1600)
    assert states(line) == [(1, "unacknowledged")]
    assert (line.events[0].detail["change"], line.events[0].detail["by"]) == ("unshelved", "line")


def test_one_that_cleared_on_the_shelf_does_not_ring_again(line):
    line.push([FAULT] * 3)
    line.handle("shelve", 1, seconds=600)
    line.push([NORMAL] * 4)
    line.tick(1600)
    assert states(line) == []
    line.push([FAULT] * 3)
    assert states(line) == [(2, "unacknowledged")]


def test_a_shelf_hides_neither_another_channel_nor_another_source(line):
    line.push([FAULT] * 3)
    line.handle("shelve", 1, seconds=600)
    line.push([FAULT] * 3 + [NORMAL] * 4, source="other")
    line.push([NORMAL] * 4 + [OTHER] * 3)
    assert states(line) == [(1, "shelved"), (2, "cleared"), (3, "unacknowledged")]


@pytest.mark.parametrize("action", ["acknowledge", "shelve"])
def test_a_second_fault_during_an_alarm_makes_it_ring_again(line, action):
    line.push([FAULT] * 3)
    line.handle(action, 1, seconds=600)
    line.push(([BOTH] * 19 + [FAULT]) * 3)
    assert states(line) != [(1, "unacknowledged")]
    line.push([BOTH] * 100)
    assert states(line) == [(1, "unacknowledged")]
    assert changes(line)[2:] == [(1, "spread")]
    assert line.status()["alarms"][0]["channels"] == ["x", "y"]


LOSSES = {
    "source_ended": lambda line: line.end(),
    "silence": lambda line: line.tick(2000),
    "restart": lambda line: line.push(np.empty((0, 2)), epoch=2),
    "channel_missing": lambda line: line.push([BLANK] * 50),
    "changed": lambda line: [line.configure(segmenter={"kind": kind}) for kind in ("frame", "alarm")],
}


@pytest.mark.parametrize("loss", LOSSES)
def test_lost_data_is_no_recovery_and_the_same_alarm_goes_on(line, loss):
    line.push([FAULT] * 3)
    line.handle("acknowledge", 1)
    LOSSES[loss](line)
    (alarm,) = line.status()["alarms"]
    assert (alarm["active"], alarm["lost"]) == (True, loss)
    assert [each.detail["reason"] for each in line.events if each.event == "ended"] == [loss]
    line.push([FAULT] * 3)
    assert states(line) == [(1, "acknowledged")]
    assert changes(line)[2:] == [(1, "lost"), (1, "resumed")]
    LOSSES[loss](line)
    line.push([NORMAL] * 4)
    assert line.status()["closed_alarms"][0]["reason"] == "recovered"


def test_only_an_alarm_without_data_can_be_cleared_by_hand(line):
    line.push([FAULT] * 3)
    with pytest.raises(InputError, match="readings still show"):
        line.handle("clear", 1)
    line.end()
    line.handle("clear", 1, by="ana")
    assert [(each["reason"], each["acknowledged_by"]) for each in line.status()["closed_alarms"]] == [
        ("operator", "ana")
    ]


@pytest.mark.parametrize(
    ("action", "alarm", "details", "said"),
    [
        ("acknowlege", 1, {}, "did you mean 'acknowledge'"),
        ("acknowledge", 2, {}, "has not been raised"),
        ("acknowledge", 10**30, {}, "has not been raised"),
        ("acknowledge", "one", {}, "by its `id`"),
        ("acknowledge", 1, {"by": "line"}, "say who"),
        ("acknowledge", 1, {"note": "x" * 5000}, "too long"),
        ("shelve", None, {"seconds": 1}, "the number of an alarm"),
        *(("shelve", 1, {"seconds": each}, "up to 7 days") for each in (None, 0, np.nan, np.inf)),
        ("unshelve", 1, {}, "not shelved"),
        ("false", 1, {}, "only a monitor"),
        ("name", 1, {"name": " "}, "give the fault a name"),
        ("undo", 1, {}, "nobody has named"),
    ],
)
def test_a_bad_request_changes_nothing(line, action, alarm, details, said):
    line.push([FAULT] * 3)
    before = line.status()["alarms"]
    with pytest.raises(InputError, match=said):
        line.handle(action, alarm, **details)
    assert line.status()["alarms"] == before
    assert changes(line) == [(1, "raised")]


def test_the_list_is_bounded_and_says_what_it_drops(monkeypatch):
    monkeypatch.setattr(alarm_list, "_MOST_CLEARED", 5)
    monkeypatch.setattr(alarm_list, "_MOST_CLOSED", 2)
    line = new_line(max_sources=2)
    line.push([FAULT] * 3, source="standing")
    for source in range(8):
        line.push([FAULT] * 3, source=source, end=True)
    assert states(line) == [(1, "unacknowledged"), *((each, "cleared") for each in range(4, 9)), (9, "unacknowledged")]
    assert line.status()["alarms"][1]["reason"] == "source_forgotten"
    assert [each for each, change in changes(line) if change == "dropped"] == [2, 3]
    line.handle("acknowledge")
    line.push([NORMAL] * 4, source=7)
    assert [each["id"] for each in line.status()["closed_alarms"]] == [8, 9]
    with pytest.raises(InputError, match="no longer kept"):
        line.handle("acknowledge", 4)


def test_an_alarm_that_rang_in_a_snapshot_without_a_list_is_listed(line):
    line.push([FAULT] * 5)
    line.state.alarms = alarm_list.AlarmList()
    line = Pipeline.restore(line.save())
    assert not line.push([FAULT])
    assert [(each["id"], each["item"], each["first"]) for each in line.status()["alarms"]] == [(1, 0, 0)]


@pytest.mark.parametrize("seed", range(5))
def test_the_same_log_gives_the_same_events_however_it_is_cut_or_restored(seed):
    rng, log = np.random.default_rng(seed), []
    for step in range(40):
        kinds = np.array([NORMAL, NORMAL, FAULT, OTHER, BOTH, BLANK])[rng.integers(6, size=4)]
        log.append(Block(kinds.repeat(rng.choice([1, 2, 4, 25], 4), axis=0), end=bool(rng.random() < 0.2)))
        action = str(rng.choice(["acknowledge", "shelve", "unshelve", "clear"]))
        log += [Tick(10.0 * step), Stop(resumes=True)]
        log += [Handling(action, alarm, "ana", seconds=35.0) for alarm in range(1, step + 2)]

    def events(is_cut):
        line, outputs = new_line(), []
        for entry in log:
            if is_cut and isinstance(entry, Block):
                outputs += line.process([Block(row[None]) for row in entry.x] + [Block(entry.x[:0], end=entry.end)])
                line = Pipeline.restore(line.save())
            else:
                outputs += line.process([entry])
        return [each for each in outputs if isinstance(each, Event) and each.event in ("alarm", "ended")]

    whole = events(is_cut=False)
    assert whole == events(is_cut=True)
    assert len({each.detail.get("change") for each in whole}) > 7
