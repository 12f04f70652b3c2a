"""The passes of EM over files: each part of them answers a query in a task of its own."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from beltwise.detectors.archive import pack, unpack
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.estimation.out_of_core import AllItems, PassResult, Query
from beltwise.stream.datasets.columns import Roles
from beltwise.stream.datasets.executors import Executor, while_wanted
from beltwise.stream.datasets.parts import TablePart
from beltwise.stream.datasets.reader import ExtractedBatch, ItemReader
from beltwise.stream.datasets.spool import spooled, spooling
from beltwise.stream.datasets.survey import Survey


@contextmanager
def items_in_files(survey: Survey, executor: Executor) -> Iterator[AllItems]:
    with TemporaryDirectory(prefix="beltwise-") as scratch:
        needed = 8 * survey.rows * (len(survey.reader.features) + 3)
        yield _InFiles(survey, executor, scratch if 2 * needed < shutil.disk_usage(scratch).free else None)


class _InFiles:
    """Questions and answers travel packed: arrays that a cluster hands over are read-only, and kernels write."""

    def __init__(self, survey: Survey, executor: Executor, scratch: str | None) -> None:
        self._survey = survey
        self._executor = executor
        self.items = {name: count for name, count in survey.items.items() if count}
        self._copies = [Path(scratch, str(number)) if scratch else None for number in range(len(survey.parts))]

    def ask(self, query: Query) -> PassResult:
        parts, chains = zip(*self._survey.parts, strict=True)
        answers = self._executor(_answer, parts, chains, self._copies, repeat(self._survey.reader), repeat(pack(query)))
        total = _merged(unpack(answer, PassResult) for answer in answers if answer)
        assert total is not None
        return total


def _merged(answers: Iterable[PassResult]) -> PassResult | None:
    total = None
    for answer in answers:
        if total is None:
            total = answer
        else:
            total.merge(answer)
    return total


def _answer(part: TablePart, chain: int, copy: Path | None, reader: ItemReader, packed: bytes) -> bytes | None:
    query = unpack(packed, Query)
    batches = _examples(reader.read(part, chain), reader.ready, query.blank)
    # The first pass to parse a part leaves a binary copy for the rest. On another machine the folder is absent.
    if copy and copy.parent.is_dir():
        batches = spooled(copy, Examples) if copy.exists() else spooling(batches, copy)
    with closing(while_wanted(batches)) as wanted:
        total = _merged(map(query.answer, wanted))
    return total and pack(total)


def _examples(batches: Iterator[ExtractedBatch], ready: Roles, blank: Model) -> Iterator[Examples]:
    """With the model's own classes and levels."""
    known = {name: k for k, name in enumerate(blank.class_names)}
    for _, classes, items, _, _ in batches:
        if items is None or not len(items.keys):
            continue
        truth = np.array([known.get(name, -1) for name in classes], np.int64)[items.stratum]
        if (truth < 0).any():  # the survey found no usable item of that class
            raise InputError("a file changed during the training; train on files that are no longer being written")
        bounds = np.append(items.starts, len(items.rows)) if len(items.rows) > len(truth) else None
        yield Examples(ready.frames(items.rows, blank.categories), bounds, truth, items.weights, len(known))
