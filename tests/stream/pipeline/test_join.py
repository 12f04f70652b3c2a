"""Several sensors on one item. Each reading is its item's number, so a frame shows whose parts were joined."""

from collections import Counter
from itertools import groupby, pairwise

import numpy as np
import pytest

from beltwise import InputError, Pipeline, fit
from beltwise.stream.log import Block, Stop, Tick
from beltwise.stream.outputs import Decisions, Event

POLICY = {"target": "grenade", "miss": 100, "false_alarm": 1}
OFFSET, WRAP, TRANSIT = 700, 4096, 7
SENSORS = {"scale": {"channels": ["weight"]}, "camera": {"channels": ["red"]}}
BY_KEY = {"wait": 2, "sensors": SENSORS}
BY_POSITION = {
    "by": "position",
    "tolerance": 40,
    "wrap": WRAP,
    "wait": 2,
    "sensors": SENSORS | {"camera": {"channels": ["red"], "offset": OFFSET}},
}
JOINS = {"key": BY_KEY, "carrier": BY_KEY, "position": BY_POSITION}


@pytest.fixture(scope="module")
def model():
    """Only the weight tells the classes apart."""
    y = np.arange(400) % 2
    weight, red = np.random.default_rng(0).normal(size=(2, 400))
    return fit({"weight": weight + 6 * y, "red": red}, np.array(["apple", "grenade"])[y], covariance="full")


def belt(way, items=400, lost=0.0, seed=0, gaps=(60, 140), outage=None, timed=False):
    """Each part with the second at which it is seen, and the frames that should come of them."""
    rng = np.random.default_rng(seed)
    places = np.cumsum(rng.integers(*gaps, items))
    is_seen = {name: rng.random(items) >= lost for name in SENSORS}
    if outage:
        is_seen[outage[0]][outage[1]] = False
    parts = []
    for name, offset in (("scale", 0), ("camera", OFFSET)):
        for item in np.flatnonzero(is_seen[name]).tolist():
            block, second = Block(np.array([[float(item)]]), name), float(places[item] + offset) / 1000
            if way == "position":
                block.position = int(places[item] + offset + rng.integers(-3, 4)) % WRAP
            else:
                block.key = item % 40 if way == "carrier" else item
            block.time = second if timed else None
            parts.append((second, block))
    rows = [tuple(item if is_seen[name][item] else None for name in SENSORS) for item in range(items)]
    return sorted(parts, key=lambda each: each[0]), {row for row in rows if row != (None, None)}


def live(parts):
    return [entry for second, block in parts for entry in (Tick(second), block)]


def backlog(parts, first):
    return [block for _, block in sorted(parts, key=lambda each: each[1].source != first)]


def run(model, join, log, restore_at=()):
    """The joined frames, the decisions and events, and the counts."""
    pipeline, frames, outputs = Pipeline(model, POLICY, join=join, learning={"alarms": False}), [], []
    for start, stop in pairwise([0, *restore_at, len(log) + 1]):
        pipeline = Pipeline.restore(pipeline.save())
        pipeline.tap(lambda block, *_: frames.extend(block.x.tolist()))
        outputs += pipeline.process([*log, Stop()][start:stop])
    flat = [each for output in outputs for each in (output if isinstance(output, Decisions) else [output])]
    return [tuple(None if value != value else value for value in row) for row in frames], flat, pipeline.counts


def possible_halves(truth):
    """Rows that lack a part, in a run in which each sensor has missed some. They might be a misread object's."""
    runs = [
        list(run) for _, run in groupby(sorted(truth, key=lambda row: row[0] or row[1] or 0), lambda row: None in row)
    ]
    return {row for run in runs if len({row.index(None) for row in run if None in row}) == 2 for row in run}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("arrival", ["live", "scale", "camera"])
@pytest.mark.parametrize("way", JOINS)
def test_each_item_gets_one_decision_on_its_own_parts(model, way, arrival, seed):
    parts, truth = belt(way, lost=0.1, seed=seed, outage=("scale", slice(TRANSIT * (seed == 0))))
    frames, _, counts = run(model, JOINS[way], live(parts) if arrival == "live" else backlog(parts, arrival))
    assert (set(frames) - {(None, None)} <= truth, len(frames)) == (True, len(truth))
    assert truth - set(frames) <= possible_halves(truth)
    assert counts["items_doubtful"] == frames.count((None, None))
    assert (counts["items_incomplete"], counts["parts_late"]) == (sum(None in row for row in truth), 0)


