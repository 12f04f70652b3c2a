"""Seeded mutations of all that comes from outside. BELTWISE_FUZZ=100 makes the run a hundred times as long."""

import json
import os
import random
import re
import resource
from contextlib import suppress
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np
import pytest
import zmq

import beltwise
from beltwise import InputError, Pipeline, Receiver, Sender
from beltwise.configs.service import Input
from beltwise.detectors.archive import pack, unpack
from beltwise.detectors.feed import Feed
from beltwise.detectors.model import MODEL_FORMAT
from beltwise.detectors.segmenters.kinds import StoredSegmenter
from beltwise.stream.log import Block, Entry, Tick
from beltwise.stream.outputs import Decisions, Refused
from beltwise.stream.wire.columns import decode_columns, encode_columns, encode_json
from beltwise.stream.wire.messages import Decoder

SCALE = int(os.environ.get("BELTWISE_FUZZ", 1))
FRAMES = np.array([[0.0, 1.0], [6.0, 5.0], [0.5, 0.2]])
NUMBERS = [0, 1, -1, 2, 3, 255, 10**9, 2**31, 2**62, 2**63 - 1, -(2**63), 2**64 - 1]
FLOATS = [0.0, -1.0, 0.5, 1e-320, 1e-200, 1e200, 1e308, -1e308, float("nan"), float("inf"), -float("inf")]
TEXTS = ["", "apple", "weight", "\0\n", '"\\', "é" * 300, "1e999", "0001-01-01T00:00:00+23:59", "9999-12-31", "<f2"]
ODD = [*NUMBERS, *FLOATS, *TEXTS, None, True, [], {}, [[]], [[1], [1, 2]], [None] * 3, {"weight": [1, 2], "red": {}}]
LONG_TEXT = "x" * 100_000
MIXED = [[1, "a"], [None, True, 0.5, "1"], [[0, "a"], [b"b", 2**64 - 1]], [{}, 1], [LONG_TEXT, *[0] * 20_000]]
ODD += [*MIXED, [[0, LONG_TEXT], *[[0, 1]] * 10_000]]
MESSAGES = [
    {"source": "a", "seq": 0, "epoch": 1, "x": [0, 1], "key": "k", "time": 5.0, "position": 1, "end": True},
    {"x": {"weight": 6, "red": None}, "time": "2024-05-01T10:00:00Z", "context": "", "start": True},
    {"source": "a", "x": FRAMES.tolist(), "features": ["red", "weight"], "key": [1, 1, 2], "time": [1, 2, 3]},
    {"source": "a", "seq": 7, "x": FRAMES.tobytes(), "width": 2, "dtype": "float64"},
    {"x": [[0, 1, "note"], [6, None, 2]], "features": ["red", "weight", "remark"]},
    {"x": {"weight": [0, "6", None], "red": [True, 5.5, 0]}, "key": ["k", 1, 0.5], "time": [1, None, "2024-05-01"]},
    {"source": "b", "x": FRAMES.tolist(), "key": ["k", 1, 2], "time": [1, 2, 3], "position": [2, 90, 200]},
    {"source": "a", "item": 0, "label": "apple"},
    {"source": "a", "key": "k", "label": "grenade"},
    {"source": "a", "since": 0, "until": 9, "label": "apple"},
    {"label": "grenade", "action": "apple", "found": 1, "size": 10, "since": 0, "until": 9},
    {"source": "a", "item": 0, "outcome": "failed", "count": 2},
]
KEYS = sorted({key for message in MESSAGES for key in message})


@pytest.fixture(autouse=True)
def capped_memory():
    """A message that asks for far more than its size then fails the test, on a machine of any size."""
    status, usual = Path("/proc/self/status"), resource.getrlimit(resource.RLIMIT_DATA)
    if status.exists():
        taken = int(re.search(r"VmData:\s*(\d+) kB", status.read_text())[1]) << 10
        resource.setrlimit(resource.RLIMIT_DATA, (taken + (1 << 30), usual[1]))
    yield
    resource.setrlimit(resource.RLIMIT_DATA, usual)


def scrambled(content, rng):
    at, size = rng.randrange(len(content) + 1), rng.choice([1, 1, 2, 8])
    aligned, value = at - at % 8, np.float64(rng.choice(FLOATS)).tobytes()
    return rng.choice(
        [
            content[:at],
            content[:at] + content[at + size :],
            content[:at] + rng.randbytes(size) + content[at:],
            content[:at] + rng.randbytes(size) + content[at + size :],
            content[:aligned] + value + content[aligned + 8 :],
        ]
    )


def mutated(value, rng, keys=()):
    """A copy in which one place, at any depth, is changed, removed or added."""
    if isinstance(value, dict | list) and value and rng.random() < 0.93:
        value = value.copy()
        place, kind = rng.choice(list(value) if isinstance(value, dict) else range(len(value))), rng.random()
        if kind < 0.1:
            del value[place]
        elif kind < 0.3 and keys and isinstance(value, dict):
            value[rng.choice(keys)] = rng.choice(ODD)
        else:
            value[place] = mutated(value[place], rng, keys)
        return value
    if isinstance(value, bytes):
        return scrambled(value, rng)
    return rng.choice(rng.choice([{int: NUMBERS, float: FLOATS, str: TEXTS}.get(type(value), ODD), ODD]))


