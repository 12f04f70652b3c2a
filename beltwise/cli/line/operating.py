"""Commands for whoever runs the line. They go through its state folder, and so need its owner's rights."""

from collections.abc import Collection
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from beltwise.cli import options as o
from beltwise.cli.line.status import source_lines
from beltwise.cli.terminal import log
from beltwise.detectors.errors import InputError, listing, suggestion

if TYPE_CHECKING:
    from beltwise.stream.log import Configure

ContextName = Annotated[str, Option(metavar="NAME", help="Means this context's own model, and not the main one.")]
_Source = Annotated[str | None, Argument(metavar="[SOURCE]", help="By default the only one that has a proposal.")]


def apply(
    config_file: Annotated[
        Path | None, Argument(metavar="[CONFIG]", help="Its policy and the line's other settings.")
    ] = None,
    model: Annotated[Path | None, Option("--model", metavar="MODEL", help="A model to go on with.")] = None,
    context: ContextName = "",
    state: o.OneLine = o.DEFAULT_STATE,
) -> None:
    """Give a running line new settings, a new model or both, without a restart or a lost frame."""
    from beltwise.cli.line.fixed_settings import require_applicable
    from beltwise.configs.schema import read_config
    from beltwise.detectors.model_file import load
    from beltwise.stream.clients.control import settings_in_force
    from beltwise.stream.log import Configure
    from beltwise.stream.pipeline.layout import MAIN

    if model is None and (context or config_file is None):
        raise InputError("there is nothing to apply; give " + ("--model" if context else "a config, --model or both"))
    config = read_config(config_file)
    models = {context: load(model)} if model else {}
    files = config.model_files
    served = settings_in_force(state).model_files
    require_own_model(context, files if config_file else served)
    # A context that already has its own model goes on with that, and so keeps what it has learnt.
    models |= {name: load(file) for name, file in files.items() if name not in served and name not in models}
    require_applicable(config, models.get(MAIN), state)
    running = _configure(state, Configure(config.line if config_file else None, models))
    for name, file in {MAIN: config.model, **files}.items():
        if name not in models and file and file.is_file() and _trained(load(file).version) != _trained(running[name]):
            options = "--model" if name == MAIN else f"--model with --context {name}"
            log.warning("%s holds another model, which was not applied; %s does that.", file, options)


def freeze(
    off: Annotated[bool, Option("--off", help="Let it learn again.")] = False, state: o.OneLine = o.DEFAULT_STATE
) -> None:
    """Stop a running line's learning where it stands."""
    from beltwise.configs.line import LineSettings
    from beltwise.stream.clients.control import status_of
    from beltwise.stream.log import Configure

    status = status_of(state)
    settings = LineSettings(**status["settings"])
    change = Configure(o.overridden(settings, learning=o.overridden(settings.learning, enabled=off)))
    _configure(state, change, status["revision"])


def accept(source: _Source = None, state: o.OneLine = o.DEFAULT_STATE) -> None:
    """Put a proposed drift correction in force. Do so only if the sensor has moved, and not the product."""
    _overrule(state, source, accepts=True)


def reject(source: _Source = None, state: o.OneLine = o.DEFAULT_STATE) -> None:
    """Refuse a proposed drift correction, and withdraw any that is in force."""
    _overrule(state, source, accepts=False)


def _overrule(state: Path, source: str | None, accepts: bool) -> None:
    from beltwise.stream.clients.control import configure_service, status_of
    from beltwise.stream.log import Configure

    if source is None:
        troubles = status_of(state)["troubled_sources"]
        meant = [name for name, each in troubles.items() if each["proposal"] or (each["grounds"] and not accepts)]
        if len(meant) != 1:
            raise InputError(f"name one of the sources {listing(meant)}" if meant else "no correction is proposed")
        (source,) = meant
    troubles = configure_service(state, Configure(accepted={source: accepts}))["troubled_sources"]
    print(*source_lines(source, troubles[source]) if source in troubles else ["Done."], sep="\n")


def rollback(
    version: Annotated[str | None, Argument(metavar="[VERSION]", help="By default the model as trained.")] = None,
    show: Annotated[bool, Option("--list", help="Only list the versions that are kept.")] = False,
    context: ContextName = "",
    state: o.OneLine = o.DEFAULT_STATE,
) -> None:
    """Take a running line back to an earlier version of its model."""
    from beltwise.detectors.model_file import load
    from beltwise.stream.clients.control import settings_in_force, status_of
    from beltwise.stream.log import Configure
    from beltwise.stream.service.journalling.versions import model_versions

    kept = {path.stem: path for path in model_versions(state, context)}
    if not kept:
        if context:
            raise InputError(f"--context: no model of {context!r} is kept in {state}; name one that has its own model")
        raise InputError(f"{state}: it holds no models; name the --state folder of a line that has a journal")
    if show:
        for name, path in kept.items():
            print(f"{name}  {datetime.fromtimestamp(path.stat().st_mtime):%Y-%m-%d %H:%M:%S}")
        return
    require_own_model(context, settings_in_force(state).model_files)
    version = version or _trained(status_of(state)["contexts"][context]["model"])
    if version not in kept:
        raise InputError(f"{state}: version {version!r} is not kept; {suggestion(version, reversed(kept))}")
    _configure(state, Configure(None, {context: load(kept[version])}))


def require_own_model(context: str, owners: Collection[str]) -> None:
    if context and context not in owners:
        remedy = suggestion(context, owners) if owners else f"apply a config that sets contexts.{context}.model"
        raise InputError(f"--context: {context!r} has no model of its own; {remedy}")


def _trained(version: str) -> str:
    """The version of that model before it learnt anything."""
    return f"{version.partition('+')[0]}+0"


def corrected_sources(status: dict[str, Any]) -> set[str]:
    """The sources whose drift is being corrected. A model holds nothing of that."""
    return {source for source, trouble in status["troubled_sources"].items() if trouble["shifts"]}


def _configure(state: Path, change: "Configure", revision: str | None = None) -> dict[str, str]:
    """Returns the version that each context then runs."""
    from beltwise.plant.health import is_frozen
    from beltwise.stream.clients.control import configure_service, status_of

    before, after = status_of(state), configure_service(state, change, revision)
    is_learning = not is_frozen(after)
    print(f"The line now runs model {after['model']}, {'learning' if is_learning else 'frozen'}.")
    running = {name: context["model"] for name, context in after["contexts"].items()}
    for name in filter(None, change.models):
        print(f"The context {name!r} now runs model {running[name]}.")
    if dropped := sorted(corrected_sources(before) - corrected_sources(after)):
        outlook = "until there is evidence for it again" if is_learning else "until `beltwise freeze --off`"
        log.warning("The drift of %s is no longer corrected, %s.", listing(dropped), outlook)
    return running


def forget(
    name: Annotated[str, Argument(metavar="NAME", help="The receiver's name.")], state: o.OneLine = o.DEFAULT_STATE
) -> None:
    """Stop keeping decisions for a named receiver that will not return."""
    from beltwise.stream.clients.control import ask_service
    from beltwise.stream.wire.protocol import Control

    ask_service(state, Control(forget=name))
