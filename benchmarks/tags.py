"""Readings of tags into frames: history beside a pivot with forward fill, and the line beside a loop with a dict."""

import logging
import tempfile
from contextlib import contextmanager
from itertools import count, cycle
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import zmq

from beltwise.configs.schema import Config
from beltwise.detectors.tags import Tags
from beltwise.stream.history.frames import frames_of, open_frames
from beltwise.stream.readings.holding import Series, Timing
from beltwise.stream.wire.columns import decode_columns
from beltwise.stream.wire.readings import RECORD
from benchmarks import _line
from benchmarks._common import best_seconds, print_table

T0, SECONDS = 1_714_557_600, 150_000
DOTTED = "%d.%m.%Y %H:%M:%S"
TAGS = [f"x{at}" for at in range(_line.FEATURES)]


def _history():
    """Tags that report every 1, 2 or 5 s, each by its own clock."""
    rng, parts = np.random.default_rng(0), []
    for at, tag in enumerate(TAGS):
        seconds = T0 + np.arange(0, SECONDS, (1, 1, 1, 2, 5)[at % 5])
        time = pl.Series(1000 * seconds - 20 * at).cast(pl.Datetime("ms"))
        parts.append(pl.DataFrame({"time": time, "tag": tag, "value": rng.normal(50, 5, len(time)).round(3)}))
    return pl.concat(parts).sort("time", maintain_order=True)


def _by_polars(rows):
    ends = rows.with_columns((pl.col("time") + pl.duration(milliseconds=999)).dt.truncate("1s"))
    wide = ends.pivot("tag", index="time", aggregate_function="last").sort("time").upsample("time", every="1s")
    return wide.select(pl.col(TAGS).forward_fill(25)).to_numpy()


def _by_pandas(rows):
    wide = rows.assign(time=rows["time"].dt.ceil("1s")).pivot_table("value", "time", "tag", "last")
    return wide.asfreq("1s").ffill(limit=25)[TAGS].to_numpy()


def _in_memory(rows):
    tag = rows["tag"].cast(pl.Enum(TAGS)).to_physical().to_numpy().astype(np.int64)
    readings = Series(tag, rows["time"].dt.epoch("us").to_numpy(writable=True), rows["value"].to_numpy(writable=True))
    timing = Timing.of(Tags(period=1, stale=25), TAGS)
    return np.concatenate([frames.x for frames in frames_of(readings.in_order(), timing)])


def _from_a_file(path):
    """It also finds the columns, the period and each tag's limit, and writes the frames to a scratch file."""
    with open_frames([str(path)], Config()) as found:
        return found.table.read(TAGS).numbers


def _history_rows():
    rows = _history()
    theirs = pd.DataFrame({name: rows[name].to_numpy() for name in rows.columns})
    with tempfile.TemporaryDirectory() as folder:
        rows.write_csv(path := Path(folder, "history.csv"))
        whole_seconds = rows.with_columns(pl.col("time").dt.offset_by("999ms").dt.truncate("1s"))
        whole_seconds.sort("tag", maintain_order=True).write_csv(
            dotted := Path(folder, "by tag.csv"), datetime_format=DOTTED
        )
        ways = {
            "in memory": (lambda: _in_memory(rows), lambda: _by_polars(rows), lambda: _by_pandas(theirs)),
            "from CSV": (
                lambda: _from_a_file(path),
                lambda: _by_polars(pl.read_csv(path, try_parse_dates=True)),
                lambda: _by_pandas(pd.read_csv(path, parse_dates=["time"])),
            ),
            "from CSV by tag, with dates as 01.05.2024": (
                lambda: _from_a_file(dotted),
                lambda: _by_polars(pl.read_csv(dotted).with_columns(pl.col("time").str.to_datetime(DOTTED))),
                lambda: _by_pandas(pd.read_csv(dotted, parse_dates=["time"], date_format=DOTTED)),
            ),
        }
        for name, functions in ways.items():
            frames = [function() for function in functions]
            assert all(np.array_equal(frames[0], other, equal_nan=True) for other in frames[1:])
            ours, polars, pandas = best_seconds(*functions, repeats=2)
            yield name, len(rows) / ours / 1e6, polars / ours, pandas / ours


