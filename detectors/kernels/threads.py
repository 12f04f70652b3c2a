"""Spreading a large batch over the cores. Kernels release the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(work: Callable[[int, int], None], count: int, most_threads: int, least_parts: int = 1) -> None:
    """Call `work(start, stop)` on equal parts of range(count), on the cores that this process may use."""
    threads = max(min(usable_cores(), most_threads, count), 1)
    parts = -(-max(min(least_parts, count), 1) // threads) * threads
    cuts = [count * part // parts for part in range(parts + 1)]
    if threads == 1:
        list(map(work, cuts, cuts[1:]))
        return
    with ThreadPoolExecutor(threads) as pool:  # not kept, since a pool does not survive a fork
        list(pool.map(work, cuts, cuts[1:]))