def as_json(value):
    return json.dumps(value, default=lambda content: content.hex()).encode()


def damaged(value, rng, encode, keys=()):
    for _ in range(rng.randrange(3)):
        value = mutated(value, rng, keys)
    return scrambled(encode(value), rng) if rng.random() < 0.2 else encode(value)


def array_parts(rng):
    header = {"dtype": rng.choice(["<f8", "f4", "int64", "uint8"]), "shape": [3, 2], "msg": "a", "seq": 0, "order": "F"}
    content = FRAMES.astype(header["dtype"]).tobytes()
    head, broken = as_json(header), damaged(header, rng, as_json)
    return rng.choice([[broken, content], [broken, content], [head, scrambled(content, rng)], [head, content], [head]])


DECODERS = {
    "json": lambda decoder, rng: decoder.message(damaged(rng.choice(MESSAGES), rng, as_json, KEYS)),
    "msgpack": lambda decoder, rng: decoder.message(damaged(rng.choice(MESSAGES), rng, msgspec.msgpack.encode, KEYS)),
    "numpy": lambda decoder, rng: decoder.array(array_parts(rng), "a"),
}
SENSORS = {
    "a": {"channels": ["weight", "red"], "segmenter": {"kind": "key"}},
    "b": {"channels": ["height", "width"], "offset": 1},
}
LINES = {
    "frames": {"deadline": {"seconds": 1, "counted_from": "time", "distance": 5, "wrap": 256}},
    "keys": {"segmenter": {"kind": "key"}, "deadline": {"distance": 5}},
    "gate": {"segmenter": {"kind": "gate", "channel": "red", "on": 0.9, "off": 0.5}},
    "barrier": {"segmenter": {"kind": "trigger", "channel": "red", "min_frames": 2, "max_frames": 3}},
    "marks": {"segmenter": {"kind": "trigger", "early_seconds": 1}, "contexts": {"apple": {}}, "max_sources": 3},
    "join by key": {"join": {"sensors": SENSORS, "max_items": 5}},
    "join by position": {
        "join": {"by": "position", "tolerance": 2, "wrap": 256, "sensors": SENSORS},
        "deadline": {"distance": 5},
    },
    "hmm": {"segmenter": {"kind": "hmm", "hmm": {"lag": 4}}},
    "alarm": {"segmenter": {"kind": "alarm", "off_frames": 2}, "policy": {"priors": {"apple": 0.9, "grenade": 0.1}}},
}


@pytest.fixture(scope="module")
def automatic():
    y = np.arange(200) % 2
    X = np.random.default_rng(0).normal(size=(200, 2)) + 5 * y[:, None]
    return beltwise.fit({"weight": X[:, 0], "red": X[:, 1]}, np.array(["apple", "grenade"])[y])


@pytest.fixture(scope="module")
def with_hmm():
    y = np.repeat([0, 1, 0, 2] * 20, 5)
    X = np.random.default_rng(0).normal(size=(400, 2)) + np.array([-5, 0, 5])[y, None]
    labels = np.array([None, "apple", "grenade"])[y]
    return beltwise.fit({"weight": X[:, 0], "red": X[:, 1]}, labels, covariance="full", **LINES["hmm"])


def test_every_kind_of_segmenter_is_fuzzed():
    fuzzed = {type(Feed(segmenter=each.get("segmenter", {})).segmenter.start()) for each in LINES.values()}
    assert fuzzed == set(get_args(StoredSegmenter))


@pytest.mark.parametrize("line", LINES)
@pytest.mark.parametrize("form", DECODERS)
@pytest.mark.parametrize("seed", range(SCALE))
def test_a_message_is_refused_or_can_be_stored_decided_and_sent(model, automatic, with_hmm, form, line, seed):
    rng, decoder, refused = random.Random(f"{form} {line} {seed}"), Decoder(model.features, {}), 0
    served = with_hmm if line == "hmm" else [automatic, model][seed % 2]
    pipeline = Pipeline(served, learning={"wait_frames": 100}, **LINES[line])
    for turn in range(600):
        try:
            entry = DECODERS[form](decoder, rng)
        except Refused:
            refused += 1
            continue
        for output in pipeline.process(unpack(pack([Tick(turn), entry]), list[Entry])):
            if isinstance(output, Decisions):
                assert np.allclose(output.posterior.sum(axis=1), 1)
                assert encode_json(decode_columns(encode_columns(output)).records()) == encode_json(output.records())
    assert 0 < refused < 500
    assert pipeline.counts["items"] or (line, form) == ("marks", "numpy")  # an array has no start
    msgspec.msgpack.encode(pipeline.status())
    assert np.isfinite(Pipeline.restore(pipeline.save()).model.log_likelihood(FRAMES)).all()


