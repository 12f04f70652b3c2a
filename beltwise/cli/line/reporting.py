"""Commands that read a line's state folder, whether the line runs or not."""

import json
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from beltwise.cli import options as o
from beltwise.cli.line.operating import ContextName, corrected_sources, require_own_model
from beltwise.cli.terminal import log
from beltwise.detectors.errors import InputError, listing, suggestion

_Since = Annotated[
    str | None, Option(metavar="TIME", help="Such as 2027-01-04T06:00, the latest 06:00, or 8h for so long ago.")
]
_Until = Annotated[str | None, Option(metavar="TIME", help="The end of the period. By default now.")]
_EXPORTS = ("model", "decisions", "frames", "readings", "labels", "items", "alarms")


def report(
    since: _Since = None,
    until: _Until = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write it as a page that needs no network.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print it as JSON.")] = False,
    state: o.OneLine = o.DEFAULT_STATE,
) -> None:
    """Say what a line did in a shift or any other period. It may be running."""
    from beltwise.detectors.archive import replacing
    from beltwise.stream.reports.page import as_html, as_text
    from beltwise.stream.reports.period import period_of
    from beltwise.stream.reports.report import report_of

    figures = report_of(state, *period_of(since, until))
    if html:
        with replacing(html) as draft:
            draft.write_text(as_html(figures), encoding="utf-8")
    if as_json or not html:
        print(json.dumps(figures, indent=2) if as_json else as_text(figures))


def export(
    what: Annotated[str, Argument(metavar="|".join(_EXPORTS), help="What to write. `items` are the labelled ones.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="For a table, by default stdout.")
    ] = None,
    since: _Since = None,
    until: _Until = None,
    context: ContextName = "",
    state: o.OneLine = o.DEFAULT_STATE,
) -> None:
    """Write the learnt model, or a table from the journal as CSV or Parquet. The line may be running."""
    from beltwise.stream.reports.exports import TABLES, warn_if_dropped
    from beltwise.stream.reports.labelled import write_items
    from beltwise.stream.reports.period import period_of
    from beltwise.stream.service.journalling.journal import Journal
    from beltwise.stream.tables import open_writer

    if what not in _EXPORTS:
        raise InputError(f"{what!r} cannot be exported; {suggestion(what, _EXPORTS)}")
    if context and what not in ("model", "items"):
        raise InputError(f"--context chooses a model; leave it out, since the {what} of all contexts are one table")
    if what == "model":
        if since or until:
            raise InputError("a model has no period; leave it out, or see `beltwise rollback --list`")
        _export_model(state, context, output)
        return
    period = period_of(since, until)
    with closing(Journal(state)) as journal, open_writer(output) as writer:
        warn_if_dropped(journal, period, what)
        if what == "items":
            if context:
                require_own_model(context, journal.recover().settings.model_files)
            write_items(journal, writer, period, context)
        else:
            TABLES[what](journal, writer, period)


def _export_model(state: Path, context: str, output: Path | None) -> None:
    from beltwise.stream.service.journalling.journal import Journal

    with closing(Journal(state)) as journal:
        if output is None:
            raise InputError("a model needs a file; give -o")
        pipeline = journal.recover()
    require_own_model(context, pipeline.settings.model_files)
    (model := pipeline.models[context]).save(output)
    print(f"Wrote model {model.version} to {output}.")
    if sources := sorted(corrected_sources(pipeline.status())):
        log.warning(
            "It lacks the correction for the drift of %s, and expects sensors as in training.", listing(sources)
        )
