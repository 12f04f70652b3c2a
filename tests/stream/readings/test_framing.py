"""Readings through a pipeline, against an as-of join in polars."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

import beltwise
from beltwise.detectors.training.defining import define
from beltwise.stream.log import Readings, Stop, Tick
from beltwise.stream.outputs import Decisions, Event

T0 = 1_714_557_600
TAGS = ["a", "b", "c", "setpoint"]
SETTINGS = {"period": 1, "stale": 5, "stale_by_tag": {"setpoint": 0}}
MODEL = define({name: {"mean": [at] * 4, "covariance": np.eye(4)} for at, name in enumerate("xy")}, features=TAGS)


class Line:
    def __init__(self, **tags):
        self.pipeline = beltwise.Pipeline(MODEL, tags=SETTINGS | tags)
        self.frames = []
        self.backlog = []
        self.pipeline.tap(self._hear)
        self.counts = self.pipeline.counts

    def _hear(self, block, *_):
        frames = self.backlog if block.source == "default (backlog)" else self.frames
        frames.extend(zip(block.time or [], block.x.tolist(), strict=True))

    def push(self, rows):
        tag, time, value = zip(*rows, strict=True)
        self.pipeline.push_readings(tag, value, time)

    def live(self, rows, start, stop):
        """`rows` are (tag, time, value, arrival). It ticks four times a second."""
        for now in np.arange(start, stop, 0.25):
            self.pipeline.tick(T0 + now)
            if due := [row[:3] for row in rows if now <= row[3] < now + 0.25]:
                self.push(due)

    def last(self):
        """By the seconds since T0, the frame that was made last."""
        return {round(time - T0): x for time, x in self.frames}

    def said(self):
        return " ".join(event.message for event in self.pipeline.events)


def steady(start, stop):
    """Each tag's value is its true time."""
    rows = [(tag, T0 + second, second, second) for second in range(start, stop) for tag in "abc"]
    return [("setpoint", T0 - 86_400, 7, 0)] * (start == 0) + rows


def irregular(rng, length=300):
    """In order, with rates of their own, and gaps in some tags and in all."""
    rows = [(tag, 0.0) for tag in TAGS]
    for tag, step in zip(TAGS, (0.3, 1, 2.5, 60), strict=True):
        rows += [(tag, time) for time in np.cumsum(rng.exponential(step, int(length / step))).round(1) + 0.1]
    rows = sorted({(round(time + 40 * (time > 100) + 900 * (time > 200), 1), tag) for tag, time in rows})
    return [(tag, T0 + time, rng.normal()) for time, tag in rows]


def as_of(rows, times):
    table = pl.DataFrame(rows, ["tag", "time", "value"], orient="row")
    frames = pl.DataFrame({"time": times})
    for tag in TAGS:
        own = table.filter(tag=tag).select("time", pl.col("value").alias(tag))
        frames = frames.join_asof(own, on="time", tolerance=None if tag == "setpoint" else 5)
    return frames.drop("time").to_numpy()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("has_ticks", [False, True])
def test_ordered_readings_give_an_as_of_join(seed, has_ticks):
    rows, line = irregular(np.random.default_rng(seed)), Line()
    for at in range(0, len(rows), 50):
        if has_ticks:
            line.pipeline.tick(at / 200)
        line.push(rows[at : at + 50])
    line.pipeline.end()
    times, x = map(np.array, zip(*line.frames, strict=True))
    np.testing.assert_array_equal(x, as_of(rows, times))
    assert (times[0], times[-1]) == (T0, np.ceil(rows[-1][1]))
    heard, grid = np.array([row[1] for row in rows]), np.arange(T0, times[-1] + 1)
    assert times.tolist() == grid[grid - heard[heard.searchsorted(grid, "right") - 1] <= 105].tolist()
    assert len(times) + line.counts["frames_lost"] == times[-1] - T0 + 1


def troubled_log(rng):
    """Ticks, and between them readings that are late, repeated, wild, of a wrong clock, or a backlog."""
    log, backlog = [], []
    for now in np.arange(0, 150, 0.5):
        log.append(Tick(T0 + now))
        tag = rng.integers(0, 5, rng.integers(0, 8))
        time = T0 + now - rng.exponential(1.5, len(tag)).round(1) - 3600 * (now > 110)
        time += rng.choice([0, 1e8, -1e8, np.inf, np.nan, 6], len(tag), p=[0.9, *[0.02] * 5])
        time += 500 * ((tag == 2) & (20 < now < 35))
        backlog += zip(tag, time, rng.integers(0, 3, len(tag)).astype(float), strict=True)
        if not 50 < now < 80 and backlog:
            log.append([np.array(column) for column in zip(*sorted(backlog, key=lambda row: row[0]), strict=True)])
            backlog = []
    return [*log, Stop()]


