"""Where tasks run. A task is a module-level function of plain arguments, and is safe to run twice."""

import threading
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias, TypeVar

from beltwise.detectors.kernels.threads import usable_cores

T = TypeVar("T")

Executor: TypeAlias = Callable[..., Iterator[Any]]
"""Like the builtin `map`: results come in order, and only a few are under way at a time."""

_MOST_WORKERS_UNASKED = 8
"""Each holds its own chunks, so a large machine must not multiply the memory by all its cores."""
_thread = threading.local()


def ordered_map(submit: Callable[..., T], result_of: Callable[[T], Any], most_under_way: int) -> Executor:
    """`submit(function, *arguments)` starts a task, and `result_of` waits for what that returned."""

    def executor(function: Callable[..., Any], *arguments: Iterable[Any]) -> Iterator[Any]:
        under_way: deque[T] = deque()
        for each in zip(*arguments, strict=False):
            under_way.append(submit(function, *each))
            if len(under_way) >= most_under_way:
                yield result_of(under_way.popleft())
        while under_way:
            yield result_of(under_way.popleft())

    return executor


@contextmanager
def thread_map(workers: int | None = None) -> Iterator[Executor]:
    """Threads are enough, since the kernels and polars release the GIL."""
    count = workers or min(usable_cores(), _MOST_WORKERS_UNASKED)
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(count, initializer=lambda: setattr(_thread, "abandoned", abandoned))
    executor = ordered_map(lambda *task: pool.submit(_run, *task), _result_of, count + 1)
    try:
        yield executor if count > 1 else lambda function, *arguments: map(partial(_run, function), *arguments)
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def _run(task: Callable[..., T], *arguments: Any) -> T:
    try:
        return task(*arguments)
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # or half-read files stay open for as long as the error is kept
        raise


def _result_of(task: Future[T]) -> T:
    while not task.done():  # once polars is loaded, Ctrl-C does not end a wait that has no timeout
        wait([task], timeout=0.1)
    return task.result()


def while_wanted(steps: Iterable[T]) -> Generator[T, None, None]:
    """A long task takes its steps through this, so that Ctrl-C or another's error need not wait for its end.

    Whoever keeps it in a variable must close it. A traceback keeps that variable, and so the files of the `steps`.
    """
    try:
        for step in steps:
            if (abandoned := getattr(_thread, "abandoned", None)) and abandoned.is_set():
                raise CancelledError
            yield step
    finally:
        if isinstance(steps, Generator):
            steps.close()
