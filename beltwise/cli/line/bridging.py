"""The command that joins a line to a broker or a controller."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from beltwise.cli.line.serving import stop_signals
from beltwise.cli.terminal import set_up_log


def bridge(
    config_file: Annotated[Path, Argument(metavar="CONFIG", help="The bridge's own config, with mqtt or opcua.")],
    json_log: Annotated[bool, Option("--json-log", help="Log as JSON lines.")] = False,
) -> None:
    """Carry readings and labels in, and decisions, alarms and a heartbeat out, over MQTT or OPC UA."""
    signals = stop_signals()
    set_up_log("json" if json_log else "timed")

    from beltwise.bridges.bridge import run_bridge
    from beltwise.configs.bridge import BridgeConfig
    from beltwise.configs.files import read_settings

    run_bridge(read_settings(config_file, BridgeConfig), config_file, lambda: bool(signals))
