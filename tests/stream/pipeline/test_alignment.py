"""A join against a simulated truth. Each reading is its object's number, so the items show whose parts they have."""

from collections import Counter, defaultdict
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import pytest

from beltwise.detectors.join import Join
from beltwise.stream.log import Block
from beltwise.stream.pipeline.assembly import Assembler
from beltwise.stream.pipeline.parts import ARRIVAL, JoinedItem, JoinState

OBJECTS, OFFSET, WRAP, CARRIERS, SPEED = 600, 700, 4096, 40, 1000
WAYS = ("key", "carrier", "position")


@dataclass
class Line:
    """The shares are of the objects. No two faults come within three objects, unless they are `crowded`."""

    way: str
    sensors: int = 2
    missed: float = 0.03
    unread: float = 0.0
    misread: float = 0.0
    overtaking: float = 0.0
    crowded: bool = False
    slip: int = 0
    """From object 200 to 300."""
    outage: tuple[int, int] = (0, 0)
    """A sensor, and how many objects it misses from the 200th."""
    timed: bool = False
    noise: int = 3
    offset_error: int = 0
    bounces: float = 0.0
    gaps: tuple[int, ...] = (90, 160)
    """The least and the most between two objects, and the pitch if they lie in pockets."""
    wrap: int = WRAP
    backlog_of: int | None = None
    """The sensor whose parts all come first."""

    def parts(self, seed):
        rng = np.random.default_rng(seed)
        places = np.cumsum(np.array(range(*self.gaps))[rng.integers(len(range(*self.gaps)), size=OBJECTS)])
        shares = [self.missed, self.unread, self.misread, self.overtaking]
        faults = rng.choice(5, OBJECTS, p=[*shares, 1 - sum(shares)])
        for at in range(OBJECTS):
            if at < 30 or at > OBJECTS - 30 or (not self.crowded and (faults[at - 3 : at] < 4).any()):
                faults[at] = 4
        at_fault, parts = rng.integers(self.sensors, size=OBJECTS), []
        for sensor in range(self.sensors):
            travels = places + OFFSET * sensor
            for at in np.flatnonzero(faults == 3) if sensor else ():
                travels[at], travels[at + 1] = travels[at + 1], travels[at]
            for at in range(OBJECTS):
                fault = faults[at] if at_fault[at] == sensor else 4
                if fault == 0 or (sensor == self.outage[0] and 200 <= at < 200 + self.outage[1]):
                    continue
                key, position = at, int(travels[at] + rng.integers(-self.noise, self.noise + 1))
                position += sensor * (self.offset_error + self.slip * (200 <= at < 300))
                if fault == 2:  # as a neighbour's, or as no other's
                    key += int(rng.choice([-3, -2, -1, 1, 2, 3, 4, 10_020]))
                    position += int(rng.choice([-50, 50]))
                block = Block(
                    np.full((1, 1), float(at)), f"s{sensor}", time=travels[at] / SPEED if self.timed else None
                )
                if fault != 1 and self.way == "position":
                    block.position = position % self.wrap
                elif fault != 1:
                    block.key = key % CARRIERS if self.way == "carrier" else key
                parts.append((travels[at] / SPEED, block))
                if self.bounces and sensor and at > 30 and rng.random() < self.bounces:
                    again = Block(block.x, block.source, position=(position + 2) % self.wrap)
                    parts.append((travels[at] / SPEED, again))
        parts.sort(key=lambda each: each[0])
        if self.backlog_of is None:
            return parts
        return [(0.0, block) for _, block in sorted(parts, key=lambda each: each[1].source != f"s{self.backlog_of}")]

    def outcome(self, seed):
        """How many objects have each kind of result."""
        sensors = {f"s{at}": {"channels": [f"c{at}"], "offset": OFFSET * at} for at in range(self.sensors)}
        by = {"by": "position", "tolerance": 30, "wrap": self.wrap} if self.way == "position" else {}
        assembler = Assembler(JoinState(), Join(sensors=sensors, wait=2, **by), (), Counter())
        parts = self.parts(seed)
        for second, block in parts:
            if self.backlog_of is None:
                assembler.tick(second)
            assembler.take(block, second)
        assembler.finish()
        decisions, found = defaultdict(list), Counter()
        for item in (each for each in assembler.ready if type(each) is JoinedItem):
            objects = {part.values[0] for part in item.parts if part}
            found["mixed"] += len(objects) > 1 and not item.is_doubtful
            found["fallback"] += item.is_doubtful
            for each in objects:
                decisions[each].append((item.is_doubtful, len(objects) == 1))
        found["none"] = len({block.x.item() for _, block in parts} - decisions.keys())
        for own in decisions.values():
            alone = [is_doubtful for is_doubtful, is_its_own in own if is_its_own]
            found["twice"] += len(alone) > 1
            found["conflict"] += len(alone) > 1 and not all(alone)
        return +found


