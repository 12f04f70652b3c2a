"""`map`, as Ray tasks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from beltwise.cluster.joining import joined, result_of
from beltwise.stream.datasets.executors import Executor, ordered_map

_TASKS_PER_CORE = 2


@contextmanager
def ray_map(address: str) -> Iterator[Executor]:
    """Ray runs a task again if its worker dies."""
    with joined(address):
        import ray

        cores = max(int(ray.cluster_resources().get("CPU", 1)), 1)
        task = ray.remote(_call).options(scheduling_strategy="SPREAD")
        yield ordered_map(task.remote, result_of, _TASKS_PER_CORE * cores)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
