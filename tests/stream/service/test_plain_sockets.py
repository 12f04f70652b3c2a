"""Producers and consumers that know only ZeroMQ."""

import json
import time

import msgspec
import numpy as np
import pytest
import zmq

from beltwise import Pipeline
from beltwise.configs.line import LineSettings
from beltwise.configs.service import Serving
from beltwise.stream.log import Block
from beltwise.stream.outputs import Event
from beltwise.stream.service.service import Service

APPLE, GRENADE = [0.0, 0.5], [6.0, 5.5]
FRAMES = np.array([APPLE, GRENADE, APPLE])
CLASSES = ["apple", "grenade", "apple"]


@pytest.fixture
def line(serve, plug):
    def start(**settings):
        served = serve(plain=True, **settings)
        return served, plug(zmq.PUSH, served["pull"]), plug(zmq.PULL, served["push"])

    return start


def test_the_three_line_exchange(line, model, until):
    served, into, out = line()
    into.send_json({"source": "line-1", "seq": 0, "x": APPLE})
    decision = out.recv_json()
    assert [decision[key] for key in ("source", "item", "class", "action")] == ["line-1", 0, "apple", "apple"]
    assert list(decision["posterior"].values()) == pytest.approx(model.posterior([APPLE])[0])
    into.send_json({"source": "line-1", "item": 0, "label": "apple"})
    until(lambda: served.count("labels_learnt") == 1)


def test_without_a_journal_lone_items_get_what_a_block_would(line, model):
    """Each is answered before it is watched, yet the drift is found at the same item."""
    settings = {"learning": {"audit": 0.2, "audit_action": "grenade", "drifting": ["weight"]}}
    frames = np.random.default_rng(0).normal(size=(200, 2)) + np.repeat([[0, 0], [2, 0]], 100, axis=0)
    outputs = Pipeline(model, **settings).process([Block(frames)])
    assert any(isinstance(output, Event) for output in outputs)
    served, into, out = line(line=settings, journal=False, push_events=True)
    sent = iter(frames.tolist())
    for output in outputs:
        if isinstance(output, Event):
            assert out.recv_json()["message"] == output.message
            continue
        for expected in output:
            into.send_json({"x": next(sent)})
            assert out.recv_json() | {"time": 0} == expected | {"time": 0}
    assert (served.count("items"), out.poll(0)) == (200, 0)


def test_names_missing_values_and_stamps(line):
    _, into, out = line()
    stamps = {"key": "box 7", "time": "2024-05-01T10:00:00Z", "position": 12.5}
    for x in ({"red": 6, "other": 0, "weight": None}, [None, 6], [float("nan"), 6]):
        into.send_json({"x": x, **stamps})
    decisions = [out.recv_json() for _ in range(3)]
    assert all(each.items() >= (stamps | {"class": "grenade"}).items() for each in decisions)
    assert decisions[0]["log_likelihood"] == decisions[1]["log_likelihood"] == decisions[2]["log_likelihood"]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_block_is_answered_in_columns(line, model, dtype):
    _, into, out = line()
    block = {"x": FRAMES.astype(dtype).tobytes(), "width": 2, "dtype": dtype, "seq": 10, "key": ["a", "b", "c"]}
    into.send(msgspec.msgpack.encode(block))
    columns = msgspec.msgpack.decode(out.recv())
    assert (columns["type"], columns["key"]) == ("decisions", ["a", "b", "c"])
    assert [columns["classes"][k] for k in np.frombuffer(columns["class"], "<u2")] == CLASSES
    assert np.frombuffer(columns["first"], "<i8").tolist() == [10, 11, 12]
    np.testing.assert_allclose(np.frombuffer(columns["posterior"], "<f8").reshape(3, 2), model.posterior(FRAMES))
    widths = {"source": 4, "item": 8, "last": 8, "action": 2, "flags": 1, "risk": 16, "log_likelihood": 16}
    assert {name: len(columns[name]) / 3 for name in widths} == widths


def test_bad_input_is_counted_and_logged_at_a_bounded_rate(line, monkeypatch):
    said = []
    monkeypatch.setattr("logging.Logger.handle", lambda self, record: said.append(record.reason))
    served, into, out = line()
    into.send_json({"x": APPLE})
    version = out.recv_json()["model"]
    for _ in range(100):
        for body in (b"", b"\xc1", b'{"x": [0, 0], "key": [1, 2]}', b'{"x": [1]}', b'{"item": 0, "label": "pear"}'):
            into.send(body)
    into.send_json({"x": GRENADE})
    assert out.recv_json().items() >= {"item": 1, "class": "grenade", "model": version}.items()
    expected = {"messages_malformed": 300, "messages_of_wrong_width": 100, "labels_of_unknown_classes": 100}
    assert served.status()["counts"].items() >= expected.items()
    assert set(said) == set(expected)
    assert len(said) < 20


