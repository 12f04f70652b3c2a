"""The demo's view: a live table on a terminal, and plain lines in a pipe."""

import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.live import Live
from rich.table import Table

from beltwise.demo.lines import DemoLine, policy_of, trained_on
from beltwise.simulators import load_scenario

_SECONDS_PER_VIEW, _SECONDS_PER_PLAIN_LINE = 0.1, 1.0


def run_demo(name: str, items: int) -> None:
    scenario, console = load_scenario(name), Console(markup=False, highlight=False, soft_wrap=True)
    console.print(
        f"Training on a recording of the line: {' or '.join(scenario.priors)}, by {', '.join(scenario.features)}."
    )
    model = trained_on(scenario)
    console.print(*model.rule(policy_of(scenario)).describe(), "Starting the service and the simulator.", sep="\n")
    with ExitStack() as stack:
        path = Path(stack.enter_context(TemporaryDirectory(prefix="beltwise-")), "line.model")
        model.save(path)
        titles = ["frozen", "learning"] if scenario.changes else ["learning"]
        lines = [DemoLine(title, name, scenario, items, path, stack) for title in titles]
        live = stack.enter_context(Live(console=console, transient=True)) if console.is_terminal else None
        printed = time.monotonic()
        while running := [line for line in lines if not line.is_done]:
            for line in running:
                line.follow(_SECONDS_PER_VIEW)
                while line.news:
                    console.print(f"{line.title}, {line.news.popleft()}")
            if live:
                live.update(_table(lines))
            elif time.monotonic() - printed > _SECONDS_PER_PLAIN_LINE:
                printed = time.monotonic()
                for line in (line for line in running if line.items):
                    console.print(_sentence(line))
    console.print("Summary. The expected cost weighs each action by the true posterior, so luck plays no part in it.")
    console.print(_table(lines) if live else "\n".join(map(_sentence, lines)))


def _figures(line: DemoLine) -> dict[str, str]:
    items = max(line.items, 1)
    return {
        "items": f"{line.items:,}",
        "misses": f"{line.misses:,}",
        "false alarms": f"{line.false_alarms:,}",
        "cost per item": f"{line.cost / items:.4f}",
        "expected cost": f"{line.expected_cost / items:.4f}",
        "ideal cost": f"{line.ideal_cost / items:.4f}",
        "frames per second": f"{line.frames_per_second:,.0f}",
    }


def _sentence(line: DemoLine) -> str:
    return f"{line.title}: " + "; ".join(f"{name} {figure}" for name, figure in _figures(line).items())


def _table(lines: list[DemoLine]) -> Table:
    table, figures = Table(""), [_figures(line) for line in lines]
    for line in lines:
        table.add_column(line.title, justify="right", min_width=12)
    for name in figures[0]:
        table.add_row(name, *(each[name] for each in figures))
    return table
