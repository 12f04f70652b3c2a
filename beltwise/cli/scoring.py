"""Deciding on a table, with the line's own pipeline."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from beltwise.cli import options as o
from beltwise.cli.terminal import log
from beltwise.detectors.errors import InputError

if TYPE_CHECKING:
    from beltwise.configs.schema import Columns
    from beltwise.stream.core.pipeline import Pipeline
    from beltwise.stream.log import Entry
    from beltwise.stream.outputs import Output
    from beltwise.stream.tables import Table


def score(
    model_file: o.ModelFile,
    data: o.Data,
    config_file: o.ConfigFile = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="By default CSV on stdout.")] = None,
    item: o.ItemColumn = None,
    group: o.GroupColumn = None,
    time: o.TimeColumn = None,
    events: Annotated[bool, Option("--events", help="Print how the items found match the labelled ones.")] = False,
    label: o.LabelColumn = None,
    rate: Annotated[float | None, Option(min=1e-9, metavar="N", help="With --events: frames a second.")] = None,
) -> None:
    """Decide on every item of a table. The model stays frozen."""
    from beltwise.configs.feed import Segmenting
    from beltwise.configs.schema import read_config
    from beltwise.detectors.learning.settings import Learning
    from beltwise.detectors.model_file import load
    from beltwise.stream.core.layout import MAIN, feed_of
    from beltwise.stream.core.pipeline import Pipeline
    from beltwise.stream.tables import open_table

    config, model = read_config(config_file), load(model_file)
    if output and output.resolve() == Path(data).resolve():
        raise InputError(f"{output} is the input, and would be lost; write the decisions to another file")
    feed = feed_of(model)
    columns = o.overridden(
        config.data, item=item or config.data.item or feed.item_column, group=group, time=time, label=label
    )
    segmenter = config.segmenter or feed.segmenter
    if columns.item and not config.segmenter and segmenter.kind == "frame":
        segmenter = Segmenting(kind="key")
    elif segmenter.kind == "trigger" and not segmenter.channel:  # a table has ids in place of start and end messages
        segmenter = o.overridden(segmenter, kind="key")
    frozen = Learning(enabled=False, adaptive=False, alarms=False, wait_frames=1)
    line = config.line.model_copy(update={"learning": frozen, "deadline": None, "segmenter": segmenter})
    pipeline = Pipeline.of({MAIN: model, **o.context_models(config)}, line)
    for station in pipeline.layout.stations.values():
        if station.rule.caution:
            log.warning("%s", station.rule.caution)
    with open_table(data) as table:
        if events:
            print(json.dumps(_event_summary(pipeline, table, columns, rate), indent=2))
        else:
            _write_decisions(pipeline, table, columns, output)
    for name in ("items_too_short", "frames_lost", "frames_after_decision"):
        if pipeline.counts[name]:
            log.info("%s: %s", name.replace("_", " ").capitalize(), f"{pipeline.counts[name]:,}")


def _processed(pipeline: "Pipeline", entry: "Entry") -> Iterator["Output"]:
    from beltwise.stream.outputs import Event, Refusal

    for output in pipeline.process([entry]):
        if isinstance(output, Refusal):
            raise InputError(output.message)
        if isinstance(output, Event) and output.event != "ended":
            log.info("%s", output.message)
        yield output


def _write_decisions(pipeline: "Pipeline", table: "Table", columns: "Columns", output: Path | None) -> None:
    from itertools import chain

    from beltwise.stream.log import Stop
    from beltwise.stream.outputs import Decisions
    from beltwise.stream.recordings import DecisionTable, table_blocks
    from beltwise.stream.tables import open_writer

    layout, rules = pipeline.layout, [station.rule for station in pipeline.layout.stations.values()]
    segmented = any(station.segmenting.kind != "frame" or station.front for station in layout.stations.values())
    blocks = table_blocks(table, layout.channels, layout.categories, columns, numbered=segmented)
    tags = [
        tag for tag, column in (("key", columns.item), ("time", columns.time), ("context", columns.context)) if column
    ]
    classes, actions = (
        chain(*(rule.classes for rule in rules)),
        chain(*(rule.actions[: rule.loss.shape[1]] for rule in rules)),
    )
    with open_writer(output) as writer, DecisionTable(writer, classes, actions, tags) as decisions:
        entries: Iterator[Entry] = chain((block for block, _ in blocks), [Stop()])
        for entry in entries:
            for batch in _processed(pipeline, entry):
                if isinstance(batch, Decisions):
                    decisions.add(batch)


def _event_summary(pipeline: "Pipeline", table: "Table", columns: "Columns", rate: float | None) -> dict[str, object]:
    from beltwise.stream.core.layout import MAIN
    from beltwise.stream.events import EventScore, TrueSpans, decided_spans
    from beltwise.stream.log import Stop
    from beltwise.stream.recordings import table_blocks

    layout, station = pipeline.layout, pipeline.layout.stations[MAIN]
    is_alarm = station.segmenting.kind == "alarm"
    normal = station.rule.classes[int(station.rule.priors.argmax())]
    truth = TrueSpans({"0", normal} if is_alarm else {station.segmenting.hmm.background})
    ids = columns.item or table.find("item")
    also = [columns.label, *filter(None, [ids])]
    outputs: list[Output] = []
    for block, texts in table_blocks(table, layout.channels, layout.categories, columns, numbered=True, also=also):
        outputs += _processed(pipeline, block)
        first = (pipeline.state.sources[block.source].expected or 0) - len(block.x)
        truth.add(block.source, first, texts[columns.label], texts[ids] if ids else None)
    found, total = decided_spans([*outputs, *_processed(pipeline, Stop())]), EventScore(station.rule, is_alarm)
    for source, spans in truth.spans.items():
        total.add(spans, found.get(source, []), truth.frames[source])
    return total.summary(rate)