@pytest.mark.parametrize("seed", range(4))
def test_the_same_log_gives_the_same_however_it_is_cut_or_restored(seed):
    def outcome(size, restores):
        pipeline, outputs = Line().pipeline, []
        for at, entry in enumerate(troubled_log(np.random.default_rng(seed))):
            if isinstance(entry, list):
                whole = Readings([*TAGS, "other"], *entry)
                outputs += pipeline.process([whole.part(row, row + size) for row in range(0, len(whole.tag), size)])
            else:
                outputs += pipeline.process([entry])
            if restores and at % 17 == 0:
                pipeline = beltwise.Pipeline.restore(pipeline.save())
        decisions = [decision for batch in outputs if isinstance(batch, Decisions) for decision in batch]
        return decisions, sorted(each.message for each in outputs if isinstance(each, Event)), +pipeline.counts

    whole = outcome(10_000, False)
    assert 130 < len(whole[0]) < 250
    assert {"frames_remade", "readings_late", "readings_early", "clocks_set_back"} <= set(whole[2])
    assert outcome(1, False) == whole
    assert outcome(3, True) == whole


def test_a_silent_tag_goes_missing_and_is_reported_but_a_setpoint_holds():
    line = Line()
    line.live([row for row in steady(0, 40) if row[0] != "b" or not 10 < row[3] < 30], 0, 25)
    assert line.pipeline.status()["troubled_sources"]["default"]["channels"] == {"b": "stale"}
    line.live(steady(30, 40) + [row for row in steady(25, 30) if row[0] != "b"], 25, 43)
    frames = line.last()
    assert frames[0] == [0, 0, 0, 7]
    assert frames[15] == [15, 10, 15, 7]
    np.testing.assert_array_equal(frames[16], [16, np.nan, 16, 7])
    assert frames[39] == [39, 39, 39, 7]
    assert [each.detail["health"] for each in line.pipeline.events if each.event == "channel"] == ["stale", "healthy"]


@pytest.mark.parametrize("has_ticks", [False, True])
@pytest.mark.parametrize("when", [0, 20, 39])
@pytest.mark.parametrize("wild", [0, 4e9, 1e300, "yesterday"])
def test_one_wild_time_harms_nothing_else(wild, when, has_ticks):
    rows = [
        (tag, wild if (tag, arrival) == ("c", when) else time, x, arrival) for tag, time, x, arrival in steady(0, 40)
    ]
    line = Line()
    line.live(rows, 0, 40) if has_ticks else line.push([row[:3] for row in rows])
    line.pipeline.end()
    assert [x[:2] for _, x in line.frames][:40] == [[second, second] for second in range(40)]
    assert len(line.frames) <= 41


@pytest.mark.parametrize("has_ticks", [False, True])
@pytest.mark.parametrize("tag", "ac")
@pytest.mark.parametrize("error", [-3600, -30, 30, 3600])
def test_a_tag_with_a_wrong_clock_counts_as_of_its_arrival(error, tag, has_ticks):
    rows = [(name, time + error * (name == tag), x, arrival) for name, time, x, arrival in steady(0, 60)]
    line = Line()
    line.live(rows, 0, 60) if has_ticks else line.push([row[:3] for row in rows])
    line.pipeline.end()
    assert 60 <= len(line.frames) <= 61
    assert all(
        x[1] == second and abs(x[TAGS.index(tag)] - second) <= 1 for second, x in line.last().items() if 2 < second < 60
    )
    assert f"{tag!r}" in line.said()
    assert "'b'" not in line.said()


def test_a_wrong_clock_among_quiet_tags_floods_nothing():
    line = Line(stale=0)
    line.live(steady(0, 3) + [("c", T0 + 3600 + second, second, second) for second in range(3, 60)], 0, 60)
    assert list(line.last()) == list(range(56))
    assert line.last()[55][:3] == [2, 2, 55]


