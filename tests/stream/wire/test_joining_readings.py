"""Messages of readings that are joined into one entry say what they said apart."""

import msgspec

from beltwise.stream.log import Readings
from beltwise.stream.wire.joining import Joiner
from beltwise.stream.wire.messages import Decoder

MESSAGES = [
    {"tag": ["a", "b"], "value": [1, 2], "time": 1},
    {"tag": ["c", "a", "b"], "value": [3, "on", 5], "time": [2, 2, 3]},
    {"tag": [], "value": [], "time": []},
    {"tag": "b", "value": 6, "time": 4},
    {"tag": ["b"], "value": [7], "time": 5},
    {"tag": ["a"], "value": ["off"], "time": 6},
    {"source": "other", "tag": ["a"], "value": [8], "time": 7},
    {"source": "other", "end": True},
    {"source": "other", "tag": ["b"], "value": [9], "time": 8},
]


def rows(entries):
    for entry in entries:
        if not isinstance(entry, Readings):
            yield entry.source, "end"
            continue
        for row, (tag, time, value) in enumerate(zip(entry.tag, entry.time, entry.value, strict=True)):
            yield entry.source, entry.tags[tag], time, entry.texts.get(row, value)


def test_they_keep_their_order_and_their_sources():
    decoder, bodies, entries = Decoder(("a", "b"), {}), list(map(msgspec.json.encode, MESSAGES)), []
    joiner = Joiner(decoder)
    for body in bodies:
        joiner.append(entries, body)
    joiner.settle()
    assert len(entries) == 6
    assert list(rows(entries)) == list(rows(map(decoder.message, bodies)))
