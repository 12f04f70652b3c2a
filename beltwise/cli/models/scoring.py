"""Deciding on a table, with the line's own pipeline."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from beltwise.cli import options as o
from beltwise.cli.terminal import log
from beltwise.detectors.errors import InputError


def score(
    model_file: o.ModelFile,
    data: o.ManyTables,
    config_file: o.ConfigFile = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="By default CSV on stdout.")] = None,
    *,
    columns: Annotated[o.Given, o.table("item", "group", "time", "label")],
    events: Annotated[bool, Option("--events", help="Print how the items found match the labelled ones.")] = False,
    frames: Annotated[bool, Option("--frames", help="For an alarm: each row's score, limit and channel.")] = False,
    rate: o.FrameRate = None,
) -> None:
    """Decide on every item of a table. The model stays frozen."""
    from beltwise.stream.history.frames import open_frames
    from beltwise.stream.pipeline.layout import MAIN
    from beltwise.stream.scoring import Scorer
    from beltwise.stream.tables import open_writer
    from beltwise.stream.tables.many import expanded

    config = o.configured(config_file, columns)
    models = o.models_of(model_file, config)
    o.require_apart(output, model_file, *expanded(data), config_file)
    if output and events:
        raise InputError("--events prints a summary and no decisions; leave out -o")
    if frames and events:
        raise InputError("--frames and --events exclude each other; keep one")
    with open_frames(data, config, models) as found:
        table, scorer = found.table, Scorer(models[MAIN], config.line, found.config.data, models)
        if events:
            print(json.dumps(scorer.events(table).summary(rate or found.rate), indent=2))
        else:
            with open_writer(output) as writer:
                (scorer.write_frames if frames else scorer.write)(table, writer)
    for name in ("items_too_short", "frames_lost", "frames_after_decision", "restarts", "times_backwards"):
        if count := scorer.pipeline.counts[name]:
            log.info("%s: %s", name.replace("_", " ").capitalize(), f"{count:,}")
