"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import gc
import os
import sys
from typing import Annotated, Any

import typer

from beltwise.cli import demo, starting
from beltwise.cli.costs import evaluating, replaying, tuning
from beltwise.cli.groups import with_groups_as_options
from beltwise.cli.line import alarms, bridging, connecting, operating, reporting, serving, status
from beltwise.cli.models import inspecting, scoring, training
from beltwise.cli.terminal import set_up_log
from beltwise.detectors.errors import InputError, PassingError

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
"""At Python's 700, much of a short command goes on searching the libraries for garbage as they load."""
_PANELS: dict[str, list[Any]] = {
    "Begin": [demo.demo, starting.init],
    "Models": [training.train, training.define, training.certify, scoring.score, inspecting.explain],
    "Costs and thresholds": [tuning.tune, evaluating.evaluate, replaying.replay, evaluating.metrics],
    "The line": [serving.run, serving.stop, connecting.send, connecting.watch, connecting.label, bridging.bridge],
    "Simulation": [connecting.simulate, starting.scenario],
    "Operation": [
        status.status,
        operating.apply,
        operating.accept,
        operating.reject,
        operating.freeze,
        operating.rollback,
        reporting.report,
        reporting.export,
        operating.forget,
        serving.salvage,
        starting.keygen,
    ],
}

app = typer.Typer(
    help="Least-cost decisions on live sensor feeds.", add_completion=False, pretty_exceptions_enable=False
)
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(with_groups_as_options(_command))
app.add_typer(alarms.app, name="alarms", rich_help_panel="Operation")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("beltwise", version("beltwise"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the release.")] = False,
) -> None:
    pass


def main() -> None:
    """What needs a person exits with 2, and a failure that may pass with 1. Either gets one line."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    set_up_log()
    for stream in (sys.stdout, sys.stderr):  # Windows would write to a file or a pipe in its local code page
        encoding = None if stream.isatty() or "PYTHONIOENCODING" in os.environ else "utf-8"
        stream.reconfigure(encoding=encoding, errors="backslashreplace")  # type: ignore[union-attr]
    try:
        # Left to read the arguments itself, typer expands wildcards on Windows, whose shells do not.
        code = app(None if sys.argv[1:] else ["--help"], prog_name="beltwise", standalone_mode=False)
    except SystemExit as stop:  # typer turns a broken pipe, as after `| head`, into an exit with 1
        code = 0 if isinstance(stop.__context__, BrokenPipeError) else stop.code
    except typer.Abort:
        code = 130
    except typer.TyperException as error:
        code = _complain(f"{getattr(error, 'format_message', error.__str__)()} See --help.", 2)
    except (PassingError, OSError) as error:
        code = _complain(str(error), 1)
    except InputError as error:
        code = _complain(str(error), 2)
    gc.freeze()  # or the exit would search all that was imported for garbage
    sys.exit(code)


def _complain(message: str, code: int) -> int:
    print("beltwise:", *message.split(), file=sys.stderr)
    return code
