"""Every wire format, and the line's costlier settings, from socket to socket beside the glue. The journal is on."""

from itertools import count, cycle

import msgspec
import numpy as np
import zmq

import beltwise
from benchmarks import _line
from benchmarks._common import print_table

SIZE = 64
_json, _msgpack = msgspec.json.encode, msgspec.msgpack.encode


def _blocks():
    X, y = _line.rows()
    order = np.random.default_rng(0).permutation(len(y))[: len(y) // SIZE * SIZE].reshape(-1, SIZE)
    return X[order], y[order]


def _encoded(encode):
    return lambda: cycle([encode(frames) for frames in _blocks()[0]])


def _with_gaps(frames):
    return np.where(np.random.default_rng(len(frames)).random(frames.shape) < 0.05, np.nan, frames)


def _labelled(share):
    def messages():
        X, y = _blocks()
        for block in count():
            yield [_line.message(X[block % len(X)], "msgpack")]
            for item in range(SIZE * block, SIZE * (block + 1))[:: round(1 / share)]:
                yield [_msgpack({"item": item, "label": str(y[block % len(X), item % SIZE])})]

    return messages


BLOCKS = _encoded(lambda x: [_line.message(x, "msgpack")])
CASES = {
    "msgpack": ("full", "messages", BLOCKS),
    "msgpack, float32": (
        "full",
        "messages",
        _encoded(lambda x: [_msgpack({"x": x.astype("f4").tobytes(), "width": x.shape[1], "dtype": "float32"})]),
    ),
    "msgpack, 5% of cells missing": ("full", "messages", _encoded(lambda x: [_line.message(_with_gaps(x), "msgpack")])),
    "numpy header and array": ("full", "numpy", _encoded(lambda x: [_json({"dtype": "f8", "shape": x.shape}), x])),
    "raw float32": ("full", "float32", _encoded(lambda x: [x.astype("f4").tobytes()])),
    "JSON": ("full", "messages", _encoded(lambda x: [_line.message(x, "json")])),
    "msgpack, the automatic model": (None, "messages", BLOCKS),
    "msgpack, 1 item in 64 labelled": ("full", "messages", _labelled(1 / 64)),
    "msgpack, every item labelled": ("full", "messages", _labelled(1)),
    "the automatic model, 1 item in 64 labelled": (None, "messages", _labelled(1 / 64)),
    "the automatic model, every item labelled": (None, "messages", _labelled(1)),
}


def _send(endpoint, case):
    with _line.connected(zmq.PUSH, endpoint) as socket:
        for parts in CASES[case][2]():
            socket.send_multipart(parts) if len(parts) > 1 else socket.send(parts[0])


def _rate(model, case):
    config = f'[[service.inputs]]\nbind = "{_line.ANY_PORT}"\nformat = "{CASES[case][1]}"'
    with (
        _line.service(model, True, ["listen"], config) as server,
        beltwise.Receiver(server.endpoints["listen"]) as receiver,
        _line.beside(_send, server.endpoints["pull"], case),
    ):
        return _line.rate(lambda: len(receiver.receive(60)))


def _rows():
    with (
        _line.peer("raw") as server,
        _line.connected(zmq.PULL, server.endpoints["push"]) as out,
        _line.flood(server, SIZE, "raw"),
    ):
        glue = _line.rate(lambda: len(out.recv()) // 8)
    yield "glue, raw arrays, no learning", glue / 1e3, 1.0
    models = {covariance: beltwise.fit(*_line.rows(), covariance=covariance) for covariance in ("full", None)}
    for case, (covariance, _, _) in CASES.items():
        rate = _rate(models[covariance], case)
        yield case, rate / 1e3, rate / glue


def run():
    print_table(f"{SIZE} frames a message", ["Input", "Thousand frames/s", "Times the glue"], _rows())
