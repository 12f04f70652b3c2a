"""Running the service."""

import os
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from beltwise.cli import options as o
from beltwise.cli.terminal import log, set_up_log
from beltwise.detectors.errors import InputError

if TYPE_CHECKING:
    from beltwise.configs.schema import Config
    from beltwise.configs.service import Serving
    from beltwise.detectors.model import Model


def run(
    config_files: Annotated[
        list[Path] | None, Argument(metavar="[CONFIG ...]", help="A config or its folder, for each line.")
    ] = None,
    model: Annotated[Path | None, Option("--model", metavar="MODEL", help="In place of the config's.")] = None,
    state: Annotated[Path | None, Option(metavar="DIR", help="The journal. By default ./beltwise-state.")] = None,
    listen: Annotated[str | None, Option(metavar="ENDPOINT", help="For `send`, `watch`, Sender and Receiver.")] = None,
    pull: Annotated[str | None, Option(metavar="ENDPOINT", help="Bind an input for plain ZeroMQ peers.")] = None,
    push: Annotated[str | None, Option(metavar="ENDPOINT", help="Bind an output for them.")] = None,
    no_journal: Annotated[bool, Option("--no-journal", help="Store nothing: faster, but a stop loses all.")] = False,
    json_log: Annotated[bool, Option("--json-log", help="Log as JSON lines.")] = False,
    line: Annotated[str | None, Option(hidden=True, help="Its name, when a supervisor runs it.")] = None,
) -> None:
    """Serve one line or several until SIGINT or SIGTERM, then finish what has arrived."""
    signals: list[int] = []

    def note(number: int, frame: object) -> None:
        signals.append(number)
        signal.signal(number, signal.SIG_DFL)  # a second one ends it at once

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, note)
    set_up_log("json" if json_log else "timed", line)
    if line:
        threading.Thread(target=lambda: signals.append(len(os.read(0, 1))), daemon=True).start()

    if config_files and len(config_files) > 1:
        from beltwise.cli.plant import lines_of, supervise

        if listen or pull or push:
            raise InputError("several lines cannot share an endpoint; give each its own, under [service] in its config")
        options = [f"--model={model}"] * bool(model) + ["--no-journal"] * no_journal + ["--json-log"] * json_log
        supervise(lines_of(config_files, state or o.DEFAULT_STATE, options), lambda: bool(signals))
        return

    from beltwise.configs.schema import read_config

    config = read_config(config_files[0] if config_files else None)
    settings = o.overridden(
        config.service, state=state, listen=listen, pull=pull, push=push, journal=False if no_journal else None
    )
    _serve(config, settings, model, lambda: bool(signals))


def _serve(config: "Config", settings: "Serving", model: Path | None, stopping: Callable[[], bool]) -> None:
    from beltwise.stream.clients.control import ask_service
    from beltwise.stream.core.layout import MAIN
    from beltwise.stream.service.metrics import serving_metrics
    from beltwise.stream.service.service import Service
    from beltwise.stream.wire.protocol import Ask

    models = {MAIN: _main_model(model or config.model, config), **o.context_models(config)}
    # The metrics' thread asks through the control socket, as any client does, and so never sees a half-done turn.
    metrics = serving_metrics(settings.metrics_port, lambda: ask_service(settings.state, Ask()))
    with Service(models, config.line, settings) as service, metrics:
        pipeline = service.pipeline
        log.info("Model %s. A frame holds: %s.", pipeline.status()["model"], ", ".join(pipeline.channels))
        for context, station in pipeline.layout.stations.items():
            for line in station.rule.describe():
                log.info("%s%s", f"{context}: " if context else "", line)
        log.info("Ready: %s", ", ".join(f"{role} {endpoint}" for role, endpoint in service.endpoints.items()))
        service.run(stopping)
        counts = ", ".join(f"{name} {count:,}" for name, count in service.status()["counts"].items())
    log.info("Stopped. %s", counts)


def _main_model(path: Path | None, config: "Config") -> "Model":
    from beltwise.detectors.learning.growth import blank
    from beltwise.detectors.model_file import load

    if path:
        return load(path)
    if not config.data.features:
        raise InputError("there is no model; give --model or, to start from nothing, a config with data.features")
    return blank(config.data.features, config.training.covariance)