def test_frames_come_by_the_clock_when_all_tags_are_quiet():
    line = Line(stale=0)
    line.live(steady(0, 3), 0, 200)
    assert [x for _, x in line.frames[2:]] == [[2, 2, 2, 7]] * 194
    line.live([("a", T0 + 200, 9, 200)], 200, 206)
    assert [line.last()[second][0] for second in (199, 200)] == [2, 9]
    assert len(line.frames) == len(line.last())


def test_frames_stop_some_time_after_all_tags_are_stale():
    line = Line()
    line.live(steady(0, 3), 0, 200)
    assert max(line.last()) == 2 + 5 + 100
    assert line.pipeline.seconds_until_due == np.inf


@pytest.mark.parametrize("order", ["by time", "by tag", "live first"])
def test_a_backlog_after_an_outage_is_judged(order):
    backlog = steady(10, 300) if order == "by time" else sorted(steady(10, 300))
    arrivals = np.linspace(300, 305, len(backlog)) + 10 * (order == "live first")
    rows = [(*row[:3], arrival) for row, arrival in zip(backlog, arrivals, strict=True)]
    later = [(*row[:3], row[3] if order == "live first" else max(row[3], 305.5)) for row in steady(300, 320)]
    line = Line()
    line.live(steady(0, 10) + rows + later, 0, 323)
    assert [line.last()[second] for second in range(320)] == [[second] * 3 + [7] for second in range(320)]
    assert line.counts["frames_remade"] == 105


@pytest.mark.parametrize("cut", ["c", "bc"])
def test_one_gateways_backlog_is_not_taken_for_the_present(cut):
    """It has two outages, and needs 30 s to send what it buffered."""
    rows = steady(0, 300)
    for start in (20, 160):
        rows = [
            (tag, time, x, start + 90 + (at - start) / 4 if tag in cut and start < at < start + 120 else at)
            for tag, time, x, at in rows
        ]
    line = Line()
    line.live(rows, 0, 303)
    assert len(line.frames) == 300
    assert all(x[0] == second and not abs(x[2] - second) > 10 for second, x in line.last().items())
    assert line.last()[299] == [299, 299, 299, 7]
    judged = {round(time - T0): x[2] for time, x in [*line.frames, *line.backlog] if x[2] == round(time - T0)}
    assert len(judged) >= 296
    assert line.said().count("a backlog of 'c'") == 2


@pytest.mark.parametrize("order", [sorted, list, lambda rows: rows[::-1]], ids=["by tag", "by time", "newest first"])
@pytest.mark.parametrize("stale", [5, 500])
def test_a_backlog_long_after_its_outage_is_judged_once(order, stale):
    line = Line(stale=stale)
    resent = [(*row[:3], arrival) for arrival in (130, 145) for row in order(steady(10, 100))]
    line.live(steady(0, 10) + steady(100, 160) + resent, 0, 163)
    assert line.backlog == [(T0 + second, [second] * 3 + [7]) for second in range(10, 100)]
    assert [line.last()[second] for second in range(100, 160)] == [[second] * 3 + [7] for second in range(100, 160)]


def test_a_value_that_is_always_late_is_no_backlog():
    line = Line()
    line.live([*steady(0, 90), ("setpoint", T0 + 10, 8, 40), ("setpoint", T0 + 20, 9, 70)], 0, 90)
    assert (line.last()[80][3], line.backlog) == (9, [])


@pytest.mark.parametrize("cut", ["abc", "c"])
@pytest.mark.parametrize("fault", [0, 15])
def test_a_fault_during_an_outage_raises_an_alarm(cut, fault):
    x = np.random.default_rng(0).normal(size=(2200, 3))
    model = beltwise.fit(x[200:], features=[*"abc"], front_end={"monitor": {}}, segmenter={"kind": "alarm"})
    x[50:70, 2] += fault
    line = Line()
    line.pipeline = beltwise.Pipeline(model, tags={"period": 1, "stale": 5})
    rows = [(tag, T0 + at, x[at, "abc".index(tag)], at) for at in range(200) for tag in "abc"]
    line.live([(*row[:3], 160) if row[0] in cut and 20 < row[3] < 120 else row for row in rows], 0, 200)
    alarms = [(each["source"], each["time"], each["channels"][0]) for each in line.pipeline.status()["alarms"]]
    assert alarms == [("default (backlog)", pytest.approx(T0 + 50, abs=3), "c")] * bool(fault)
    assert not line.pipeline.status()["troubled_sources"]


