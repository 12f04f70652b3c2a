"""Running lines, here or on a cluster."""

import os
import signal
import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from beltwise.cli import options as o
from beltwise.cli.terminal import log, set_up_log
from beltwise.detectors.errors import DamageError, InputError, PassingError, listing, printable

if TYPE_CHECKING:
    from beltwise.configs.schema import Config
    from beltwise.detectors.model import Model
    from beltwise.plant.launch import Launch


def run(
    config_files: Annotated[
        list[Path] | None, Argument(metavar="[CONFIG ...]", help="A config or its folder, for each line.")
    ] = None,
    model: Annotated[Path | None, Option("--model", metavar="MODEL", help="In place of the config's.")] = None,
    state: Annotated[Path | None, Option(metavar="DIR", help="The journal. By default ./beltwise-state.")] = None,
    listen: Annotated[str | None, Option(metavar="ENDPOINT", help="For `send`, `watch`, Sender and Receiver.")] = None,
    pull: Annotated[str | None, Option(metavar="ENDPOINT", help="Bind an input for plain ZeroMQ peers.")] = None,
    push: Annotated[str | None, Option(metavar="ENDPOINT", help="Bind an output for them.")] = None,
    metrics_port: Annotated[int | None, Option(min=1, max=65535, metavar="N", help="For Prometheus.")] = None,
    cluster: Annotated[str | None, o.ray_option("Start or update them on this cluster.")] = None,
    no_journal: Annotated[bool, Option("--no-journal", help="Store nothing: faster, but a stop loses all.")] = False,
    json_log: Annotated[bool, Option("--json-log", help="Log as JSON lines.")] = False,
    same_line: Annotated[bool, Option("--same-line", help="The state is this line's, whatever has changed.")] = False,
    line: Annotated[str | None, Option(hidden=True, help="Its name, when a supervisor runs it.")] = None,
) -> None:
    """Serve one line or several until SIGINT or SIGTERM, then finish what has arrived."""
    files = config_files or []
    signals = stop_signals(supervised=line is not None) if cluster is None else []
    set_up_log("json" if json_log else "timed" if cluster is None else "plain", line)
    if len(files) > 1 and (listen or pull or push):
        raise InputError("several lines cannot share an endpoint; give each its own, under [service] in its config")

    from beltwise.cli.line.fixed_settings import note_start
    from beltwise.configs.schema import read_config
    from beltwise.plant import folders
    from beltwise.stream.pipeline.layout import MAIN

    given: dict[str, Any] = {"listen": listen, "pull": pull, "push": push, "journal": False if no_journal else None}
    if cluster is not None:
        if not files or metrics_port:
            raise InputError("on Ray each line needs a config, which names it and gives its service.metrics_port")
        lines = folders.planned(files, state or o.DEFAULT_STATE)
        launches = {
            name: _launch(each.file, each.config, model, same_line, state=each.state, **given)
            for name, each in lines.items()
        }
        _run_on_ray(cluster, launches)
    elif len(files) > 1:
        from beltwise.plant.supervisor import supervise

        folders.link(state or o.DEFAULT_STATE, lines := folders.planned(files, state or o.DEFAULT_STATE))
        flags = {
            f"--model={model}": model,
            "--no-journal": no_journal,
            "--json-log": json_log,
            "--same-line": same_line,
        }
        options = [flag for flag, is_given in flags.items() if is_given]
        supervise(lines, options, metrics_port, lambda: bool(signals))
    else:
        config = read_config(files[0] if files else None)
        launch = _launch(
            files[0] if files else None, config, model, same_line, state=state, metrics_port=metrics_port, **given
        )
        if inside := folders.lines_in(launch.service.state):
            raise InputError(f"{launch.service.state} holds the lines {listing(inside)}; give one's folder as --state")
        note = partial(note_start, config, launch.service, launch.models[MAIN])
        try:
            launch.serve_once_possible(lambda: bool(signals), note)
        except DamageError as error:  # in a plant the others run on, and this one is started again until it is salvaged
            raise error if line is None else PassingError(error) from None


def salvage(state: o.State = o.DEFAULT_STATE) -> None:
    """Check a stopped line's state folder. If it is damaged, keep all that is sound, and say what is lost."""
    from beltwise.stream.service.journalling import salvage

    print(salvage.salvage(state))


def stop(
    names: Annotated[list[str], Argument(metavar="NAME ...", help="The lines, as `status --ray` names them.")],
    cluster: Annotated[str, o.ray_option("The cluster's head.")],
) -> None:
    """Stop lines on a Ray cluster. Each finishes what has arrived, and keeps its journal."""
    from beltwise.cluster.joining import joined

    with joined(cluster):
        from beltwise.cluster import lines

        lines.stop(names)
    print(f"Stopped {listing(names)}.")


def stop_signals(supervised: bool = False) -> list[int]:
    """It fills as the process is asked to stop."""
    signals: list[int] = []

    def note(number: int, frame: object) -> None:
        signals.append(number)
        signal.signal(number, signal.SIG_DFL)  # a second one ends it at once

    for name in ("SIGINT", "SIGTERM", "SIGBREAK"):  # the last is Windows's Ctrl-Break
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), note)
    if supervised:
        threading.Thread(target=lambda: signals.append(len(os.read(0, 1))), daemon=True).start()
    return signals


def _run_on_ray(address: str, launches: Mapping[str, "Launch"]) -> None:
    from beltwise.cluster.joining import joined

    failures = {}
    with joined(address):
        from beltwise.cluster import lines

        for name, machine, outcome in lines.run(launches):
            if isinstance(outcome, Exception):
                failures[name] = outcome
                log.error("%s: %s", printable(name), outcome)
            else:
                print(f"{printable(name)}: {outcome} on {machine}, in {launches[name].service.state}.", flush=True)
    if failures:
        is_lasting = [
            isinstance(error, InputError) and not isinstance(error, PassingError) for error in failures.values()
        ]
        kind = InputError if all(is_lasting) else OSError
        raise kind(f"{listing(failures)} did not start as asked; see above, and `beltwise status --ray`")


def _launch(file: Path | None, config: "Config", model: Path | None, same_line: bool, **service: Any) -> "Launch":
    from beltwise.cli.line.fixed_settings import require_runnable
    from beltwise.plant.folders import folder_of_config, name_of_line
    from beltwise.plant.launch import Launch
    from beltwise.stream.pipeline.layout import MAIN

    models = {MAIN: _main_model(model or config.model, config), **o.context_models(config)}
    require_runnable(config, models[MAIN])
    name, folder = (name_of_line(file), folder_of_config(file)) if file else ("", None)
    return Launch(models, config.line, o.overridden(config.service, **service), name, same_line, folder)


def _main_model(path: Path | None, config: "Config") -> "Model":
    from beltwise.detectors.model_file import load
    from beltwise.detectors.online.growth import blank

    if path:
        return load(path)
    if not config.data.features:
        raise InputError("there is no model; give --model or, to start from nothing, a config with data.features")
    return blank(config.data.features, config.training.covariance)