@pytest.mark.parametrize("arrival", ["live", "scale", "camera"])
def test_items_that_lie_closer_than_the_tolerance_keep_their_parts(model, arrival):
    for lost in ("scale", "camera"):
        parts, truth = belt("position", gaps=(15, 35), outage=(lost, slice(9, None, 7)))
        frames, _, _ = run(model, BY_POSITION, live(parts) if arrival == "live" else backlog(parts, arrival))
        assert (set(frames), len(frames)) == (truth, len(truth))


@pytest.mark.parametrize("items", [80, 100, 113, 123])
@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("way", JOINS)
def test_a_sensor_that_stays_away_for_laps_is_reported_and_comes_back(model, way, sensor, items):
    parts, truth = belt(way, outage=(sensor, slice(100, 100 + items)))
    frames, outputs, _ = run(model, JOINS[way], live(parts))
    assert (set(frames), len(frames)) == (truth, len(truth))
    news = [(each.source, each.detail["reason"]) for each in outputs if type(each) is Event and each.event == "sensor"]
    assert [each for each in news if each[1] != "parts_late"] == [(sensor, "absent"), (sensor, "back")]


@pytest.mark.parametrize("sensor", SENSORS)
def test_in_a_recording_the_times_tell_the_laps_apart(model, sensor):
    parts, truth = belt("carrier", outage=(sensor, slice(100, 213)), timed=True)
    frames, _, _ = run(model, BY_KEY, [block for _, block in parts])
    assert (set(frames), len(frames)) == (truth, len(truth))


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("way", JOINS)
def test_a_backlog_that_comes_too_late_is_counted_and_decides_nothing(model, way, sensor):
    parts, _ = belt(way)
    delayed = [(25.0 if block.source == sensor and 10 < second < 25 else second, block) for second, block in parts]
    frames, _, counts = run(model, JOINS[way], live(sorted(delayed, key=lambda each: each[0])))
    other = int(sensor == "scale")
    assert sorted(row[other] for row in frames) == list(range(400))
    assert all(None in row or row[0] == row[1] for row in frames)
    assert counts["parts_late"] == counts["items_incomplete"] > 100


def test_keys_that_are_used_once_may_come_in_any_order(model):
    parts, truth = belt("key", lost=0.1)
    frames, _, _ = run(model, BY_KEY, [parts[at][1] for at in np.random.default_rng(0).permutation(len(parts))])
    assert (set(frames), len(frames)) == (truth, len(truth))


def test_a_belt_that_stands_still_loses_nothing(model):
    parts, truth = belt("position")
    log = live([(second + 300 * (second > 20), block) for second, block in parts])
    frames, _, _ = run(model, BY_POSITION, log)
    assert set(frames) == truth


@pytest.mark.parametrize("wrap", [WRAP, None])
def test_an_empty_belt_of_several_laps_or_a_reset_does_not_part_the_sensors(model, wrap):
    log = []
    for start in (1000, 1000 + 3 * WRAP + 77 if wrap else 0):
        for travel in range(start, start + 2500, 100):
            item = len(log) // 2
            log += [
                Block(np.full((1, 1), float(item)), name, position=(travel + offset) % (wrap or 10**9))
                for name, offset in (("scale", 0), ("camera", OFFSET))
            ]
    frames, _, _ = run(model, BY_POSITION | {"wrap": wrap}, log)
    assert frames == [(item, item) for item in range(50)]


