"""A sensor gets the same decisions if it sends slowly, in batches, or with a counter that wraps."""

import numpy as np
import polars as pl
import pytest

import beltwise
from beltwise.configs.schema import Columns
from beltwise.stream.datasets.blocks import table_blocks
from beltwise.stream.tables import open_table

POLICY = {"policy": {"target": "high", "prior": 0.3, "miss": 1, "false_alarm": 1}}
WAYS = {
    "gate": ("gate", ()),
    "keys and blanks": ("key", ("key", "empty")),
    "keys and ends": ("key", ("key", "end")),
    "keys": ("key", ("key",)),
    "marks": ("trigger", ("start", "end")),
}


def messages(way, items=60):
    """One for each frame of a belt, or None where the sensor sends nothing."""
    rng, sends = np.random.default_rng(0), WAYS[way][1]
    for item in range(items):
        empty = {"x": [0.0]} | ({"key": ""} if sends else {})
        yield from [empty if not sends or "empty" in sends else None] * rng.integers(4, 12)
        length, level = rng.integers(5, 12), rng.choice([5, 5, 9])
        for at in range(length):
            marks = {"key": item, "start": at == 0, "end": at == length - 1}
            yield {"x": [rng.normal(level, 0.4)]} | {name: marks[name] for name in marks if name in sends}


def played(line, way, batch=1, beat=0.0, wrap=None):
    pipeline, rng, sent = line(WAYS[way][0], POLICY), np.random.default_rng(1), 0
    decisions = pipeline.tick(0)
    for at, message in enumerate(messages(way)):
        if at % batch == 0:
            decisions += pipeline.tick((at // batch + rng.uniform(0, 0.05)) * beat)
            pipeline = beltwise.Pipeline.restore(pipeline.save()) if at % 100 == 0 else pipeline
        if message:
            decisions += pipeline.push(**message, seq=sent % wrap if wrap else sent)
            sent += 1
    return [(each["first"], each["last"], each["action"], *each["flags"]) for each in decisions + pipeline.end()]


@pytest.mark.parametrize(
    ("way", "batch", "beat"),
    [(way, 1, beat) for way in WAYS for beat in (2, 60)] + [(way, 50, 5) for way in WAYS if way != "keys"],
)
def test_a_source_with_a_beat_is_waited_for(line, way, batch, beat):
    expected, decided = played(line, way), played(line, way, batch, beat)
    changed = [item for item in expected if [each for each in decided if item[0] <= each[0] <= item[1]] != [item]]
    assert len(changed) <= 2  # those that the first two pauses cut


@pytest.mark.parametrize(
    ("way", "pauses"), [(way, (3, 6)) for way in WAYS] + [(way, (1, 3)) for way in WAYS if way != "keys"]
)
def test_a_source_with_an_uneven_beat_is_waited_for(line, way, pauses):
    """Keys alone show a slow sensor only if each of them outlasts a whole silence."""
    pipeline, rng, now = line(WAYS[way][0], POLICY), np.random.default_rng(1), 0.0
    decisions = pipeline.tick(now)
    for message in filter(None, messages(way)):
        now += rng.uniform(*pauses)
        decisions += pipeline.tick(now) + pipeline.push(**message)
    decided = [(each["first"], each["last"], each["action"], *each["flags"]) for each in decisions + pipeline.end()]
    assert decided[-50:] == played(line, way)[-50:]


@pytest.mark.parametrize("way", WAYS)
def test_a_counter_without_an_epoch_may_wrap(line, way):
    assert played(line, way, wrap=256) == played(line, way)


def test_a_counter_that_has_wrapped_may_still_start_over(line, push):
    pipeline = line()
    assert push(pipeline, [0, 5], seq=254) + push(pipeline, [5, 0, 5], seq=0) == [(255, 256)]
    assert push(pipeline, [0, 5, 0], seq=0) == [(258, 258, "gap"), (1, 1)]


def on_a_beat(pipeline, batches, beat=10):
    """For each batch, how many items were decided by the default silence after it."""
    decided = []
    for at, (values, block) in enumerate(batches):
        decisions = pipeline.tick(beat * at) + pipeline.push(np.array(values, float)[:, None], **block)
        decided.append(len(decisions + pipeline.tick(beat * at + 2)))
    return decided


@pytest.mark.parametrize(
    ("kind", "batch", "items"),
    [
        ("gate", lambda at: ([0, 0, 0, 0, 5, 5], {}), 1),
        ("gate", lambda at: ([5, 5], {}), 1),
        ("key", lambda at: ([5, 5], {"key": "unread" if at > 4 else at}), 1),
        ("key", lambda at: ([5, 5], {"key": [2 * at, 2 * at + 1]}), 2),
    ],
)
def test_a_sensor_that_sends_whole_objects_on_a_beat_is_not_waited_for(line, kind, batch, items):
    assert on_a_beat(line(kind), map(batch, range(8))) == [items] * 8


def test_objects_between_a_sensors_idle_messages_are_not_joined(line):
    assert on_a_beat(line(), [([0], {})] * 5 + [([5] * 6, {})] * 4)[5:] == [1] * 4


@pytest.mark.parametrize(("segmenter", "seconds"), [({}, 15), ({"silence": 3}, 3)])
def test_an_overdue_batch_is_a_silence(line, segmenter, seconds):
    pipeline = line(**segmenter)
    assert on_a_beat(pipeline, [([0], {})] * 4 + [([5], {})]) == [0] * 5
    assert pipeline.seconds_until_due == seconds - 2
    assert [each["flags"] for each in pipeline.tick(40 + seconds)] == [["gap"]]


def test_a_much_quicker_beat_takes_over(line):
    pipeline = line()
    for now in (0, 60, 120, 180, 190, 200):
        pipeline.tick(now)
        pipeline.push([5.0 if now == 200 else 0.0])
    assert pipeline.seconds_until_due == 15


def test_a_table_may_have_a_counter_that_wraps(line, tmp_path):
    pl.DataFrame({"x": [0, 5, 5, 0] * 200, "seq": (np.arange(800) + 2) % 256}).write_csv(tmp_path / "belt.csv")
    with open_table(tmp_path / "belt.csv") as table:
        blocks = list(table_blocks(table, ["x"], {}, Columns(), numbered=True))
    assert [block.seq for block, _ in blocks] == [2, 256, 512, 768]


@pytest.mark.parametrize("epochs", [range(4), [None] * 4])
def test_each_object_may_have_a_run_of_its_own(line, push, epochs):
    pipeline, decided = line("key"), []
    for key, epoch in zip("abcc", epochs, strict=True):
        decided += push(pipeline, [5, 5], key=key, seq=0, epoch=epoch, end=True)
        decided += push(pipeline, [], seq=2, epoch=epoch, end=True)  # as closing a sender does
    assert decided == [(0, 1), (0, 1), (0, 1), (0, 1, "gap")]
