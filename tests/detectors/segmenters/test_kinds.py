"""What follows from the list of segmenters: the checks of the config's table, and the stored state."""

import runpy
from pathlib import Path

import msgspec
import pytest

from beltwise import InputError
from beltwise.detectors.archive import pack, unpack
from beltwise.detectors.feed import Feed
from beltwise.detectors.segmenters.kinds import KINDS, StoredSegmenter

GATE = {"kind": "gate", "channel": "presence", "on": 0.6, "off": 0.4}
AS_RELEASED = [
    ({"kind": "frame"}, "EachFrame", []),
    ({"kind": "key", "min_frames": 2}, "ByKey", ["unfinished", "key_at_end", "lasting_keys"]),
    (GATE, "Gate", ["present"]),
    ({"kind": "trigger", "channel": "beam"}, "Gate", ["present"]),
    ({"kind": "trigger"}, "ByMessage", ["started", "after_break"]),
    ({"kind": "hmm", "hmm": {"lag": 8}}, "Viterbi", ["waiting", "scores", "choices", "decoded", "fresh"]),
    ({"kind": "alarm", "off_frames": 3}, "Alarm", ["calm", "quiet", "grown"]),
]


@pytest.mark.parametrize(("table", "tag", "fields"), AS_RELEASED)
def test_settings_and_state_are_stored_under_their_released_names(table, tag, fields):
    feed = Feed(segmenter=table)
    assert msgspec.msgpack.decode(pack(feed)) == {"segmenter": table}
    segmenter = feed.segmenter.start()
    stored = msgspec.msgpack.decode(pack(segmenter))
    assert stored["type"] == tag
    assert stored.keys() == {"type", "item", "headless", "borders", "silent_ends", *fields}
    assert unpack(pack(segmenter), StoredSegmenter) == segmenter


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"kind": "gat"}, "segmenter.kind: input should be 'frame', 'key', .*, not 'gat'"),
        ({"kind": ["gate"]}, "segmenter.kind: input should be"),
        ({"chanel": "presence"}, "segmenter: unknown key 'chanel'; .*'channel'"),
        ({"kind": "trigger", "on": 1}, "segmenter: on means nothing to the kind 'trigger'; set kind = \"gate\""),
        ({"off_frames": 2}, "segmenter: off_frames means nothing to the kind 'frame'; set kind = \"alarm\""),
        ({"kind": "gate", "on": 1}, "segmenter: a gate needs channel, on and off"),
        ({"kind": "hmm", "hmm": {"lag": 1}}, "segmenter.hmm.lag: input should be greater"),
        ("gate", "segmenter: input should be a valid dictionary"),
    ],
)
def test_a_wrong_table_is_refused_with_its_place_and_cause(table, message):
    with pytest.raises(InputError, match=message):
        Feed(segmenter=table)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_has_the_help_that_the_manual_is_made_of(kind):
    assert KINDS[kind].__doc__
    help_of = runpy.run_path(str(Path(__file__).parents[3] / "docs/generate_config.py"))["help_of"]
    assert set(KINDS[kind].model_fields) - {"kind", "hmm"} <= set(help_of(KINDS[kind]))