@pytest.mark.parametrize("by", ["key", "position"])
def test_the_same_log_gives_the_same_however_it_is_cut_or_restored(model, by):
    rng = np.random.default_rng(1)
    inside = np.arange(3000) % 20 < rng.integers(0, 8, 150).repeat(20)
    x = np.column_stack([rng.normal(size=3000), inside])
    keys = np.where(inside, (np.arange(3000) // 20 % 30).astype(str), "").tolist()
    camera = Block(
        x, "camera", key=keys, position=((np.arange(3000) * 5 + OFFSET + rng.integers(8, size=3000)) % WRAP).tolist()
    )
    seen = np.flatnonzero(rng.random(150) > 0.1)
    scale = Block(
        rng.normal(size=(len(seen), 1)), "scale", key=(seen % 30).tolist(), position=(seen * 100 % WRAP).tolist()
    )
    gate = {"channels": ["red"], "offset": OFFSET, "segmenter": {"kind": "trigger", "channel": "barrier"}}
    join = BY_POSITION | {"by": by, "sensors": SENSORS | {"camera": gate}}

    def log(size):
        entries = []
        for turn in range(3):
            for whole in (camera, scale) if turn == 1 else (scale, camera):
                start, stop = (len(whole.x) * edge // 3 for edge in (turn, turn + 1))
                rows = [slice(at, min(at + size, stop)) for at in range(start, stop, size)]
                entries += [whole.reframed(whole.x[each], each.start, each) for each in rows]
            entries.append(Tick(turn))
        return entries

    frames, outputs, counts = run(model, join, log(3000))
    assert len(frames) == np.count_nonzero(inside[::20] | np.isin(range(150), seen))
    assert sum(None not in row for row in frames) == np.count_nonzero(inside[::20][seen])
    for size in (1, 7):
        cut = run(model, join, log(size), restore_at=range(50, len(log(size)), 97))
        assert (cut[0], cut[1], +cut[2]) == (frames, outputs, +counts)


def test_a_missing_part_is_marginalised_unless_the_item_cannot_be_judged_without_it(model):
    pipeline = Pipeline(model, POLICY, join=BY_KEY)
    pipeline.tick(0)
    assert pipeline.push([[0], [0]], "scale", key=["a", "between"]) == []
    assert pipeline.push([[0], [0]], "camera", key=["between", "b"]) == []
    assert [each["key"] for each in pipeline.tick(0.2) + pipeline.tick(1.9)] == ["between"]
    weighed, seen = pipeline.tick(2)
    assert (weighed["action"], weighed["flags"], weighed["missing"]) == ("pass", ["incomplete"], ["camera"])
    assert list(weighed["log_likelihood"].values()) == model.log_likelihood([[0, np.nan]])[0].tolist()
    assert (seen["action"], seen["flags"], seen["missing"]) == ("eject", ["blank", "incomplete"], ["scale"])
    assert (pipeline.push([0], "camera", key="a"), pipeline.end(), pipeline.counts["parts_late"]) == ([], [], 1)
    assert pipeline.label(label="apple", key="a")
    assert pipeline.label(label="grenade", key="b", source="camera")
    assert pipeline.status()["contexts"][""]["labels"] == {"pass": {"apple": 1}, "eject": {"grenade": 1}}

    pipeline.configure(join=BY_KEY | {"sensors": SENSORS | {"camera": {"channels": ["red"], "required": True}}})
    pipeline.push([0], "scale", key="c")
    assert [each["action"] for each in pipeline.end()] == ["eject"]


def test_two_cameras_with_the_same_names_and_several_frames():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    both = fit({"top.red": rng.normal(size=200) + y, "side.red": rng.normal(size=200) + y}, y, covariance="full")
    camera = {"channels": ["red"], "segmenter": {"kind": "key"}}
    pipeline = Pipeline(both, join={"sensors": {"side": camera, "top": camera}})
    pipeline.push([[1], [np.nan], [2]], "top", key=7, end=True)
    (decision,) = pipeline.push([[0], [1]], "side", key="7", end=True)
    assert list(decision["log_likelihood"].values()) == both.log_likelihood([[1.5, 0.5]])[0].tolist()
    with pytest.raises(InputError, match="no sensor has the model's channel 'top"):
        Pipeline(both, join=BY_KEY)


def test_a_key_twice_in_a_row_is_an_item_only_if_both_sensors_say_so(model):
    names = ["scale", "camera", "scale", "camera", "camera"]
    frames, _, counts = run(
        model, BY_KEY, [Block(np.full((1, 1), at // 2 * 1.0), name, key=7) for at, name in enumerate(names)]
    )
    assert (frames, counts["parts_repeated"]) == ([(0, 0), (1, 1)], 1)


def test_the_wait_is_bounded_and_parts_that_cannot_be_joined_are_counted(model):
    pipeline = Pipeline(model, POLICY, join=BY_KEY | {"max_items": 10})
    assert len(pipeline.push(np.zeros((25, 1)), "scale", key=[None, *range(24)])) == 1 + 14
    assert (pipeline.counts["parts_without_key"], pipeline.counts["items_crowded_out"]) == (1, 15)
    assert pipeline.status()["sensors"]["camera"] == {"channels": ["red"], "absent": True, "slip": None, "awaited": 10}


def test_a_joined_decision_has_the_positions_at_the_offset_0(model):
    camera = {"channels": ["red"], "offset": OFFSET, "segmenter": {"kind": "trigger"}}
    pipeline = Pipeline(model, join=BY_POSITION | {"sensors": SENSORS | {"camera": camera}}, deadline={"distance": 900})
    pipeline.push([0], "scale", position=WRAP - 10)
    (decision,) = pipeline.push([[0], [0]], "camera", position=[OFFSET - 8, OFFSET + 42], start=True, end=True)
    assert [decision[name] for name in ("position", "last_position", "expires_position")] == [WRAP - 10, 40, 890]
    assert pipeline.travel(["default"]) == {"default": WRAP + OFFSET + 42}


def reasons(outputs):
    return [each.detail["reason"] for each in outputs if type(each) is Event and each.event == "sensor"]


@pytest.mark.parametrize("arrival", ["live", "scale", "camera"])
@pytest.mark.parametrize(("way", "unread"), [("key", None), ("key", ""), ("carrier", "NoRead"), ("position", None)])
def test_an_object_that_no_sensor_identifies_gets_the_fallback_once(model, way, unread, arrival):
    parts, _ = belt(way, items=200)
    is_read = dict(zip(SENSORS, np.random.default_rng(0).random((2, 200)) > 0.2, strict=True))
    for _, block in parts:
        if not is_read[block.source][int(block.x[0, 0])]:
            block.key, block.position = unread, None
    log = live(parts) if arrival == "live" else backlog(parts, arrival)
    frames, outputs, counts = run(model, JOINS[way], log, restore_at=[150])
    truth = Counter(tuple(item if is_read[name][item] else None for name in SENSORS) for item in range(200))
    assert Counter(frames) == truth
    blank = [each for each in outputs if type(each) is dict and each["missing"] == list(SENSORS)]
    assert [each["action"] for each in blank] == ["eject"] * truth[None, None]
    assert counts["items_unidentified"] == truth[None, None] > 3


def test_an_unidentified_object_of_several_frames_waits_no_longer_than_any_other(model):
    camera = {"channels": ["red"], "segmenter": {"kind": "key"}}
    pipeline = Pipeline(model, POLICY, join=BY_KEY | {"sensors": SENSORS | {"camera": camera}})
    pipeline.tick(0)
    assert pipeline.push([0], "scale") + pipeline.push([[0], [0]], "camera") == []
    assert pipeline.push([0], "camera", end=True) + pipeline.push([0], "camera", end=True) + pipeline.tick(1.9) == []
    assert [each["action"] for each in pipeline.tick(2)] == ["eject"] * 2
    assert pipeline.end() == []


@pytest.mark.parametrize("wrap", [None, 65536])
def test_a_reset_with_items_between_the_sensors_doubles_no_decision(model, wrap):
    parts, _ = belt("key", items=200)
    for second, block in parts:
        block.key, block.position = None, round(second * 1000) % 12_000
    frames, _, counts = run(model, BY_POSITION | {"wrap": wrap}, live(parts))
    assert [weighed for weighed, _ in frames] == list(range(200))
    assert sum(weighed != seen for weighed, seen in frames) == counts["parts_without_position"] > 3


def test_slip_is_told_while_the_parts_still_join_and_again_when_they_do_not(model):
    parts, truth = belt("position", gaps=(150, 250))
    for _, block in parts:
        block.position += int(block.x[0, 0]) // 6 * (block.source == "camera")
    frames, outputs, _ = run(model, BY_POSITION, live(parts[:400]))
    assert set(frames[:190]) <= truth
    assert reasons(outputs) == ["slip"]
    assert "unmatched" in reasons(run(model, BY_POSITION, live(parts))[1])


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("way", ["carrier", "position"])
def test_a_backlog_joins_the_right_lap_by_its_times_or_says_that_it_cannot(model, way, sensor):
    parts, truth = belt(way, outage=(sensor, slice(100, 180)), timed=True)
    frames, outputs, _ = run(model, JOINS[way], [block for _, block in parts])
    assert (set(frames), "parts_ambiguous" in reasons(outputs)) == (truth, False)
    parts, _ = belt(way, outage=(sensor, slice(100, 180)))
    frames, outputs, _ = run(model, JOINS[way], [block for _, block in parts])
    assert (set(frames) - truth, "items_doubtful" in reasons(outputs)) == ({(None, None)}, True)


def test_neighbours_that_each_lack_a_part_are_not_joined_unsaid(model):
    log = [Block(np.zeros((1, 1)), "scale", position=at) for at in (0, 30, 60)]
    log += [Block(np.zeros((1, 1)), "camera", position=OFFSET + at) for at in (0, 30, 90)]
    frames, outputs, _ = run(model, BY_POSITION, log)
    assert (frames, reasons(outputs)) == ([(0, 0), (0, 0), (None, None)], ["items_doubtful"])


def test_a_reader_that_reads_nothing_for_long_doubles_no_decision(model):
    parts, _ = belt("key", outage=("camera", slice(0, None, 5)))
    for _, block in parts:
        block.key = block.key if block.source == "camera" else None
    frames, _, counts = run(model, BY_KEY, live(parts))
    assert (len(frames), counts["items_unidentified"]) == (400, 80)
