"""What plants publish, and what the line gets of it."""

import json
from datetime import UTC, datetime
from functools import cache
from itertools import combinations, product
from unittest.mock import Mock
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub

from beltwise.bridges.intake import Intake
from beltwise.bridges.payloads import parsed
from beltwise.bridges.topics import Router, filter_of, matched, topic_for, without_overlap
from beltwise.configs.bridge import BridgeConfig, Mqtt
from beltwise.detectors.errors import InputError
from beltwise.stream.service.turn import Complaints

NOW, THEN = 1_800_000_000.0, datetime(2024, 5, 1, 10, tzinfo=UTC).timestamp()


class Recorded(Intake):
    def __init__(self):
        super().__init__(Mock(), None, None)
        self.got = []

    def reading(self, source, tag, value, time):
        self.got.append((tag, value, time) if source == "line" else (source, tag, value, time))

    def frame(self, source, x, time, stamps):
        super().frame(source, x, time, stamps)
        self.got.append((x, time, stamps))

    def report(self): ...

    sample = report


def taken(payload, at="plant/TT1", kind="readings", retained=False, **table):
    settings = Mqtt(url="mqtt://127.0.0.1", heartbeat="plant/alive", **{kind: [{"topic": "plant/#"} | table]})
    router = Router(settings, "line", intake := Recorded(), complaints := Complaints())
    payload = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    for _ in range(2):  # the second time, the route is known
        intake.got.clear()
        complaints.counts.clear()
        router.take(at, payload, retained, NOW)
    return intake.got, dict(complaints.counts)


@pytest.mark.parametrize(
    ("payload", "value", "time"),
    [
        (b"50.2", 50.2, NOW),
        (b" +5e1\r\n", 50, NOW),
        (b"50.2\0", 50.2, NOW),
        (b'"50.2"', 50.2, NOW),
        (b"true", True, NOW),
        (b"FALSE", False, NOW),
        (b"null", None, NOW),
        (b"RUN", "RUN", NOW),
        ({"value": 5, "unit": "C", "id": "probe-7", "status": "running"}, 5, NOW),
        ({"value": 5, "time": THEN, "quality": 192}, 5, THEN),
        ({"Value": "5", "Timestamp": "2024-05-01T12:00:00+02:00", "Quality": "Good_LocalOverride"}, 5, THEN),
        ({"v": 5, "t": THEN * 1e3, "q": True}, 5, THEN),
        ({"val": True, "ts": int(THEN) * 10**9}, True, THEN),
        ({"Value": 5, "SourceTimestamp": "2024-05-01T10:00:00.0000000Z", "StatusCode": 0}, 5, THEN),
        ({"timestamp": THEN, "data": {"value": 5}}, 5, THEN),
        ({"tag": "TT1", "value": 5}, 5, NOW),
    ],
)
def test_one_value(payload, value, time):
    assert taken(payload) == ([("TT1", value, time)], {})


@pytest.mark.parametrize(
    "quality",
    [{"quality": each} for each in (0, 24, 64, False, "Bad", "UncertainLastUsableValue", "stale")]
    + [{"StatusCode": 0x80000000}, {"StatusCode": {"Code": 0x40000000, "Symbol": "Uncertain"}}],
)
def test_bad_quality_is_missing(quality):
    assert taken({"value": 5} | quality) == ([("TT1", None, NOW)], {"qualities_bad": 1})


@pytest.mark.parametrize(
    "payload",
    [
        {"time": THEN, "a": 1, "b": 2},
        {"ts": THEN * 1e3, "values": {"a": 1, "b": 2}},
        {"a": {"value": 1, "time": THEN}, "b": {"value": 2, "time": THEN, "quality": "good"}},
        {"timestamp": NOW, "values": [{"id": "a", "v": 1, "q": True, "t": THEN}, {"id": "b", "v": 2, "t": THEN}]},
        {"timestamp": THEN, "metrics": [{"name": "a", "value": 1, "type": "Float"}, {"name": "b", "value": 2}]},
        [{"tag": "a", "value": 1, "time": THEN}, {"tag": "b", "value": 2, "time": THEN}],
    ],
)
def test_several_values(payload):
    assert taken(payload, topic="plant/TT1") == ([("a", 1, THEN), ("b", 2, THEN)], {})