def test_wild_frame_numbers_leave_the_counts_storable(line):
    served, into, out = line()
    for seq in [0, 2**62] * 6:
        into.send_json({"seq": seq, "x": APPLE})
        out.recv()
    assert served.count("frames_lost") == 2**63 - 1


def _numpy(array, **header):
    return [json.dumps({"dtype": str(array.dtype), "shape": array.shape, **header}).encode(), array.tobytes()]


def _pieces(content):
    return [[content[at : at + 5]] for at in range(0, len(content), 5)]


FORMS = {
    "json": ("messages", [[json.dumps({"x": FRAMES.tolist()}).encode()]]),
    "numpy": ("numpy", [_numpy(FRAMES.astype(">f4"))]),
    "imagezmq": ("numpy", [_numpy(frame.astype(np.uint8).reshape(2, 1), msg="camera") for frame in FRAMES]),
    "float32": ("float32", _pieces(FRAMES.astype("<f4").tobytes())),
    "float64": ("float64", _pieces(FRAMES.tobytes())),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("socket", "binds"), [("pull", True), ("pull", False), ("sub", True), ("sub", False)])
def test_every_input_and_format(serve, plug, ipc, socket, binds, form):
    given = {"socket": socket, "bind" if binds else "connect": ipc("in"), "format": FORMS[form][0]}
    served = serve(inputs=[given | ({"topics": ["belt"]} if socket == "sub" else {})], push=ipc("out"), journal=False)
    out = plug(zmq.PULL, served["push"])
    into = plug(zmq.XPUB if socket == "sub" else zmq.PUSH, ipc("in"), bind=not binds)
    if socket == "sub":
        assert into.recv() == b"\1belt"
        into.send_multipart([b"other", *FORMS[form][1][0]])
    for parts in FORMS[form][1]:
        into.send_multipart([b"belt-1"] * (socket == "sub") + parts)
    source = "camera" if form == "imagezmq" else "belt-1" if socket == "sub" else "default"
    decisions = [out.recv_json() for _ in CLASSES]
    assert [(each["source"], each["class"]) for each in decisions] == [(source, name) for name in CLASSES]


def test_a_topic_may_lead_the_message(serve, plug, ipc):
    served = serve(inputs=[{"socket": "sub", "bind": ipc("in")}], push=ipc("out"))
    into = plug(zmq.XPUB, ipc("in"))
    into.recv()
    into.send(b'belt {"x": [0, 0]}')
    assert plug(zmq.PULL, served["push"]).recv_json()["source"] == "belt"


@pytest.mark.parametrize("form", FORMS)
def test_every_request_gets_one_reply(serve, plug, ipc, form):
    serve(inputs=[{"socket": "rep", "bind": ipc("in"), "format": FORMS[form][0]}])
    asking, decisions = plug(zmq.REQ, ipc("in")), []
    asking.send_multipart([b"one", b"two", b"three"])
    assert "error" in asking.recv_json()
    for parts in FORMS[form][1]:
        asking.send_multipart(parts)
        decisions += asking.recv_json()["decisions"]
    assert [each["class"] for each in decisions] == CLASSES


def test_a_request_that_is_sent_again_gets_the_reply_that_it_missed(serve, plug, ipc):
    """The sensor times out twice before the line is up, and REQ takes only the reply to its last attempt."""
    sensor = plug(zmq.REQ, ipc("in"), req_relaxed=True, req_correlate=True)
    request = {"epoch": 1, "seq": 0, "x": GRENADE}
    for _ in range(3):
        sensor.send_json(request)
    served = serve(inputs=[{"socket": "rep", "bind": ipc("in")}])
    assert [(each["item"], each["class"]) for each in sensor.recv_json()["decisions"]] == [(0, "grenade")]
    assert served.count("items") == 1
    for other in ({"epoch": 1, "seq": 1, "end": True}, request):
        sensor.send_json(other)
        assert sensor.recv_json() == {"decisions": []}


def test_the_tap_copies_by_source(line, plug, until):
    served, into, out = line(tap="tcp://127.0.0.1:*")
    monitor, decided = plug(zmq.SUB, served["tap"]), []
    monitor.subscribe("b")

    def heard():
        for source in "ab":
            into.send_json({"source": source, "x": APPLE})
            decided.append(out.recv_json())
        return monitor.poll(10)

    until(heard)
    topic, body = monitor.recv_multipart()
    assert topic == b"b"
    assert json.loads(body) in decided[1::2]


def test_late_decisions_are_withheld_and_silence_has_a_heartbeat(line):
    served, into, out = line(line={"deadline": {"seconds": 600, "counted_from": "time"}}, heartbeat=0.05)
    assert out.recv_json()["event"] == "heartbeat"
    now = time.time()
    into.send_json({"x": FRAMES.tolist(), "time": [now - 700, now, now - 700]})
    into.send_json({"x": APPLE, "time": now})
    decisions = (each for each in iter(out.recv_json, None) if "event" not in each)
    assert [(each["item"], each["expires"]) for each in (next(decisions), next(decisions))] == [
        (1, now + 600),
        (3, now + 600),
    ]
    assert served.count("decisions_expired") == 2