ARRIVALS = {
    "live": {},
    "first-sensor-first": {"backlog_of": 0},
    "second-sensor-first": {"backlog_of": 1},
    "timed-backlog": {"backlog_of": 0, "timed": True},
}
each_arrival = pytest.mark.parametrize("arrival", ARRIVALS.values(), ids=ARRIVALS)
each_way = pytest.mark.parametrize("way", WAYS)


def faults_in(found):
    return {name: found[name] for name in ("none", "conflict", "mixed") if found[name]}


@each_arrival
@each_way
@pytest.mark.parametrize("sensors", [2, 3])
def test_parts_that_are_missed_or_unread_bring_no_fallback_and_no_second_decision(way, sensors, arrival):
    assert not Line(way, sensors, unread=0.04, **arrival).outcome(0)


@each_arrival
@each_way
@pytest.mark.parametrize("sensors", [2, 3])
def test_a_misread_object_gets_the_fallback_and_its_neighbours_do_not(way, sensors, arrival):
    found = Line(way, sensors, unread=0.03, misread=0.03, **arrival).outcome(1)
    assert not faults_in(found)
    assert 0 < found["fallback"] <= 3 * 0.03 * OBJECTS


@each_arrival
@pytest.mark.parametrize("way", ["key", "carrier"])
@pytest.mark.parametrize("share", [0.01, 0.15])
def test_items_may_overtake_each_other(way, share, arrival):
    assert not Line(way, overtaking=share, **arrival).outcome(0)


def test_a_misread_key_is_found_among_items_that_overtake():
    assert not faults_in(Line("key", overtaking=0.1, misread=0.03).outcome(0))


@each_arrival
def test_slip_beyond_the_tolerance_brings_the_fallback_while_it_lasts(arrival):
    found = Line("position", slip=45, **arrival).outcome(0)
    assert not faults_in(found)
    assert 180 < found["fallback"] < 220  # two for each object


@each_arrival
def test_slip_by_a_whole_item_is_found_out_by_the_uneven_gaps(arrival):
    """Until the gaps differ, it looks like one missed part."""
    found = Line("position", slip=120, **arrival).outcome(0)
    assert faults_in(found).keys() <= {"mixed"}
    assert found["mixed"] < 10 < found["fallback"] < 150


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("gaps", [(90, 160), (100, 300, 100), (40, 80)])
def test_noise_within_the_tolerance_is_never_taken_for_slip_for_long(gaps, seed):
    found = Line("position", 3, missed=0.08, crowded=True, noise=10, gaps=gaps).outcome(seed)
    assert (faults_in(found), found["fallback"] < 0.02 * OBJECTS) == ({}, True)


def test_slip_by_a_whole_pocket_is_found_out_by_the_empty_ones():
    assert Line("position", slip=100, gaps=(100, 300, 100)).outcome(0)["mixed"] < 15


def test_an_offset_that_is_wrong_by_a_whole_item_is_found_out():
    assert Line("position", offset_error=120).outcome(0)["mixed"] < 15


