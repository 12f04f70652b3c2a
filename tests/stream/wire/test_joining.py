"""Joining small messages must change nothing but the speed."""

import random

import msgspec
import numpy as np
import pytest

import beltwise
from beltwise.stream.log import Stop
from beltwise.stream.outputs import Decisions, Refused
from beltwise.stream.wire.joining import Joiner
from beltwise.stream.wire.messages import Decoder

ODDITIES = [
    *({"source": "b"}, {"epoch": 2}, {"seq": 3}, {"seq": None}, {"end": True}, {"start": True}, {"context": "x"}),
    *({"key": None}, {"key": [7]}, {"time": 5.0}, {"position": "p"}, {"features": ["red", "weight"]}),
    *({"x": x} for x in ([None, 1], [1], [[1, 2], [3, 4]], ["a", 1], {"red": 1}, [True, 2], None)),
    {"x": None, "label": "apple", "item": 0},
]


def bodies(rng):
    common = rng.choice([{}, {"epoch": 1}, {"features": ["weight", "red"]}])
    for seq in range(300):
        x = [rng.gauss(3, 3), rng.gauss(3, 3)]
        x = rng.choice([x, {"red": x[1], "weight": x[0]}, np.array(x).tobytes()])
        message = {"source": "a", "seq": seq, "x": x, "width": 2, "key": seq // 4, **common}
        message |= rng.choice(ODDITIES) if rng.random() < 0.15 else {}
        yield (msgspec.msgpack if isinstance(x, bytes) or seq % 2 else msgspec.json).encode(message)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("segmenter", [{"kind": "frame"}, {"kind": "key"}, {"kind": "trigger"}])
def test_joined_messages_give_the_decisions_and_counts_of_single_ones(model, segmenter, seed):
    decoder, singly, joined, faults = Decoder(model.features, {}), [], [], [0, 0]
    joiner = Joiner(decoder)
    for body in bodies(random.Random(seed)):
        for at, take in enumerate([lambda b: singly.append(decoder.message(b)), lambda b: joiner.append(joined, b)]):
            try:
                take(body)
            except Refused:
                faults[at] += 1
    joiner.settle()

    def outcome(entries):
        pipeline = beltwise.Pipeline(model, segmenter=segmenter)
        batches = [each for each in pipeline.process([*entries, Stop()]) if isinstance(each, Decisions)]
        stated = [{name: value for name, value in d.items() if value is not None} for batch in batches for d in batch]
        return stated, pipeline.counts

    assert len(joined) < 0.7 * len(singly)
    assert faults[0] == faults[1] > 0
    assert outcome(joined) == outcome(singly)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        ([1, 2.5], [[1, 2.5]]),
        ([[True, 2**60], [3, -0.5]], [[1, 2**60], [3, -0.5]]),
        ([[1, None], [3, 4]], [[1, np.nan], [3, 4]]),
        ([[1, 2], [3]], None),
        ([[1, 2], b"ab"], None),
        ([[1, 2], {3: 0, 4: 0}], None),
        ([1, [2, 3]], None),
        ([[1, 2, 3], [4, 5, 6]], None),
    ],
)
def test_lists_of_plain_numbers_are_read_as_any_others(x, expected):
    decoder, body = Decoder(["a", "b"], {}), msgspec.msgpack.encode({"x": x})
    if expected is None:
        with pytest.raises(Refused):
            decoder.message(body)
    else:
        np.testing.assert_array_equal(decoder.message(body).x, np.array(expected, float), strict=True)