@pytest.mark.parametrize(
    "body",
    [
        b"[" * 200_000,
        b'{"x":' + b"[" * 200_000,
        b"\x81\xa1x" + b"\x91" * 200_000,
        b"\x81\xa1x\xdd\xff\xff\xff\xff",
        b'{"x":[' + b"9" * 9999 + b",1]}",
    ],
    ids=range(5),
)
def test_depth_and_size_are_refused(body):
    with pytest.raises(Refused):
        Decoder(["weight", "red"], {}).message(body)


@pytest.mark.parametrize("categories", [{}, {"red": ("no", "yes")}], ids=["numbers", "levels"])
@pytest.mark.parametrize("form", ["named rows", "rows", "columns"])
def test_one_long_text_among_many_numbers_is_refused(form, categories):
    weight, red = [0] * 200_000, ["x" * 500_000, *[0] * 199_999]
    rows = list(zip(weight, red, strict=True))
    message = {"x": {"weight": weight, "red": red} if form == "columns" else rows}
    message["features"] = ["weight", "red"] if form == "named rows" else None
    with pytest.raises(Refused, match="malformed"):
        Decoder(["weight", "red"], categories).message(as_json(message))


@pytest.mark.parametrize("seed", range(SCALE))
def test_levels_of_any_type_are_refused_or_coded(seed):
    rng, coded = random.Random(seed), 0
    decoder = Decoder(["weight", "red"], {"red": ("0", "apple")}, lambda: 1e9)
    for _ in range(3000):
        encode = rng.choice([as_json, msgspec.msgpack.encode])
        with suppress(Refused):
            entry = decoder.message(damaged(rng.choice(MESSAGES), rng, encode, KEYS))
            if isinstance(entry, Block):
                assert (entry.x.dtype, entry.x.shape[1:]) == (np.float64, (2,))
                coded += 1
    assert coded > 100


@pytest.mark.parametrize("seed", range(SCALE))
def test_the_sockets_outlive_any_request(serve, ipc, plug, seed):
    forms = ["messages", "numpy", "float32", "float64"]
    served, rng = serve(inputs=[Input(bind=ipc(form), format=form) for form in forms]), random.Random(seed)
    dealers, plain = (
        [plug(zmq.DEALER, ipc(), sndhwm=0) for _ in range(3)],
        [plug(zmq.PUSH, ipc(form)) for form in forms],
    )
    dealers[0].send(msgspec.msgpack.encode({"type": "subscribe"}))
    stream = msgspec.msgpack.decode(dealers[0].recv())["stream"]
    for n in range(2000):
        requests = [
            {"type": "post", "n": n, "oldest": n, "round": 0, "body": rng.choice(MESSAGES)},
            {"type": "subscribe", "name": "gate", "stream": stream, "next": rng.randrange(n + 1), "acked": 0},
            {"type": "ack", "stream": stream, "acked": rng.randrange(n + 1), "leave": n % 9 == 0, "name": "gate"},
            {"type": "ask"},
            {"type": "control", "configure": b"\x91", "forget": "gate"},
        ]
        request = damaged(rng.choices(requests, [9, 2, 2, 1, 1])[0], rng, msgspec.msgpack.encode)
        rng.choice(dealers).send_multipart([request] * rng.choices([1, 2], [30, 1])[0])
        rng.choice(plain).send_multipart(array_parts(rng))
    with Sender(ipc(), "honest", timeout=30) as sender:
        sender.send([6, 6])
    with Receiver(ipc(), start=(stream, 0), timeout=30) as receiver:
        assert next(each for each in receiver if each["source"] == "honest")["class"] == "grenade"
    assert served.count("messages_malformed") > 100


@pytest.mark.parametrize("seed", range(SCALE))
@pytest.mark.parametrize("inside_the_checksum", [False, True])
def test_a_model_file_is_refused_or_can_be_served(model, automatic, tmp_path, inside_the_checksum, seed, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    rng, path, refused = random.Random(seed), tmp_path / "model", 0
    bodies = [pack(model), pack(automatic)]
    for _ in range(400):
        body = rng.choice(bodies)
        if inside_the_checksum:
            MODEL_FORMAT.write(path, damaged(mutated(msgspec.msgpack.decode(body), rng), rng, msgspec.msgpack.encode))
        else:
            MODEL_FORMAT.write(path, body)
            path.write_bytes(scrambled(path.read_bytes(), rng))
        try:
            pipeline = Pipeline(loaded := beltwise.load(path), learning={"wait_frames": 10})
        except InputError:
            refused += 1
            continue
        assert inside_the_checksum or pack(loaded) == body
        with np.errstate(all="ignore"):
            assert len(pipeline.push(np.ones((3, len(loaded.features))))) == 3
            pipeline.label(0, loaded.labels[0])
    assert refused > 200