def test_one_gateways_clock_is_set_back():
    line = Line()
    line.live([(tag, time - 3600 * (tag == "c" and at > 20), x, at) for tag, time, x, at in steady(0, 60)], 0, 62)
    assert all(abs(line.last()[second][2] - second) <= 1 for second in range(40, 60))


def test_quality_zero_is_bad_as_in_opc_classic():
    line = Line()
    line.pipeline.push_readings(TAGS, 5, T0, quality=[192, 0, 1, 192.0])
    line.pipeline.end()
    np.testing.assert_array_equal(line.frames[0][1], [5, np.nan, 5, 5])


def test_a_source_that_sends_in_batches_is_soon_waited_for():
    line = Line()
    line.live([(*row[:3], row[3] // 20 * 20 + 20) for row in sorted(steady(0, 200))], 0, 205)
    assert all(line.last()[second][:3] == [second] * 3 for second in range(1, 200))
    assert line.counts["frames_remade"] < 40


def test_late_unordered_and_repeated_readings():
    line = Line()
    line.push([row[:3] for row in steady(0, 10) if row[0] != "b" or row[3] < 5])
    line.push([("a", T0 + 9, 9), ("a", T0 + 2, -1), ("b", T0 + 5.5, 55), ("c", T0 + 9.9, 99), ("c", T0 + 9.5, 95)])
    line.pipeline.end()
    assert [line.last()[second][:3] for second in (2, 6, 7, 10)] == [[2, 2, 2], [6, 4, 6], [7, 55, 7], [9, 55, 99]]
    assert [line.counts[f"readings_{name}"] for name in ("repeated", "too_late", "late", "unordered")] == [1, 1, 1, 1]


def test_a_resend_doubles_nothing_but_a_clock_that_is_set_back_is_followed():
    line = Line()
    line.live(steady(0, 60) + [(*row[:3], 40) for row in steady(1, 40)], 0, 60)
    assert [x[0] for _, x in line.frames] == list(range(len(line.frames)))
    assert not line.backlog
    line.live([(tag, time - 3600, x, arrival) for tag, time, x, arrival in steady(60, 90)], 60, 92)
    assert line.last()[85 - 3600] == [85, 85, 85, 7]
    assert line.counts["clocks_set_back"] == 1


def test_bad_quality_text_and_unknown_tags_are_counted():
    line = Line()
    moment = datetime.fromtimestamp(T0, UTC)
    line.pipeline.push_readings(
        [*TAGS, "A", "A"], [1, "I/O Timeout", "2.5", "ON", 1, 2], moment, quality=["Bad", *[192] * 5]
    )
    line.pipeline.push_readings(np.array(["a", "b"]), np.array([3, 4]), 1000 * (T0 + 1), quality=[True, "Uncertain"])
    line.pipeline.end()
    np.testing.assert_array_equal([x for _, x in line.frames], [[np.nan, np.nan, 2.5, 1], [3, np.nan, 2.5, 1]])
    assert [line.counts[f"readings_{name}"] for name in ("of_unknown_tags", "of_text", "missing")] == [2, 1, 3]
    assert "'A' is not a tag" in line.said()
    assert "'I/O Timeout' of 'b'" in line.said()


def test_the_state_is_bounded():
    line = Line()
    line.push([row[:3] for row in steady(0, 5)])
    for at in range(20):
        line.pipeline.push_readings("a", np.arange(5000.0), T0 + 5 + (at + np.arange(5000) / 5000) / 40)
        line.pipeline.push_readings([f"tag {at} {each}" for each in range(200)], 1.0, T0)
    assert len(line.pipeline.save()) < 300_000


def test_a_change_of_the_period_keeps_the_held_values():
    line = Line()
    line.push([row[:3] for row in steady(0, 5)])
    line.pipeline.configure(tags=SETTINGS | {"period": 2})
    line.push([row[:3] for row in steady(5, 20)])
    assert list(line.last())[:7] == [0, 1, 2, 3, 4, 6, 8]
    assert line.last()[8] == [8, 8, 8, 7]


def test_a_line_without_a_period_names_the_setting():
    with pytest.raises(beltwise.InputError, match=r"tags\.period"):
        beltwise.Pipeline(MODEL).push_readings("a", 1.0, T0)