def test_names():
    def tags(payload, at, **table):
        return [each[:-2] for each in taken(payload, at, **table)[0]]

    assert tags(1, "plant/p1/temp") == [("p1/temp",)]
    assert tags(1, "plant/p1/temp", topic="plant/{source}/+") == [("p1", "temp")]
    assert tags(1, "plant/p1/temp", topic="plant/{unit}/{what}", tag="{what}@{unit}") == [("temp@p1",)]
    assert tags({"m": {"t": 1}, "x": [2, 3]}, "plant/p1") == [("p1/m.t",), ("p1/x[0]",), ("p1/x[1]",)]
    assert tags({"v": 230, "i": 5, "t": 21}, "plant/m", topic="plant/m") == [("v",), ("i",), ("t",)]
    assert tags({"temperature": 1}, "plant/m", tag="TT1") == [("TT1",)]
    assert taken({"a": 1, "b": 2}, tag="TT1") == ([], {"messages_malformed": 1})
    assert taken({"alive": True}, "plant/alive") == ([], {})


def test_stated_keys():
    payload = {"m": {"at": THEN, "ok": 0}, "r": {"deg": 5, "rh": 6}}
    keys = {"time": "m.at", "quality": "m.ok", "good": [0]}
    assert taken(payload, value="r.deg", **keys) == ([("TT1", 5, THEN)], {})
    assert taken(payload, tag="{field}", **keys) == ([("r.deg", 5, THEN), ("r.rh", 6, THEN)], {})
    assert taken({"quality": 0.9, "time": 3}, tag="{field}", quality="", time="")[0] == [
        ("quality", 0.9, NOW),
        ("time", 3, NOW),
    ]
    assert taken({"value": 5, "time": 1234}) == ([("TT1", 5, NOW)], {"times_unreadable": 1})
    assert taken({"other": 5}, value="deg") == ([], {"messages_malformed": 1})


def test_frames():
    def frames(payload, **table):
        return taken(payload, kind="frames", **table)[0]

    payload = {"serial": "A7", "time": THEN, "weight": 151, "red": {"value": 1, "quality": "bad"}}
    assert frames(payload, key="serial") == [({"weight": 151, "red": None}, THEN, {"key": "A7"})]
    assert frames([151, 0.6]) == [([151, 0.6], NOW, {})]
    assert frames({"x": [151, 0.6], "key": 7}) == [([151, 0.6], NOW, {"key": 7})]
    assert frames([{"weight": 1}, {"weight": 2}]) == [({"weight": 1}, NOW, {}), ({"weight": 2}, NOW, {})]
    assert frames(151, topic="plant/{key}") == [([151], NOW, {"key": "TT1"})]
    assert frames([[1, 2], [3, 4]]) == [([1, 2], NOW, {}), ([3, 4], NOW, {})]
    assert taken(151, "plant/120", "frames", topic="plant/{position}")[0] == [([151], NOW, {"position": 120})]


def test_a_bad_frame_does_not_take_the_others_with_it():
    got, counts = taken([{"a": 1}, {"a": 2, "key": [1]}, {"a": 3}], kind="frames")
    assert ([x for x, *_ in got], counts) == ([{"a": 1}, {"a": 3}], {"messages_malformed": 1})
    assert taken(b'{"a": 1, "\\ud800": 2}', kind="frames") == ([], {"messages_malformed": 1})


def test_labels_and_reports_keep_the_keys_of_the_protocol():
    intake = Intake(Mock(return_value=(sender := Mock())), Mock(), None)
    intake.label("belt", {"item": 3, "label": "apple", "chosen": True})
    intake.label("belt", {"item": 3, "outcome": "failed", "count": 5})
    intake._store({}, intake._others)
    assert (sender.label.call_args.kwargs["chosen"], sender.report.call_args.kwargs["count"]) == (True, 5)


def test_input_is_dropped_and_counted_once_too_much_waits():
    intake = Intake(Mock(), None, complaints := Complaints())
    intake.frame("line", [0.0] * 499_999, NOW, {})
    assert intake.has_room()
    intake.reading("line", "TT1", 0.0, NOW)
    assert (intake.has_room(), complaints.counts) == (False, {"input_dropped": 1})


def test_retained_messages():
    assert taken(5, retained=True) == ([("TT1", 5, NOW)], {})
    assert taken(b"") == ([], {})
    for kind in ("frames", "labels"):
        assert taken({"key": 1, "label": 2}, kind=kind, retained=True) == ([], {"retained_skipped": 1})


