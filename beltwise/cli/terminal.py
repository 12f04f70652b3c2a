"""What the commands say on standard error."""

import json
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("beltwise")
_EXTRAS = ("reason", "line")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": record.created, "level": record.levelname.lower(), "message": record.getMessage()}
        return json.dumps(line | {name: getattr(record, name) for name in _EXTRAS if hasattr(record, name)})


def set_up_log(style: str = "plain", line: str | None = None) -> None:
    """`plain`, `timed` or `json`. `line` is the name of this process's line, when there are several."""
    handler = logging.StreamHandler(sys.stderr)
    if line:
        handler.addFilter(lambda record: setattr(record, "line", line) or True)  # type: ignore[func-returns-value]
    timed = logging.Formatter(f"%(asctime)s {'%(line)s: ' * bool(line)}%(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter({"plain": logging.Formatter(), "timed": timed, "json": _JsonLines()}[style])
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    warnings.showwarning = lambda message, *place, **more: log.warning("%s", message)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Drawn only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, steps: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(title, total=None)
        yield lambda done, steps: progress.update(task, completed=done, total=steps)
