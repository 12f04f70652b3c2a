"""The demo's command."""

from typing import Annotated

from typer import Argument, Option

from beltwise.cli.terminal import log


def demo(
    line: Annotated[
        str, Argument(metavar="[apples|fish|lamp|pump]", help="With lamp, a frozen detector runs beside.")
    ] = "apples",
    items: Annotated[
        int | None, Option(min=1, metavar="N", help="By default 50,000, or 20,000 frames of a pump.")
    ] = None,
) -> None:
    """Run a simulated line into the service, over real sockets, and compare what it does with the truth."""
    from beltwise.demo.compiling_ahead import compiling_ahead
    from beltwise.demo.pump import run_pump_demo
    from beltwise.demo.show import run_demo
    from beltwise.simulators import is_pump

    log.addFilter(lambda record: getattr(record, "reason", None) != "waiting")  # the service is its own, and coming
    with compiling_ahead():
        if is_pump(line):
            run_pump_demo(line, items or 20_000)
        else:
            run_demo(line, items or 50_000)
