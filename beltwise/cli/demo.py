"""The demo's command."""

from typing import Annotated

from typer import Argument, Option

from beltwise.cli.terminal import log


def demo(
    line: Annotated[
        str, Argument(metavar="[apples|fish|lamp]", help="With lamp, a frozen detector runs beside.")
    ] = "apples",
    items: Annotated[int, Option(min=1, metavar="N", help="How many.")] = 50_000,
) -> None:
    """Run a simulated line into the service, over real sockets, and compare its cost with the ideal."""
    from beltwise.demo.show import run_demo

    log.addFilter(lambda record: getattr(record, "reason", None) != "waiting")  # the service is its own, and coming
    run_demo(line, items)
