"""Running recordings or journals again, with a change."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from beltwise.cli import options as o
from beltwise.cli.terminal import log
from beltwise.detectors.errors import InputError

_CHANGES_LISTED, _CHANGES_IN_JSON = 20, 100_000


def replay(
    files: Annotated[
        list[str] | None, Argument(metavar="[MODEL DATA...]", help="Recordings. With none, the journal in --state.")
    ] = None,
    states: Annotated[
        list[Path] | None,
        Option(
            "--state", metavar="DIR", help="A line's or plant's folder; may be repeated. By default ./beltwise-state."
        ),
    ] = None,
    config_file: o.ConfigFile = None,
    new_model: Annotated[Path | None, Option(metavar="MODEL", help="The model to try.")] = None,
    new_config: Annotated[Path | None, Option(metavar="FILE", help="The policy or segmenter to try.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write every change.")] = None,
    *,
    columns: Annotated[o.Given, o.table("label", "item", "group")],
    as_json: o.AsJson = False,
    workers: o.Workers = None,
    cluster: o.Cluster = None,
) -> None:
    """Run recordings or a journal under another model, policy or segmenter, and list the items whose action changes."""
    from beltwise.configs.schema import read_config
    from beltwise.console.showing import tables
    from beltwise.detectors.model_file import load
    from beltwise.plant.folders import lines_in
    from beltwise.stream.evaluation.figures import plain
    from beltwise.stream.evaluation.replay import replay_journals, replay_tables
    from beltwise.stream.evaluation.table_runner import RunSetup
    from beltwise.stream.history.frames import open_frames, require_same_frames
    from beltwise.stream.log import Configure
    from beltwise.stream.pipeline.layout import MAIN
    from beltwise.stream.tables.many import expanded

    files = files or []
    listed = _CHANGES_IN_JSON if as_json else _CHANGES_LISTED
    if new_model is None and new_config is None:
        raise InputError("there is nothing to compare with; give --new-model, --new-config or both")
    if files and (states or len(files) < 2 or Path(files[0]).is_dir()):
        raise InputError("give a model and its data, or else a line's folder as --state")
    if not files and (config_file or columns.keys() & {"label", "item", "group"}):
        raise InputError("a journal holds its own settings and labels; leave out --config, --label, --item and --group")
    o.require_apart(output, *expanded(files), config_file, new_model, new_config)
    stated = read_config(new_config) if new_config else None
    with o.spreading(workers, cluster, files) as executor:
        if files:
            model = Path(files[0])
            old = new = o.configured(config_file, columns)
            if stated:
                data = o.overridden(stated.data, **columns) if "data" in stated.model_fields_set else old.data
                new = stated.model_copy(update={"data": data})
            before, after = o.models_of(model, old), o.models_of(new_model or model, new)
            with open_frames(files[1:], old, before, executor) as found:
                if found.tags:
                    require_same_frames(found.tags, after[MAIN], new)
                if found.config is not old:
                    old, new = found.config, new.model_copy(update={"data": found.config.data})
                setups = RunSetup.of(before, old), RunSetup.of(after, new)
                figures, changes = replay_tables(found.table, *setups, found.executor, listed, output)
        else:
            folders = [line for state in states or [o.DEFAULT_STATE] for line in lines_in(state).values() or [state]]
            models = ({MAIN: load(new_model)} if new_model else {}) | (o.context_models(stated) if stated else {})
            change = Configure(stated.line if stated else None, models)
            figures, changes = replay_journals(folders, change, executor, listed, output)
    is_cut_short = figures["changed"] > listed and not output
    notes = [f"Only the first {listed:,} changes are listed; -o writes all."] if is_cut_short else []
    if as_json:
        rows = [dict(zip(changes, row, strict=True)) for row in zip(*changes.values(), strict=True)]
        print(json.dumps(plain(figures | {"changes": rows}), indent=2))
        for note in notes:
            log.info("%s", note)
    else:
        print(tables.of_replay(figures, changes, notes))
