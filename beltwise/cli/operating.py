"""Commands for whoever runs the line. They go through its state folder, and so need its owner's rights."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from beltwise.cli import options as o
from beltwise.detectors.errors import InputError, suggestion

if TYPE_CHECKING:
    from beltwise.stream.log import Configure


def apply(
    config_file: Annotated[
        Path | None, Argument(metavar="[CONFIG]", help="Its policy and the line's other settings.")
    ] = None,
    model: Annotated[Path | None, Option("--model", metavar="MODEL", help="A model to go on with.")] = None,
    state: o.State = o.DEFAULT_STATE,
) -> None:
    """Give a running line new settings, a new model or both, without a restart or a lost frame."""
    from beltwise.configs.schema import read_config
    from beltwise.detectors.model_file import load
    from beltwise.stream.log import Configure

    if config_file is None and model is None:
        raise InputError("there is nothing to apply; give a config, --model or both")
    _configure(
        state, Configure(read_config(config_file).line if config_file else None, {"": load(model)} if model else {})
    )


def freeze(
    off: Annotated[bool, Option("--off", help="Let it learn again.")] = False, state: o.State = o.DEFAULT_STATE
) -> None:
    """Stop a running line's learning where it stands."""
    from beltwise.stream.clients.control import settings_in_force
    from beltwise.stream.log import Configure

    settings = settings_in_force(state)
    _configure(state, Configure(o.overridden(settings, learning=o.overridden(settings.learning, enabled=off))))


def rollback(
    version: Annotated[str | None, Argument(metavar="[VERSION]", help="By default the model as trained.")] = None,
    show: Annotated[bool, Option("--list", help="Only list the versions that are kept.")] = False,
    state: o.State = o.DEFAULT_STATE,
) -> None:
    """Take a running line back to an earlier version of its model."""
    from datetime import datetime

    from beltwise.detectors.model_file import load
    from beltwise.stream.clients.control import ask_service
    from beltwise.stream.log import Configure
    from beltwise.stream.service.journalling.keeper import model_versions
    from beltwise.stream.wire.protocol import Ask

    kept = {path.stem: path for path in model_versions(state)}
    if not kept:
        raise InputError(f"{state}: it holds no models; name the --state folder of a line that has a journal")
    if show:
        print(
            *(
                f"{name}  {datetime.fromtimestamp(path.stat().st_mtime):%Y-%m-%d %H:%M:%S}"
                for name, path in kept.items()
            ),
            sep="\n",
        )
        return
    version = version or f"{ask_service(state, Ask())['model'].partition('+')[0]}+0"
    if version not in kept:
        raise InputError(f"{state}: version {version!r} is not kept; {suggestion(version, reversed(kept))}")
    _configure(state, Configure(None, {"": load(kept[version])}))


def _configure(state: Path, change: "Configure") -> None:
    from beltwise.stream.clients.control import configure_service

    answer = configure_service(state, change)
    learning = "learning" if answer["settings"].get("learning", {}).get("enabled", True) else "frozen"
    print(f"The line now runs model {answer['model']}, {learning}.")


def export(
    what: Annotated[str, Argument(metavar="model|decisions|frames|labels", help="What to write.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="For a table, by default stdout.")
    ] = None,
    state: o.State = o.DEFAULT_STATE,
) -> None:
    """Write the learnt model, or a table from the journal as CSV or Parquet. The line may be running."""
    from contextlib import closing

    from beltwise.stream.service.journalling.exports import TABLES
    from beltwise.stream.service.journalling.journal import Journal
    from beltwise.stream.tables import open_writer

    if what not in ("model", *TABLES):
        raise InputError(f"{what!r} cannot be exported; {suggestion(what, ['model', *TABLES])}")
    with closing(Journal(state)) as journal:
        if what in TABLES:
            with open_writer(output) as writer:
                TABLES[what](journal, writer)
        elif output is None:
            raise InputError("a model needs a file; give -o")
        else:
            journal.recover().model.save(output)


def forget(
    name: Annotated[str, Argument(metavar="NAME", help="The receiver's name.")], state: o.State = o.DEFAULT_STATE
) -> None:
    """Stop keeping decisions for a named receiver that will not return."""
    from beltwise.stream.clients.control import ask_service
    from beltwise.stream.wire.protocol import Control

    ask_service(state, Control(forget=name))
