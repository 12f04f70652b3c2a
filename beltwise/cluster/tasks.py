"""`map`, as Ray tasks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from beltwise.cluster.joining import joined, result_of

_TASKS_A_CORE = 2


@contextmanager
def ray_map(address: str) -> Iterator[Callable[..., Iterator[Any]]]:
    """Results come in order, and few are in flight. Ray runs a task again if its worker dies."""
    with joined(address):
        import ray

        window = _TASKS_A_CORE * max(int(ray.cluster_resources().get("CPU", 1)), 1)

        def spread(function: Callable[..., Any], *arguments: Iterable[Any]) -> Iterator[Any]:
            in_flight: deque[Any] = deque()
            for each in zip(*arguments, strict=False):
                in_flight.append(task.remote(function, *each))
                if len(in_flight) >= window:
                    yield result_of(in_flight.popleft())
            while in_flight:
                yield result_of(in_flight.popleft())

        task = ray.remote(_call).options(scheduling_strategy="SPREAD")
        yield spread


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