@pytest.mark.parametrize(
    "payload", [b"\xff\xfe\x08", b'{"value": ', b"{}", b"[" * 10**5, b"x" * 300, b'{"value": "\\ud800"}']
)
def test_bad_messages_are_counted(payload):
    assert taken(payload) == ([], {"messages_malformed": 1})


NAMES = "value v t q time quality tag id key label item size found outcome since x position context"
KEYS = st.sampled_from(NAMES.split())
SCALARS = st.none() | st.booleans() | st.integers() | st.just(10**400) | st.floats() | st.text()


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner)) | st.binary())
def test_no_message_raises(payload):
    for kind in ("readings", "frames", "labels"):
        assert set(taken(payload, kind=kind)[1]) <= {"messages_malformed", "qualities_bad", "times_unreadable"}


@given(st.text(st.sampled_from("a/+#$%{} \0\n\x85\uffffü") | st.characters(codec="utf-8"), min_size=1))
def test_a_name_stays_within_its_level(name):
    topic = topic_for("{source}/x", {"source": name})
    level, last = topic.split("/")
    assert (unquote(level), last) == (name, "x")
    assert topic.isprintable()
    assert not set("+#$") & set(topic)


@given(
    *[st.lists(st.sampled_from(levels), min_size=1, max_size=3) for levels in (["a", "b", "+", "{x}"], ["a", "b", ""])],
    st.booleans(),
)
def test_topics_match_as_in_paho(template, topic, is_open):
    template, topic = "/".join(template + ["#"] * is_open), "/".join(topic)
    assert (matched(template, topic) is not None) == topic_matches_sub(filter_of(template), topic)


def test_no_topic_matches_two_subscriptions():
    def paths(levels):
        return ["/".join(each) for depth in (1, 2, 3) for each in product(levels, repeat=depth)]

    filters = ["#", "a/#", "+/b/#", "$a/#", *paths("ab+")[:12], "a/+/b", "+/b/+", "b/b/a"]
    topics = [*paths("abc"), "$a/b"]
    taken_by = cache(lambda each: {topic for topic in topics if topic_matches_sub(each, topic)})
    for wanted in combinations(filters, 3):
        got = [topic for each in without_overlap(wanted) for topic in taken_by(each)]
        assert len(got) == len(set(got))
        assert set(got) >= set().union(*map(taken_by, wanted))
    assert without_overlap(["a/b", "a/c", "b/#", "b/c"]) == ["a/b", "a/c", "b/#"]


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({}, "give either"),
        ({"mqtt": {"url": "mqtt://h"}}, "carries nothing"),
        ({"mqtt": {"url": "mqtt://me:hunter2@h"}}, "holds a login"),
        ({"mqtt": {"url": "mqtt://h/?password=hunter2"}}, "holds a login"),
        ({"mqtt": [{"url": "mqtt://h", "password": "hunter2"}]}, "one table"),
        ({"opcua": "opc.tcp://me:hunter2@h"}, "one table"),
        ({"mqtt": {"url": "mqtt://h", "frames": [{"topic": "a/{sorce}"}]}}, "may have 'source'"),
        ({"mqtt": {"url": "mqtt://h", "password": "hunter2"}}, "password_"),
        ({"mqtt": {"url": "h:1883"}}, "mqtts://HOST:PORT"),
        ({"mqtt": {"url": "mqtt://h", "ca": "ca.pem"}}, "begin url with mqtts"),
        ({"mqtt": {"url": "mqtt://h", "alarms": "a/#"}}, "no topic to publish on"),
        ({"mqtt": {"url": "mqtt://h", "alarms": "a/{action}"}}, "may have 'source'"),
        ({"mqtt": {"url": "mqtt://h", "readings": [{"topic": "a/#/b"}]}}, "# comes last"),
        ({"opcua": {"url": "opc.tcp://h", "alive": "i=1"}}, "server_certificate"),
    ],
)
def test_a_bad_config_is_refused_without_its_secret(config, said):
    with pytest.raises(InputError, match=said) as refusal:
        BridgeConfig(**config)
    assert "hunter2" not in str(refusal.value)


def test_broken_json_is_shown():
    with pytest.raises(ValueError, match=r"its JSON is broken at character 14: .*50,2"):
        parsed(b'{"value": 50,2}')
