"""Spreading a large batch over the cores. Kernels release the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


def in_parallel(work: Callable[[int, int], None], count: int, most_threads: int) -> None:
    """Call `work(start, stop)` on equal parts of range(count), on the cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, most_threads)
    cuts = [count * part // threads for part in range(threads + 1)]
    with ThreadPoolExecutor(threads) as pool:  # not kept, since a pool does not survive a fork
        list(pool.map(work, cuts, cuts[1:]))
