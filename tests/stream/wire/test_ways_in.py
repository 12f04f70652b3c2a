"""Names, times and array order are read alike on every way in."""

import csv
import io
import json
import struct
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
import zmq

from beltwise import InputError, Receiver, Sender

FRAMES = np.array([[0.0, 0.5], [6.0, 5.5]] * 2)
CLASSES = ["apple", "grenade"] * 2
DEADLINE = {"deadline": {"seconds": 30, "counted_from": "time"}}


@pytest.fixture
def asking(serve, plug, ipc):
    """Starts a line with a `rep` input, and gives a function that asks it."""

    def start(line=None, **given):
        serve(line=line, inputs=[{"socket": "rep", "bind": ipc("in"), **given}])
        socket = plug(zmq.REQ, ipc("in"))

        def ask(*parts):
            socket.send_multipart([json.dumps(each).encode() if isinstance(each, dict) else each for each in parts])
            return socket.recv_json()

        return ask

    return start


@pytest.fixture(params=["EAST-9", "WEST+5"])
def zone(request, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("zone")
def test_a_deadline_is_counted_only_from_a_time_that_can_be_meant(serve, ipc):
    served = serve(line=DEADLINE)
    now = time.time()
    wrong = {
        "is in milliseconds": int(now * 1000),
        "is in nanoseconds": time.time_ns(),
        "is not a time": "02/01/2027 10:00:00",
        "is in UTC but has no zone": np.datetime64("now"),
        "ahead of this clock": now + 3600,
        "not counted from 1970": 12.5,
    }
    right = [now, datetime.now(), datetime.now(UTC), np.datetime64(datetime.now()), pd.NaT, np.nan]
    with Sender(ipc(), timeout=30) as sender, Receiver(ipc(), timeout=30) as receiver:
        for cause, stamp in wrong.items():
            sender.send(FRAMES[:2], time=[now, stamp])
            with pytest.raises(InputError, match=cause):
                sender.flush()
        sender.send(np.zeros((len(right), 2)), time=right)
        assert receiver.receive(30).expires == pytest.approx([now + 30] * len(right), abs=20)
    assert served.count("times_refused") == len(wrong)


def test_a_plain_sensor_is_told_of_its_times_too(asking):
    assert "is in milliseconds" in asking(DEADLINE)({"x": [0, 0], "time": time.time() * 1000})["error"]


def test_without_such_a_deadline_a_time_is_only_handed_back(asking):
    assert asking()({"x": [0, 0], "time": "2/1/27"})["decisions"][0]["time"] == "2/1/27"


@pytest.mark.parametrize("order", "CF")
def test_a_header_may_state_the_order(asking, order):
    header = {"dtype": "float64", "shape": FRAMES.shape, "order": order}
    assert [each["class"] for each in asking(format="numpy")(header, FRAMES.tobytes(order))["decisions"]] == CLASSES


def test_a_configured_source_wins_over_an_images_name(asking):
    ask, header = asking(format="numpy", source="camera"), {"dtype": "float64", "shape": [2]}
    named = [{"msg": "0001.jpg"}, {"msg": "0002.jpg"}, {"source": "other"}]
    sources = [ask(header | name, FRAMES[0].tobytes())["decisions"][0]["source"] for name in named]
    assert sources == ["camera", "camera", "other"]


@pytest.mark.parametrize("tags", [0, 2])
def test_gnu_radios_header_of_tags_is_not_read_as_samples(asking, tags):
    ask, samples = asking(format="float32"), FRAMES.astype("<f4").tobytes()
    assert "Pass Tags" in ask(struct.pack("<HBQQ", 0x5FF0, 1, 8192, tags) + samples)["error"]
    assert [each["class"] for each in ask(samples)["decisions"]] == CLASSES
    assert len(ask(b"\xf0\x5f\x01" + samples[3:])["decisions"]) == 4


def test_each_producer_of_raw_numbers_keeps_its_own_partial_frame(serve, plug, ipc, until):
    served = serve(inputs=[{"bind": ipc("in"), "format": "float64"}], push=ipc("out"))
    first, second, out = plug(zmq.PUSH, ipc("in")), plug(zmq.PUSH, ipc("in")), plug(zmq.PULL, ipc("out"))

    def decided(producer, *values):
        producer.send(np.array(values, float).tobytes())
        return out.recv_json()["log_likelihood"]

    apple = decided(first, 0, 0, 6)
    assert decided(second, 0, 0, 9) == apple
    assert decided(first, 6) == decided(first, 6, 6)
    second.close()
    until(lambda: served.count("disconnections"))
    assert decided(plug(zmq.PUSH, ipc("in")), 0, 0) == apple


def test_a_sender_takes_numpy_and_pandas_values(serve, ipc):
    served = serve()
    frame = pd.DataFrame(FRAMES, columns=["red", "weight"])
    began = datetime(2024, 5, 1, tzinfo=UTC)
    with Sender(ipc(), np.str_("belt"), epoch=np.int64(3), timeout=30) as sender:
        marks = {"start": np.True_, "end": np.True_, "context": np.str_("")}
        sender.send(frame.to_numpy(), source=np.int64(0), features=frame.columns, time=began, **marks)
        sender.send(pd.Series({"red": 6, "weight": 6, "other": 0}), key=np.array(7), position=np.float32(1.5))
        sender.send(frame.to_records(), time=np.arange(4))
        sender.label(label="apple", source=0, since=began, until=began + timedelta(seconds=1))
        sender.label(label="apple", since=np.int64(0), until=np.float64(0.5))
        sender.label(np.int64(0), np.str_("grenade"))
        sender.sample("apple", np.int64(1), np.float64(2), np.str_("apple"))
    assert (sender.refused, served.count("labels"), served.count("samples")) == (0, 6, 1)
    with Receiver(ipc(), timeout=30) as receiver:
        decisions = [decision for decision, _ in zip(receiver, range(8), strict=False)]
    assert [each["source"] for each in decisions] == ["0"] * 4 + ["belt"] * 4
    assert [each["class"] for each in decisions] == [*CLASSES, "grenade", *CLASSES[:3]]
    assert (decisions[4]["key"], decisions[4]["position"]) == (7, 1.5)


@pytest.mark.parametrize("service_first", [True, False])
def test_a_sender_cuts_its_blocks_to_fit(serve, ipc, service_first):
    def start():
        return serve(line={"segmenter": {"kind": "trigger"}}, max_message_bytes=1024)

    served = start() if service_first else None
    with Sender(ipc(), timeout=30) as sender, Receiver(ipc(), timeout=30) as receiver:
        sender.send(np.zeros((3000, 2)), key=[f"frame {at}" for at in range(3000)], start=True, end=True)
        sender.label(0, "apple")
        served = served or start()
        decision = next(iter(receiver))
    assert [decision[key] for key in ("first", "last", "key", "flags")] == [0, 2999, "frame 0", []]
    assert (served.count("labels_learnt"), served.count("messages_too_large")) == (1, 0)


@pytest.mark.parametrize("item", [[], ["--item", "box"]], ids=["rows", "boxes"])
def test_send_marks_the_items_of_a_trigger_line_as_score_does(serve, ipc, command, model, tmp_path, item):
    rng, boxes = np.random.default_rng(0), np.repeat(np.arange(150), 4)
    table = pd.DataFrame(rng.normal(size=(600, 2)) + 6 * (boxes[:, None] % 2), columns=model.features)
    table.assign(box=np.where(boxes % 5 == 0, "", boxes.astype(str))).to_csv("frames.csv", index=False)
    model.save("line.model")
    (tmp_path / "line.toml").write_text('segmenter.kind = "trigger"')
    scored = list(
        csv.DictReader(io.StringIO(command("score", "line.model", "frames.csv", "--config=line.toml", *item)))
    )
    served = serve(line={"segmenter": {"kind": "trigger"}}, max_message_bytes=4096)
    command("send", "frames.csv", "--to", ipc(), *item)
    assert served.count("items") == len(scored) == (120 if item else 600)
    watched = map(json.loads, command("watch", ipc(), "--count", len(scored)).splitlines())
    for live, row in zip(watched, scored, strict=True):
        assert all(str(live[key]) == row[key] for key in ("item", "first", "last", "action"))
        assert " ".join(live["flags"]) == row["flags"]


def test_send_fits_a_small_limit(serve, ipc, command, model):
    pd.DataFrame(np.zeros((5000, 2)), columns=model.features).to_csv("frames.csv", index=False)
    served = serve(max_message_bytes=4096)
    command("send", "frames.csv", "--to", ipc())
    assert (served.count("items"), served.count("frames_before_joining")) == (5000, 0)