def test_close_objects_join_by_the_offset_as_it_is_seen():
    found = Line("position", offset_error=12, gaps=(20, 50)).outcome(0)
    assert found["mixed"] + found["fallback"] < 20


def test_a_trigger_that_bounces_makes_no_second_decision():
    assert not Line("position", bounces=0.05).outcome(0)


@pytest.mark.parametrize("seed", range(4))
def test_the_first_sensor_comes_back_after_a_lap_of_a_long_encoder(seed):
    assert not Line("position", outage=(0, 300), wrap=32768).outcome(seed)


@pytest.mark.parametrize("way", ["key", "position"])
def test_on_a_quiet_line_a_missed_part_neither_holds_nor_doubts_another_item(way):
    sensors = {f"s{at}": {"channels": [f"c{at}"], "offset": OFFSET * at * (way == "position")} for at in range(2)}
    assembler = Assembler(JoinState(), Join(by=way, tolerance=30, sensors=sensors), (), Counter())
    decided, parts = {}, Line(way, missed=0.1, gaps=(200, 20_000), wrap=10**9).parts(0)
    ticks = [(second + after, None) for second, _ in parts for after in (0.5, 1, 2, 5)]
    for second, block in sorted(ticks + parts, key=lambda each: each[0]):
        assembler.take(block, second) if block else assembler.tick(second)
        decided |= {item: second for item in assembler.ready if type(item) is JoinedItem}
        assembler.ready.clear()
    assert not any(item.is_doubtful for item in decided)
    assert max(at - item.parts[1].marks[ARRIVAL] for item, at in decided.items() if not item.lacking) < 2.5


@each_arrival
@pytest.mark.parametrize("way", ["carrier", "position"])
@pytest.mark.parametrize("sensor", [0, 1])
def test_after_an_outage_of_laps_no_part_joins_the_wrong_lap_unsaid(way, sensor, arrival):
    found = Line(way, outage=(sensor, 80), **arrival).outcome(0)
    assert not faults_in(found)
    assert bool(found["fallback"]) == (arrival.keys() == {"backlog_of"})


@pytest.mark.parametrize("seed", range(12))
def test_parts_in_no_order_at_all_leave_nothing_behind_and_survive_a_restart(seed):
    rng = np.random.default_rng(seed)
    sensors = {f"s{at}": {"channels": [f"c{at}"], "offset": 100 * at} for at in range(2 + seed % 2)}
    by = {"by": "position", "tolerance": 30} if seed % 4 > 1 else {}
    join = Join(sensors=sensors, wait=2, wrap=1000, max_items=int(rng.choice([8, 1000])), **by)
    steady, restarted = (Assembler(JoinState(), join, (), Counter()) for _ in range(2))
    counters, uptime, wild = np.zeros(3, int), 0.0, rng.choice([0.02, 0.3])
    for step in range(400):
        sensor = int(rng.integers(len(sensors)))
        counters[sensor] += rng.integers(-4, 12) if rng.random() < wild else 1
        count, uptime = int(counters[sensor]), uptime + rng.choice([0, 0.05, 3], p=[0.5, 0.49, 0.01])
        block = Block(np.full((1, 1), float(step)), f"s{sensor}", time=uptime if seed % 3 == 0 else None)
        if rng.random() > wild / 2:
            block.key = count % (10 if seed % 5 else 10_000)
            block.position = (count * 50 + 100 * sensor + int(rng.integers(25))) % 1000
        if step % 40 == 0:
            ready, restarted = restarted.ready, Assembler(deepcopy(restarted.state), join, (), Counter())
            restarted.ready += ready
        for each in (steady, restarted):
            each.tick(uptime)
            each.take(block, uptime)
    results = []
    for each in (steady, restarted):
        each.finish()
        assert not each.is_waiting
        results.append(each.frames([item for item in each.ready if type(item) is JoinedItem]))
    np.testing.assert_array_equal(*results)
    assert max(Counter(results[0][~np.isnan(results[0])]).values(), default=1) == 1  # no reading is judged twice
