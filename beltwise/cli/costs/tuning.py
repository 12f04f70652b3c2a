"""Opening the tuning console."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from beltwise.cli import options as o
from beltwise.cli.costs import evaluating as e
from beltwise.detectors.errors import InputError

if TYPE_CHECKING:
    from beltwise.configs.schema import Config
    from beltwise.console.data_sources import FixedItems

_SIMULATED_ITEMS = 50_000


def tune(
    files: Annotated[
        list[str] | None, Argument(metavar="[MODEL DATA | SCORES]", help="With none, a simulated line.")
    ] = None,
    state: Annotated[Path | None, Option(metavar="DIR", help="Tune the line or plant in this folder.")] = None,
    config_file: Annotated[Path | None, Option("--config", metavar="FILE", help="To start from and save to.")] = None,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="By default a free one.", show_default=False)] = 0,
    target: e.Target = None,
    llr: e.AreRatios = False,
    negate: e.Negate = False,
    key: e.TrialKey = None,
    score: e.ScoreColumn = "score",
    weight: e.WeightColumn = None,
    *,
    columns: Annotated[o.Given, o.table("label", "item", "group")],
    browser: Annotated[bool, Option(help="Open a browser, when run from a terminal on a desktop.")] = True,
) -> None:
    """Open the console: a line's health, alarms and labels, and what a threshold would cost."""
    from beltwise.configs.schema import config_at
    from beltwise.console.api import ConsoleApi
    from beltwise.console.data_sources import FixedItems, scored_file
    from beltwise.console.live import Live
    from beltwise.console.plant import Plant
    from beltwise.console.server import listen, serve
    from beltwise.plant.folders import lines_in
    from beltwise.stream.evaluation.score_files import read_scores

    files = files or []
    if len(files) > 2 or (files and state):
        raise InputError("give a model and its data, or a file of scores, or --state; just one of the three")
    if files:
        e.model_and_data(files)
    if len(files) != 1 and (llr or negate or key or weight or target):
        raise InputError("--target, --llr, --negate, --key and --weight are for a file of scores; leave them out")
    config_file = config_file and config_at(config_file)
    config = o.configured(config_file, columns)
    with listen(port) as listener:
        data_source: FixedItems | Live
        if state and lines_in(state):
            if config_file:
                raise InputError(f"a config is for one line, and {state} holds several; name that line's folder")
            serve(Plant(state), listener, lambda address: _announce(address, browser))
            return
        if state:
            title, data_source = f"Line in {state}", Live(state)
        elif len(files) == 2:
            title = " on ".join(Path(name).name for name in files)
            data_source = _on_a_table(files[0], files[1], config)
        elif files:
            found = read_scores(files[0], target or config.policy.target, key, score, config.data, weight, negate)
            title = Path(files[0]).name
            data_source = FixedItems(scored_file(found, files[0], llr), config.policy)
        else:
            title, data_source = "Simulated apples and grenades", _simulated(config)
        if isinstance(data_source, FixedItems):
            data_source.file, data_source.is_example = config_file, not files
        serve(ConsoleApi(title, data_source, config_file), listener, lambda address: _announce(address, browser))


def _on_a_table(model: str, data: str, config: "Config") -> "FixedItems":
    from beltwise.console.data_sources import recording
    from beltwise.stream.history.frames import open_frames

    with open_frames([data], config, models := o.models_of(Path(model), config)) as found:
        return recording(models, found.config, found.table)


def _simulated(config: "Config") -> "FixedItems":
    from tempfile import TemporaryDirectory

    from beltwise.demo.lines import policy_of, trained_on
    from beltwise.simulators import load_scenario, simulate
    from beltwise.simulators.outlets import write_frames

    scenario = load_scenario("apples")
    if "policy" not in config.model_fields_set:
        config = config.model_copy(update={"policy": policy_of(scenario)})
    with TemporaryDirectory() as folder:
        model, data = Path(folder, "line.model"), Path(folder, "line.parquet")
        trained_on(scenario).save(model)
        write_frames(scenario, simulate(scenario, _SIMULATED_ITEMS, seed=3), data)
        return _on_a_table(str(model), str(data), config=config)


def _announce(address: str, browser: bool) -> None:
    import webbrowser

    print(
        f"The console is at {address}\nThe address holds its key, so keep it to yourself. Ctrl-C stops it.", flush=True
    )
    # Without a desktop, a text browser would take over the terminal.
    if (
        browser
        and sys.stdout.isatty()
        and (sys.platform in ("darwin", "win32") or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ))
    ):
        webbrowser.open(address)