def test_what_expired_during_a_restart_is_withheld(serve, line, plug, until, command, monkeypatch):
    deadline = {"deadline": {"seconds": 600}}
    first = serve(plain=True, line=deadline)
    plug(zmq.PUSH, first["pull"]).send_json({"x": FRAMES.tolist()})
    until(lambda: first.count("items") == 3)
    first.stop()
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 700)
    second, into, out = line(line=deadline, heartbeat=1e6)
    into.send_json({"x": APPLE})
    assert out.recv_json()["item"] == 3
    assert second.count("decisions_expired") == 3
    assert len(command("export", "decisions", "--state", second.state).splitlines()) == 1 + 4


def test_push_resumes_after_a_restart(serve, line, plug, until):
    first, into, out = line()
    into.send_json({"x": APPLE})
    assert out.recv_json()["item"] == 0
    first.stop()
    _, into, out = line()
    into.send_json({"x": APPLE})
    assert out.recv_json()["item"] == 1


def test_a_stalled_consumer_holds_the_input_back_and_loses_nothing(serve, plug, until):
    served = serve(plain=True, journal=False, buffer_megabytes=0.01)
    into = plug(zmq.PUSH, served["pull"])
    for _ in range(5000):
        into.send_json({"x": APPLE})
    until(lambda: not served.status()["admitting"])
    assert served.count("items") < 5000
    out = plug(zmq.PULL, served["push"])
    assert [out.recv_json()["item"] for _ in range(5000)] == list(range(5000))


def test_a_flood_does_not_starve_another_source(serve, plug, ipc, until):
    """With the line held back, a flood queues up first. The quiet source must then overtake it."""
    served = serve(plain=True, pull=ipc("in"), journal=False, buffer_megabytes=0.001)
    flood, quiet = (plug(zmq.PUSH, served["pull"], sndhwm=0, immediate=True) for _ in range(2))
    for _ in range(20_000):
        flood.send(b'{"source": "flood", "x": [0, 0]}')
    until(lambda: not served.status()["admitting"])
    quiet.send_json({"source": "quiet", "x": APPLE})
    out = plug(zmq.PULL, served["push"])
    assert "quiet" in (out.recv_json()["source"] for _ in range(10_000))


def test_processed_plus_reported_gaps_equals_sent(serve, plug, ipc, until):
    served = serve(
        inputs=[{"socket": "sub", "bind": ipc("in")}], push=ipc("out"), journal=False, buffer_megabytes=0.001
    )
    sensor, sent = plug(zmq.XPUB, ipc("in"), sndhwm=10), 20_000
    sensor.recv()
    for seq in range(sent):
        sensor.send(b'{"seq": %d, "x": [0, 0]}' % seq)
    out, received = plug(zmq.PULL, served["push"]), []
    while not received or received[-1] < sent - 1:  # a gap shows only when a later frame arrives
        if not out.poll(200):
            sensor.send(b'{"seq": %d, "x": [0, 0]}' % sent)
            sent += 1
        received.append(out.recv_json()["first"])
    assert served.count("frames_lost") > 0
    assert served.count("frames") == len(received) == sent - served.count("frames_lost")


def test_oversize_messages_are_refused_and_the_line_goes_on(serve, plug, ipc, until):
    """ZeroMQ itself drops the connection for the larger one, and would not make it again."""
    sensor = plug(zmq.XPUB, ipc("in"), bind=True)
    served = serve(inputs=[{"socket": "sub", "connect": ipc("in")}], push=ipc("out"), max_message_bytes=1024)
    sensor.recv()
    sensor.send_json({"x": [APPLE] * 200})
    until(lambda: served.count("messages_too_large") == 1)
    sensor.send(bytes(2 << 20))
    assert [sensor.recv(), sensor.recv()] == [b"\0", b"\1"]
    sensor.send_json({"x": APPLE})
    assert plug(zmq.PULL, served["push"]).recv_json()["item"] == 0
    assert served.count("disconnections") == 1


def test_push_sends_all_that_a_large_turn_decided(model, tmp_path, ipc, plug):
    """Or else a flood would leave the actuator ever further behind."""
    settings = Serving(state=tmp_path, pull=ipc("in"), push=ipc("out"))
    with Service({"": model}, LineSettings(), settings) as service:
        into, out, backlogs = plug(zmq.PUSH, ipc("in")), plug(zmq.PULL, ipc("out")), []
        into.send_json({"x": APPLE})

        def stopping():
            status = service.status()
            if status["counts"].get("items") == 1 and out.poll(0) and out.recv():
                into.send(msgspec.msgpack.encode({"x": bytes(50_000 * 16), "width": 2}))
            elif status["counts"].get("items") == 50_001:
                backlogs.append(status["undelivered"])
            return bool(backlogs)

        service.run(stopping)
    assert backlogs == [0]
