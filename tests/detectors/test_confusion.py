import tracemalloc

import numpy as np
import pytest

from beltwise.detectors.metrics.confusion import Confusion


def test_an_error_rate_takes_memory_by_the_cells_of_its_table():
    classes, truth = 300, np.arange(3000) % 300
    confusion = Confusion.of(truth, np.where(np.arange(3000) < 2700, truth, (truth + 1) % classes), (classes, classes))
    tracemalloc.start()
    rate = confusion.mean(1 - np.eye(classes))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert rate.value == pytest.approx(0.1)
    assert peak < 40 * confusion.weight.nbytes
