"""Commands that talk to a running line as its sensors, actuators and inspectors do."""

import sys
import time
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from beltwise.cli import options as o
from beltwise.cli.terminal import log
from beltwise.detectors.errors import InputError

_LABEL_COLUMNS = ("source", "item", "key", "since", "until", "action", "found", "size")


def send(
    data: o.ManyTables,
    to: o.To,
    rate: o.Rate = None,
    source: o.SourceName = "default",
    *,
    columns: Annotated[o.Given, o.table("item", "group", "time")],
    config_file: o.ConfigFile = None,
    timeout: o.Timeout = None,
    keys: Annotated[o.Given, o.KEYS],
) -> None:
    """Send a table's rows as frames or readings, and wait until all are acknowledged. Channels are matched by name."""
    from beltwise.detectors.join import Join
    from beltwise.stream.clients.pacing import Pacer
    from beltwise.stream.clients.sender import Sender
    from beltwise.stream.datasets.blocks import table_blocks
    from beltwise.stream.datasets.sensors import SensorRecordings, holds_parts
    from beltwise.stream.history.frames import history_in
    from beltwise.stream.history.sending import send_history
    from beltwise.stream.tables import open_tables

    config = o.configured(config_file, columns)
    given = config.data
    with open_tables(data, map, given) as table, Sender(to, timeout=timeout, **keys) as sender:
        line = sender.line()
        if line["join"] and holds_parts(table, join := Join(**line["join"]), line["channels"]):
            recordings = SensorRecordings(table, join, given, line["categories"])
            pacers = {
                name: Pacer(sender, rate, marked_contexts=[*line["contexts"]] * sensor.segmenter.needs_markers)
                for name, sensor in join.sensors.items()
            }
            for block in recordings.blocks():
                pacers[block.source].send(block)
            sender.end(join.source)
            sent = f"{recordings.counts['frames']:,} frames"
        elif history := history_in(table, config, line["channels"]):
            sent = f"{send_history(history, sender, line, source, rate):,} readings"
        else:
            pacer = Pacer(sender, rate, marked_contexts=line["marked_contexts"])
            given = o.overridden(given, item=given.item or line["item_column"])
            for block, _ in table_blocks(
                table, line["channels"], line["categories"], given, numbered=line["is_sequential"], source=source
            ):
                pacer.send(block)
            sent = f"{pacer.frames:,} frames"
    log.info("Sent %s.", sent)


def watch(
    endpoint: Annotated[str, Argument(metavar="ENDPOINT", help="The service's --listen endpoint.")],
    count: Annotated[int | None, Option(min=0, metavar="N", help="Stop after so many decisions.")] = None,
    name: Annotated[str | None, Option(metavar="NAME", help="Be waited for, and resume, under this name.")] = None,
    take: Annotated[bool, Option("--take", help="Acknowledge the decisions, as an actuator does.")] = False,
    events: Annotated[bool, Option("--events", help="Print events as JSON lines too, and not in the log.")] = False,
    timeout: o.Timeout = None,
    *,
    keys: Annotated[o.Given, o.KEYS],
) -> None:
    """Print decisions as JSON lines, from the oldest that no receiver has acknowledged. It only looks."""
    from beltwise.stream.clients.connection import PATIENCE, deadline_after
    from beltwise.stream.clients.receiver import Receiver
    from beltwise.stream.wire.columns import encode_json

    out, deadline = sys.stdout.buffer, deadline_after(timeout)
    with Receiver(endpoint, name=name, watching=not take, skip_expired=False, **keys) as receiver:
        while count is None or count > 0:
            batch = receiver.receive(PATIENCE, count)
            while receiver.events:
                event = receiver.events.popleft()
                out.write(encode_json(event) + b"\n") if events else log.info("%r", event.message)
            if batch is not None:
                out.write(b"".join(encode_json(record) + b"\n" for record in batch.records()))
                count = None if count is None else count - len(batch)
                deadline = deadline_after(timeout)
            out.flush()
            if time.monotonic() > deadline:
                break
    if count:
        raise TimeoutError(f"{count:,} more decisions were expected, and none came for {timeout:g} seconds")


