import threading

import numpy as np
import pytest
from scipy.stats import kstest

from beltwise.stream.datasets.executors import thread_map, while_wanted
from beltwise.stream.datasets.sample import KeyedItems, StratifiedSample, random_keys
from beltwise.stream.tables import Chunk


@pytest.mark.parametrize("pieces", [1, 7, 60])
def test_a_sample_is_each_kinds_lowest_keys_however_it_was_gathered(pieces):
    kind = np.random.default_rng(0).choice(3, 20_000, p=[0.9, 0.098, 0.002])
    keys, whole = random_keys(0, 0, np.arange(20_000)), StratifiedSample(600)
    for rows in np.array_split(np.arange(20_000), pieces):
        part = StratifiedSample(600)
        part.add(
            "abc", KeyedItems(Chunk(rows[:, None] * 1.0, {}), np.ones_like(rows), kind[rows], keys[rows], rows * 1.0)
        )
        part.trim()
        whole.merge(part)
    share = (600 - (kind == 2).sum()) // 2
    lowest = [sorted(np.flatnonzero(kind == k), key=keys.__getitem__)[:share] for k in range(3)]
    assert whole.drawn().rows.numbers[:, 0].tolist() == sorted(np.concatenate(lowest))
    assert whole.counts.tolist() == np.bincount(kind).tolist()
    assert whole.weights.tolist() == np.bincount(kind, np.arange(20_000)).tolist()


def test_keys_are_uniform_and_unrelated():
    keys = np.array([random_keys(seed, chain, np.arange(20_000)) for seed, chain in ((0, 0), (0, 1), (1, 0))])
    assert kstest(keys.reshape(-1), "uniform").pvalue > 0.01
    assert abs(np.corrcoef([*keys[:, 1:], keys[0, :-1]]) - np.eye(4)).max() < 0.03


def test_threads_keep_the_order_and_take_few_tasks_ahead():
    second_is_done, arguments = threading.Event(), iter(range(100))

    def task(number):
        return second_is_done.set() if number == 1 else second_is_done.wait() and number

    with thread_map(2) as spread:
        results = spread(task, arguments)
        assert [next(results), next(results), next(results)] == [0, None, 2]
        assert next(arguments) == 5


def test_an_error_does_not_wait_for_the_other_tasks():
    has_begun = threading.Event()

    def task(number):
        for _ in while_wanted(iter(int, 1)) if number else ():
            has_begun.set()
        has_begun.wait()
        raise ValueError(number)

    with pytest.raises(ValueError, match="0"), thread_map(2) as spread:
        list(spread(task, range(2)))
