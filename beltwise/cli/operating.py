"""Commands for whoever runs the line. They go through its state folder, and so need its owner's rights."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from beltwise.cli import options as o
from beltwise.detectors.errors import InputError, listing, printable, suggestion

if TYPE_CHECKING:
    from beltwise.stream.log import Configure


def status(
    endpoint: Annotated[str | None, Argument(metavar="[ENDPOINT]", help="Ask on --listen, not by the folder.")] = None,
    state: o.State = o.DEFAULT_STATE,
    as_json: Annotated[bool, Option("--json", help="Everything, as JSON.")] = False,
    key: o.Key = None,
    server_key: o.ServerKey = None,
) -> None:
    """Show a running line's model, counts, rates and troubles."""
    from beltwise.stream.clients.connection import Connection
    from beltwise.stream.clients.control import SECONDS_TO_ANSWER, ask_service
    from beltwise.stream.wire.protocol import Ask

    folders = [] if endpoint or (state / "lock").exists() else sorted(path.parent for path in state.glob("*/lock"))
    if folders:
        _show_lines(folders, as_json)
        return
    if endpoint:
        with Connection(endpoint, key, server_key) as connection:
            answer = connection.ask(Ask(), SECONDS_TO_ANSWER)
    else:
        answer = ask_service(state, Ask())
    print(json.dumps(answer, indent=2) if as_json else "\n".join(_status_lines(answer)))


def _show_lines(folders: list[Path], as_json: bool) -> None:
    from beltwise.stream.clients.control import ask_service
    from beltwise.stream.wire.protocol import Ask

    answers: dict[str, dict[str, Any] | None] = dict.fromkeys(folder.name for folder in folders)
    for folder in folders:
        with suppress(InputError):
            answers[folder.name] = ask_service(folder, Ask())
    if as_json:
        print(json.dumps({"lines": answers}, indent=2))
    else:
        for name, answer in answers.items():
            print(printable(name), *(_status_lines(answer) if answer else ["It does not answer."]), sep="\n  ")
    if silent := [name for name, answer in answers.items() if answer is None]:
        raise OSError(f"no answer from {listing(silent)}; see the log of `beltwise run`")


def _pairs(values: dict[str, Any], style: str) -> str:
    return ", ".join(f"{printable(name)} {value:{style}}" for name, value in values.items()) or "none"


def _status_lines(status: dict[str, Any]) -> list[str]:
    journal = "off" if status["journal_bytes"] is None else f"{status['journal_bytes'] / 1e6:,.1f} MB"
    lines = [
        f"Model {status['model']}; {status['sources']:,} sources; journal {journal}.",
        f"Endpoints: {_pairs(status['endpoints'], '')}",
        f"Counts: {_pairs(status['counts'], ',')}",
        f"Undelivered: {status['undelivered']:,}" + ("" if status["admitting"] else "; input is held back"),
    ]
    lines += [f"Named receivers, behind by: {_pairs(status['receivers'], ',')}"] * bool(status["receivers"])
    for name, context in status["contexts"].items():
        lines += [f"Context {name}:"] * bool(name)
        lines += [f"Priors: {_pairs(context['priors'], '.3g')}", f"Actions: {_pairs(context['actions'], ',')}"]
        if context["cost"] is None:
            lines.append("The miss rate and the cost are unknown without labels on a fair sample of passed items.")
        else:
            lines.append(f"Cost an item: {context['cost']:.4g}. Share passed: {_pairs(context['passed'], '.2%')}")
    for source, trouble in status["troubled_sources"].items():
        lines.append(
            f"{printable(source)}: bad channels {_pairs(trouble['channels'], '')}; "
            f"shifts in sd {_pairs(trouble['shifts'], '+.2f')}"
        )
    return lines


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
