"""Commands that list and handle a running line's alarms."""

import json
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option, Typer

from beltwise.cli import options as o
from beltwise.detectors.errors import InputError, printable

if TYPE_CHECKING:
    from beltwise.stream.clients.alarms import Alarms

_Id = Annotated[int, Argument(metavar="ALARM", help="Its number in the list.")]
_By = Annotated[str | None, Option("--by", metavar="NAME", help="Who does it. By default your login name.")]
_Note = Annotated[str | None, Option("--note", metavar="TEXT", help="Why. It is kept with the event.")]
_Closed = Annotated[bool, Option("--closed", help="Also the latest that are over, and all that were named or taught.")]
_SHOWN_IN_STATUS = 10
_PLAIN_ACTIONS = {
    "unshelve": "Take an alarm off the shelf before its time.",
    "clear": "Clear an alarm whose data are lost, and will not come back.",
    "false": "Say that nothing was wrong. The like then no longer rings.",
    "normal": "Say that the machine runs like this from now on.",
    "undo": "Take back what the line has learnt from an alarm, and its name.",
}

app = Typer(help="List and handle the alarms of a running line.")


@app.callback(invoke_without_command=True)
def _list_by_default(
    context: Context, closed: _Closed = False, state: o.State = o.DEFAULT_STATE, as_json: o.AsJson = False
) -> None:
    if context.invoked_subcommand is None:
        show(closed, state, as_json)
    elif closed or as_json or state != o.DEFAULT_STATE:
        raise InputError(f"give the options after `{context.invoked_subcommand}`")


@app.command("list")
def show(closed: _Closed = False, state: o.State = o.DEFAULT_STATE, as_json: o.AsJson = False) -> None:
    """Show the alarms that are active or shelved, or that have cleared unacknowledged."""
    _print(_alarms(state).list(closed), as_json)


@app.command()
def acknowledge(
    alarms: Annotated[list[int] | None, Argument(metavar="[ALARM]...", help="Their numbers in the list.")] = None,
    every: Annotated[bool, Option("--all", help="All that wait for it.")] = False,
    by: _By = None,
    note: _Note = None,
    state: o.State = o.DEFAULT_STATE,
    as_json: o.AsJson = False,
) -> None:
    """Say that an alarm has been seen. It leaves the list once it has cleared too."""
    if every == bool(alarms):
        raise InputError("give either the numbers of alarms or --all")
    _print(_alarms(state, by).acknowledge(*alarms or (), note=note), as_json)


app.command("ack", hidden=True)(acknowledge)


@app.command()
def shelve(
    alarm: _Id,
    duration: Annotated[str, Option("--for", metavar="TIME", help="Such as 90s, 30m, 8h or 2d.")],
    by: _By = None,
    note: _Note = None,
    state: o.State = o.DEFAULT_STATE,
    as_json: o.AsJson = False,
) -> None:
    """Keep an alarm quiet for a time. Then it rings again, if it is still there."""
    from beltwise.stream.reports.period import duration_in

    if (seconds := duration_in(duration)) is None:
        raise InputError(f"--for: {duration!r} is no time; give a number and a unit, such as 90s, 30m, 8h or 2d")
    _print(_alarms(state, by).shelve(alarm, seconds, note), as_json)


@app.command()
def name(
    alarm: _Id,
    fault: Annotated[str, Argument(metavar="FAULT", help='Such as "clogged strainer".')],
    by: _By = None,
    note: _Note = None,
    state: o.State = o.DEFAULT_STATE,
    as_json: o.AsJson = False,
) -> None:
    """Say which fault an alarm is. The line then gives that name to alarms like it."""
    _print(_alarms(state, by).name(alarm, fault, note), as_json)


def _add_command(action: str, meaning: str) -> None:
    @app.command(action, help=meaning)
    def command(
        alarm: _Id, by: _By = None, note: _Note = None, state: o.State = o.DEFAULT_STATE, as_json: o.AsJson = False
    ) -> None:
        _print(_alarms(state, by).handle(action, alarm, note=note), as_json)


for _action, _meaning in _PLAIN_ACTIONS.items():
    _add_command(_action, _meaning)


def _alarms(state: Path, by: str | None = None) -> "Alarms":
    from beltwise.stream.clients.alarms import Alarms

    return Alarms(o.one_line(state), by)


def _print(result: list[dict[str, Any]] | dict[str, Any], as_json: bool) -> None:
    alarms = result if isinstance(result, list) else [result]
    print(json.dumps(result, indent=2) if as_json else "\n".join(map(_line, alarms)) or "No alarms.")


def _time(clock: float) -> str:
    return f"{datetime.fromtimestamp(clock):%Y-%m-%d %H:%M:%S}"


def alarm_lines(alarms: list[dict[str, Any]]) -> list[str]:
    """For `status`: the active ones before those that have cleared, and the newest first."""
    shown = sorted(alarms, key=lambda each: (each["active"], each["id"]), reverse=True)[:_SHOWN_IN_STATUS]
    more = len(alarms) - len(shown)
    return [*map(_line, shown), *[f"And {more:,} more; `beltwise alarms` lists them all."] * bool(more)]


def _line(alarm: dict[str, Any]) -> str:
    standing = {
        "unacknowledged": "active, unacknowledged",
        "acknowledged": f"active, acknowledged by {alarm['acknowledged_by']}",
        "shelved": f"shelved by {alarm['shelved_by']} until {_time(alarm['shelved_until'] or 0)}",
        "cleared": "cleared, unacknowledged",
        "closed": "closed",
    }[alarm["state"]]
    said = [f"Alarm {alarm['id']} of {alarm['source']}: {standing}", f"Raised {_time(alarm['raised'])}"]
    if alarm["cleared"] is not None:
        said.append(f"Cleared {_time(alarm['cleared'])} ({alarm['reason']})")
    if alarm["lost"]:
        said.append(f"No data ({alarm['lost']})")
    if alarm["name"]:
        said.append(f"Named {alarm['name']!r} by {alarm['named_by']}")
    if alarm["verdict"]:
        said.append(f"Marked as {alarm['verdict']} by {alarm['taught_by']}")
    said += ["{channel} read {actual:.4g}, expected {expected:.4g}".format(**each) for each in alarm["blame"]]
    return printable(". ".join(said) + ".")