def label(
    data: o.Data,
    to: o.To,
    source: o.SourceName = "default",
    *,
    columns: Annotated[o.Given, o.table("label")],
    timeout: o.Timeout = None,
    keys: Annotated[o.Given, o.KEYS],
) -> None:
    """Send labels. Rows name an item, a key, or since and until. A lab's count has action, found and size."""
    from beltwise.stream.clients.sender import Sender
    from beltwise.stream.tables import open_table

    given = o.configured(None, columns).data
    sent = 0
    with (
        open_table(data, given) as table,
        Sender(to, source, timeout=timeout, **keys) as sender,
    ):
        present = [name for name in _LABEL_COLUMNS if table.find(name)]
        if not {"item", "key", "since", "size"} & set(present):
            raise InputError(
                f"{table.name}: nothing says which items are meant; add a column item, key, or since and until"
            )
        texts = table.with_times("since", "until").read((), [given.label, *present]).texts
        rows = [dict(zip(["label", *present], row, strict=True)) for row in zip(*texts.values(), strict=True)]
        for number, row in enumerate(rows, 1):
            for name in {"item", "found", "size"} & {name for name, text in row.items() if text is not None}:
                if not row[name].isdecimal() or len(row[name]) > 18:
                    raise InputError(f"{table.name}, row {number}: {name} is {row[name]!r}; give a whole number")
                row[name] = int(row[name])
        for row in (row for row in rows if row["label"] is not None):
            shared = {name: row.get(name) for name in ("source", "since", "until")}
            if row.get("size") is None:
                sender.label(row.get("item"), row["label"], key=row.get("key"), chosen=False, **shared)
            else:
                sender.sample(row["label"], row.get("found"), row["size"], row.get("action"), **shared)  # type: ignore[arg-type]
            sent += 1
    if sender.refused:
        raise InputError(
            f"{data}: {sender.refused:,} of {sent:,} labels were refused; mend those and send the table again"
        )
    log.info("Sent %s labels.", f"{sent:,}")


def simulate(
    scenario: Annotated[str, Argument(metavar="SCENARIO", help="A preset, such as apples, lamp or pump, or a file.")],
    to: Annotated[str | None, Option(metavar="ENDPOINT", help="Send frames and delayed labels there.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write frames and the truth.")] = None,
    items: Annotated[int, Option(min=1, metavar="N", help="How many. For a pump, frames.")] = 20_000,
    seed: Annotated[int, Option(min=0, metavar="N", help="The same seed gives the same line.")] = 0,
    rate: o.Rate = None,
    real_time: Annotated[bool, Option("--real-time", help="Send at the scenario's own frame rate.")] = False,
    source: o.SourceName = "default",
    timeout: o.Timeout = None,
    *,
    keys: Annotated[o.Given, o.KEYS],
) -> None:
    """Run a simulated line, into a service or a file."""
    from beltwise import simulators
    from beltwise.simulators import outlets, pump, stations

    if (to is None) == (output is None):
        raise InputError("the frames go to a service or to a file; give one of --to and -o")
    if output and (rate or real_time):
        raise InputError("--rate and --real-time pace what is sent, and a file is written at once; leave them out")
    if simulators.is_pump(scenario):
        machine = simulators.load_pump(scenario)
        readings = simulators.simulate_pump(machine, items, seed)
        frame_rate = 1 / pump.FRAME_SECONDS
        write = partial(outlets.write_pump_frames, machine, readings)
        send = partial(outlets.send_pump_frames, readings)
    else:
        line = simulators.load_scenario(scenario)
        stretches, frame_rate = simulators.simulate(line, items, seed), line.frame_rate
        write = partial(stations.write_stations if line.stations else outlets.write_frames, line, stretches)
        send = partial(stations.send_stations if line.stations else outlets.send_frames, line, stretches)
    if to is None:
        write(output)
        return
    from beltwise.stream.clients.sender import Sender

    with Sender(to, source, timeout=timeout, **keys) as sender:
        send(sender, rate or (frame_rate if real_time else None))