def _produce(endpoint, size, form):
    """Every tag reports each second. Only the times are encoded anew, so that this is not the slower end."""
    values, width = np.random.default_rng(0).permutation(_line.rows()[0]).ravel(), len(TAGS)
    socket = zmq.Context().socket(zmq.PUSH)
    socket.connect(endpoint)
    if size == 1:
        heads = [b'{"tag":"%s","value":%r' % (tag.encode(), x) for tag, x in zip(cycle(TAGS), values.tolist())]
        for at, head in enumerate(cycle(heads)):
            socket.send(b'%s,"time":%d.0}' % (head, T0 + at // width))
    blocks = values[: len(values) // size * size].reshape(-1, size)
    records, tags = np.zeros(size, RECORD), _encoded(TAGS * (size // width))
    records["tag"] = np.arange(size) % width
    for first, (block, listed) in zip(count(T0, size // width), cycle([(x, _encoded(x.tolist())) for x in blocks])):
        records["time"], records["value"] = first + np.arange(size) // width, block
        if form == "binary":
            socket.send(msgspec.msgpack.encode({"tags": TAGS, "readings": records.tobytes()}))
        else:
            socket.send(msgspec.msgpack.encode({"tag": tags, "value": listed, "time": records["time"].tolist()}))


def _encoded(content):
    return msgspec.Raw(msgspec.msgpack.encode(content))


def _plain_loop(pipe):
    """It holds the latest values in a dict, and scores the frames that each message completes."""
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

    qda, context = QuadraticDiscriminantAnalysis().fit(*_line.rows()), zmq.Context()
    pull, push = context.socket(zmq.PULL), context.socket(zmq.PUSH)
    pull.bind(_line.ANY_PORT)
    push.bind(_line.ANY_PORT)
    pipe.send({"pull": pull.last_endpoint.decode(), "push": push.last_endpoint.decode()})
    held, due = dict.fromkeys(TAGS, 0.0), T0
    while True:
        if (body := pull.recv())[:1] == b"{":
            message = msgspec.json.decode(body)
            readings = [(message["tag"], message["time"], message["value"])]
        elif "readings" in (message := msgspec.msgpack.decode(body)):
            readings = [(TAGS[tag], *rest) for tag, *rest in np.frombuffer(message["readings"], RECORD).tolist()]
        else:
            readings = zip(message["tag"], message["time"], message["value"], strict=True)
        frames = []
        for tag, time, value in readings:
            while time > due:
                frames.append(list(held.values()))
                due += 1
            held[tag] = value
        if frames:
            push.send(qda.predict_proba(frames).argmax(axis=1).tobytes())


@contextmanager
def _plain_peer():
    ours, theirs = _line.spawning.Pipe()
    with _line.beside(_plain_loop, theirs):
        yield _line.Server(0, ours.recv())


def _readings_a_second(serving, size, form, decisions_in):
    with (
        serving as server,
        _line.connected(zmq.PULL, server.endpoints["push"]) as out,
        _line.beside(_produce, server.endpoints["pull"], size, form),
    ):
        return len(TAGS) * _line.rate(lambda: decisions_in(out.recv()), seconds=1.0, warming=1.0)


def _decisions_in(body):
    return 1 if body[:1] == b"{" else len(decode_columns(body))


def _line_rows():
    model = _line.textbook_model()
    assert list(model.features) == TAGS
    for size, form in (1, "JSON"), (1024, "lists"), (1024, "binary"):
        plain = _readings_a_second(_plain_peer(), size, form, lambda body: len(body) // 8)
        ours = _readings_a_second(_line.service(model, True, config="tags.period = 1"), size, form, _decisions_in)
        yield f"{size:,}, {form}", plain / 1e3, ours / plain


def run():
    logging.getLogger("beltwise").setLevel(logging.WARNING)
    print_table(
        f"Long-format history of {len(TAGS)} tags into frames. Target: 2x",
        ["Readings", "M readings/s", "Times polars", "Times pandas"],
        _history_rows(),
    )
    print_table(
        "Readings from socket to decision. Target: 2x the loop with a dict",
        ["Readings a message", "The loop, k readings/s", "The service with its journal, times that"],
        _line_rows(),
    )
